"""Fuel, the limit on how much a run may compute.

What remains is an iterator with one item for each step. Compiled code takes an item for each call
and each turn of a loop, which runs no Python code of ours.
"""

import gc
from collections.abc import Callable, Iterator
from itertools import chain, cycle, repeat
from operator import call, length_hint

FUEL_PER_STEP = 1000

# The names by which compiled code finds its hooks. No source text can spell them.
REMAINING = "<remaining>"  # stops when the fuel runs out
STEPS = "<steps>"  # the same items, but it ends the run when they run out
EXHAUSTED = "<exhausted>"

_remaining = repeat(True, 0)
_capacity = 0
_left_before_collection = 0


def begin(budget: int, exhausted: Callable[[], object]) -> dict[str, object]:
    """Start metering, and return the hooks. `exhausted` must not return."""
    global _remaining, _capacity
    _capacity = budget // FUEL_PER_STEP
    _remaining = repeat(True, _capacity)
    return _hooks(_remaining, exhausted)


def with_chore(
    chore: Callable[[], object], steps: int, exhausted: Callable[[], object]
) -> dict[str, object]:
    """Slower hooks on the same fuel, which also call `chore` once in so many steps."""
    chores = map(call, cycle([*repeat(bool, steps - 1), chore]))
    return _hooks(zip(_remaining, chores, strict=False), exhausted)


def _hooks(remaining: Iterator[object], exhausted: Callable[[], object]) -> dict[str, object]:
    steps = chain(remaining, iter(exhausted, None))
    return {REMAINING: remaining, STEPS: steps, EXHAUSTED: exhausted}


def used() -> int:
    return (_capacity - length_hint(_remaining)) * FUEL_PER_STEP


def _discount_finalizers(phase: str, _: object) -> None:
    """Leave out what `__del__` methods use in a collection, whose timing a replay cannot repeat."""
    global _capacity, _left_before_collection
    if phase == "start":
        _left_before_collection = length_hint(_remaining)
    else:
        _capacity -= _left_before_collection - length_hint(_remaining)


def install() -> None:
    gc.callbacks.append(_discount_finalizers)
