"""`gc`: a program may ask for a collection, and learns nothing from the collector."""

import gc

__all__ = ["collect", "disable", "enable"]


def collect(generation: int = 2) -> int:
    """Collect every cycle. The count is 0, since the true one would differ in a replay."""
    gc.collect()
    return 0


def enable() -> None:
    """Does nothing."""


disable = enable
