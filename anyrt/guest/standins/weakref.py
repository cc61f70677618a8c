"""`weakref`: from its import on, cycles are freed before each effect and at set steps of fuel.

A replay cannot repeat the moments at which the collector starts by itself, and a weak reference
would show them. So it does that only where the run would otherwise fill its memory: in a library,
such as Beautiful Soup, that makes many cycles and takes no steps.
"""

import gc
import sys
import weakref
from itertools import count

from anyrt.guest.hostcalls import ipc, limits
from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import fuel
from anyrt.guest.stdlib import identity
from anyrt.protocol.values import Object

_GENERATION_STEP = 16  # each generation is collected this much less often than the one before
_STEPS_BETWEEN_COLLECTIONS = 10_000
_MOST_OBJECTS_BETWEEN = 250_000  # that can hold references, less those already freed

_to_json = ipc.call_to_json
_collections = count(1)


def _collect() -> None:
    number = next(_collections)
    gc.collect(sum(number % _GENERATION_STEP**power == 0 for power in (1, 2)))


def _collect_first(call: tuple[str, Object]) -> bytes:
    _collect()
    return _to_json(call)


gc.set_threshold(_MOST_OBJECTS_BETWEEN)
gc.collect()
ipc.call_to_json = _collect_first
_hooks = fuel.with_chore(_collect, _STEPS_BETWEEN_COLLECTIONS, limits.out_of_fuel)
BUILTINS.update(_hooks)
if _cells := sys.modules.get("__main__"):
    vars(_cells)["__builtins__"].update(_hooks)
identity.hide_addresses(weakref, weakref.ref, *weakref.ProxyTypes)
