"""`weakref`: from its import on, cycles are freed only by `gc.collect()`.

A replay cannot repeat the moments at which the collector starts by itself, and a weak reference
would show them.
"""

import gc

gc.disable()
gc.collect()
