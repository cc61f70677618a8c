"""The fuel tank. Compiled guest code takes one item from it per step, without leaving C."""

import gc
from collections.abc import Callable
from itertools import chain, repeat
from operator import length_hint

FUEL_PER_STEP = 1000

# The names by which compiled code finds its hooks. No source text can spell them.
TANK = "<tank>"  # ends when the fuel does
STEPS = "<steps>"  # the same items, but ends the run instead of ending
EXHAUSTED = "<exhausted>"

_tank = repeat(True, 0)
_capacity = 0
_level_before_collection = 0


def fill(budget: int, exhausted: Callable[[], object]) -> dict[str, object]:
    """Start metering, and return the hooks. `exhausted` must not return."""
    global _tank, _capacity
    _capacity = budget // FUEL_PER_STEP
    _tank = repeat(True, _capacity)
    return {TANK: _tank, STEPS: chain(_tank, iter(exhausted, None)), EXHAUSTED: exhausted}


def used() -> int:
    return (_capacity - length_hint(_tank)) * FUEL_PER_STEP


def _discount_finalizers(phase: str, _: object) -> None:
    """Leave out what `__del__` methods use in a collection, whose timing a replay cannot repeat."""
    global _capacity, _level_before_collection
    if phase == "start":
        _level_before_collection = length_hint(_tank)
    else:
        _capacity -= _level_before_collection - length_hint(_tank)


def install() -> None:
    gc.callbacks.append(_discount_finalizers)
