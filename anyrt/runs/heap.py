"""Give the memory that the daemon has finished with back to the system.

Python collects garbage by the number of objects and not by their size, and glibc keeps what is
freed for later. Both suit small work, so this steps in only once the process is large.
"""

import asyncio
import ctypes
import gc
import resource
import time
from contextlib import suppress
from pathlib import Path

LARGE_BYTES = 150 * 2**20
_CHECK_S = 1
_LONGEST_PAUSE_S = 30
_REST_PER_WORK = 50  # a daemon that is large for good reason spends little on this
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # malloc.h


def shrink() -> None:
    if _resident_bytes() > LARGE_BYTES:
        gc.collect()
        _glibc("malloc_trim", 0)


def use_one_arena() -> None:
    """Call before any thread starts: `malloc_trim` leaves up to 64 MiB in each further arena."""
    _glibc("mallopt", _M_ARENA_MAX, 1)
    # Or that arena would give back and fault in again the buffers of each large reply.
    _glibc("mallopt", _M_MMAP_THRESHOLD, 32 * 2**20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 64 * 2**20)


async def keep_small() -> None:
    collect_at = 0.0
    while True:
        await asyncio.sleep(_CHECK_S)
        if _resident_bytes() > LARGE_BYTES:
            if time.monotonic() >= collect_at:
                began = time.thread_time()
                gc.collect()
                rest_s = _REST_PER_WORK * (time.thread_time() - began)
                collect_at = time.monotonic() + min(rest_s, _LONGEST_PAUSE_S)
            _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    with suppress(AttributeError):  # musl has neither function, and keeps nothing for later
        getattr(ctypes.CDLL(None), function)(*arguments)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
