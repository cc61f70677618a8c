"""`weakref`: from its import on, cycles are freed only before an effect and by `gc.collect()`.

A replay cannot repeat the moments at which the collector starts by itself, and a weak reference
would show them.
"""

import gc
from itertools import count

from anyrt.guest.hostcalls import ipc
from anyrt.protocol.values import Object

_GENERATION_STEP = 16  # each generation is collected this much less often than the one before

_to_json = ipc.call_to_json
_effects = count(1)


def _collect_first(call: tuple[str, Object]) -> bytes:
    number = next(_effects)
    gc.collect(sum(number % _GENERATION_STEP**power == 0 for power in (1, 2)))
    return _to_json(call)


gc.disable()
gc.collect()
ipc.call_to_json = _collect_first
