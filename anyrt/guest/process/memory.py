"""Arranging memory so that a worker takes few page faults, and takes them early.

Faults are most of the cost of a small run, and a quarter of one that builds much data.
"""

import ctypes
import gc
import resource
from collections.abc import Iterator
from pathlib import Path

_TOP_PAD_BYTES = 4 * 2**20
_HUGE_PAGE_BYTES = 2 * 2**20

# For the template's environment: grow the heap in huge pages, and keep what is freed.
GLIBC_TUNABLES = ":".join(
    f"glibc.malloc.{name}={value}"
    for name, value in [
        ("hugetlb", 1),
        ("top_pad", _TOP_PAD_BYTES),
        ("mmap_threshold", 32 * 2**20),
        ("trim_threshold", 64 * 2**20),
    ]
)

# A worker is short-lived, so it collects far less often than CPython's every 700 allocations.
_COLLECTOR_THRESHOLDS = (100_000, 5, 10)
_SMALL_SIZES = range(1, 480, 16)  # of bytes objects, one for each of the allocator's size classes
_PLUG_BYTES = 24 * 1024
_STACK_BYTES = 8 * 2**20
_PYMEM_DOMAIN_RAW = 0

_kept: list[object] = []


def _mappings() -> Iterator[tuple[range, bytes]]:
    """The addresses and name of each; the name is empty for anonymous memory."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, _, _, _, *name = line.split(maxsplit=5)
        yield range(*(int(end, 16) for end in addresses.split(b"-"))), b"".join(name)


def _take_arenas_from_heap() -> None:
    """Have CPython get the arenas for its small objects from `malloc`, where the tunables apply."""
    anonymous = [addresses for addresses, name in _mappings() if not name]
    raw = (ctypes.c_void_p * 5)()  # context, malloc, calloc, realloc, free
    ctypes.pythonapi.PyMem_GetAllocator(_PYMEM_DOMAIN_RAW, raw)
    ctypes.pythonapi.PyObject_SetArenaAllocator((ctypes.c_void_p * 3)(raw[0], raw[1], raw[4]))
    # The arenas mapped so far must never reach `free`, so leave an object in each that has room.
    fillers = [bytes(400)]
    while any(id(fillers[-1]) in addresses for addresses in anonymous):
        fillers += [bytes(400) for _ in range(100)]
    _kept.extend(fillers[::100])


def _map_stack() -> None:
    """Count the whole C stack in now: growing it at the memory limit would crash the worker."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_STACK)
    size = _STACK_BYTES if allowed == resource.RLIM_INFINITY else min(allowed, _STACK_BYTES)
    for addresses, name in _mappings():
        if name == b"[stack]":
            # The kernel does the write, so a refusal is a failed call and not a signal.
            ctypes.CDLL(None).getcwd(ctypes.c_void_p(addresses.stop - size + 2**16), 16)


def install() -> None:
    """In the template, before the library is loaded."""
    _take_arenas_from_heap()
    _map_stack()


def settle() -> int:
    """In the template, once all is loaded. Returns the address space that is not a program's.

    That is what is in use now, and what the heap may hold beyond what it is asked for.
    """
    gc.collect()
    # Free blocks lie scattered over many pages. Used up, they leave a worker to allocate in a row.
    _kept.extend(bytes(size) for size in _SMALL_SIZES for _ in range(_PLUG_BYTES // (size + 48)))
    _kept.extend(complex(n) for n in range(_PLUG_BYTES // 32))
    gc.freeze()
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return in_use + _TOP_PAD_BYTES + _HUGE_PAGE_BYTES


def touch() -> None:
    """In an idle worker: fault in the memory that loading a few modules will take."""
    blocks = [b"." * size for size in _SMALL_SIZES[:12] for _ in range(200)]
    blocks += [b"." * 2**14 for _ in range(16)]
