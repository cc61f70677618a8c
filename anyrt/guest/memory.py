"""Arranging memory so that a worker copies few pages from the template, and does so early."""

import ctypes
import gc
import resource
from pathlib import Path

# A worker is short-lived, so it collects far less often than CPython's every 700 allocations.
_COLLECTOR_THRESHOLDS = (100_000, 5, 10)
_SMALL_SIZES = range(1, 480, 16)  # of bytes objects, one for each of the allocator's size classes
_PLUG_BYTES = 24 * 1024

_STACK_BYTES = 8 * 2**20

_plugs: list[object] = []


def _map_stack() -> None:
    """Count the whole C stack in now: growing it at the memory limit would crash the worker."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_STACK)
    size = _STACK_BYTES if allowed == resource.RLIM_INFINITY else min(allowed, _STACK_BYTES)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b"[stack]"):
            top = int(line.split()[0].partition(b"-")[2], 16)
            # The kernel does the write, so a refusal is a failed call and not a signal.
            ctypes.CDLL(None).getcwd(ctypes.c_void_p(top - size + 2**16), 16)


def settle() -> int:
    """In the template, once everything is loaded. Returns the bytes of address space in use."""
    _map_stack()
    gc.collect()
    # Free blocks lie scattered over many pages. Used up, they leave a worker to allocate in a row.
    _plugs.extend(bytes(size) for size in _SMALL_SIZES for _ in range(_PLUG_BYTES // (size + 48)))
    _plugs.extend(complex(n) for n in range(_PLUG_BYTES // 32))
    gc.freeze()
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


def touch() -> None:
    """In an idle worker: fault in the memory that loading a few modules will take."""
    small = [b"." * size for size in _SMALL_SIZES[:12] for _ in range(200)]
    large = [b"." * 2**14 for _ in range(16)]
    # The last block stays, or the allocator would give the rest back to the kernel.
    _plugs.append(large[-1])
    del small
