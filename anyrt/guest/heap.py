"""Arranging memory so that a worker copies few pages from the template, and does so early."""

import gc

# A worker is short-lived, so it collects far less often than CPython's every 700 allocations.
_COLLECTOR_THRESHOLDS = (100_000, 5, 10)
_SMALL_SIZES = range(1, 480, 16)  # of bytes objects, one for each of the allocator's size classes
_PLUG_BYTES = 24 * 1024

_plugs: list[object] = []


def settle() -> None:
    """In the template, once everything is loaded."""
    gc.collect()
    # Free blocks lie scattered over many pages. Used up, they leave a worker to allocate in a row.
    _plugs.extend(bytes(size) for size in _SMALL_SIZES for _ in range(_PLUG_BYTES // (size + 48)))
    _plugs.extend(complex(n) for n in range(_PLUG_BYTES // 32))
    gc.freeze()
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)


def touch() -> None:
    """In an idle worker: fault in the memory that loading a few modules will take."""
    small = [b"." * size for size in _SMALL_SIZES[:12] for _ in range(200)]
    large = [b"." * 2**14 for _ in range(16)]
    # The last block stays, or the allocator would give the rest back to the kernel.
    _plugs.append(large[-1])
    del small
