"""How the template sets up memory for its workers: the heap, the stack and the collector."""

import ctypes
import gc
import resource
from pathlib import Path

_TOP_PAD_BYTES = 4 * 2**20
_HUGE_PAGE_BYTES = 2 * 2**20
_STACK_BYTES = 8 * 2**20

# For the template's environment: grow the heap in huge pages, and keep what is freed. A program
# that works on large strings or lists then takes far fewer page faults.
GLIBC_TUNABLES = (
    "glibc.malloc.hugetlb=1"
    f":glibc.malloc.top_pad={_TOP_PAD_BYTES}"
    f":glibc.malloc.mmap_threshold={32 * 2**20}"
    f":glibc.malloc.trim_threshold={64 * 2**20}"
)

# A worker is short-lived, so it collects far less often than CPython does by default.
COLLECTOR_THRESHOLDS = (100_000, 5, 10)


def map_stack() -> None:
    """Map the whole C stack now, because growing it at the memory limit would crash the worker.

    From Python 3.14, freeing a long chain of objects uses the stack almost to its end.
    """
    allowed, _ = resource.getrlimit(resource.RLIMIT_STACK)
    size = _STACK_BYTES if allowed == resource.RLIM_INFINITY else min(allowed, _STACK_BYTES)
    size -= size % resource.getpagesize()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b" [stack]"):
            top = int(line.split()[0].partition(b"-")[2], 16)
            # The kernel does the write, so a refusal is a failed call and not a signal.
            ctypes.CDLL(None).getcwd(ctypes.c_void_p(top - size), 16)


def freeze() -> int:
    """Keep the collector away from all that is loaded, so that workers go on sharing its pages.

    Returns the bytes of address space that do not count against a program's memory limit: what is
    in use now, and what the heap may hold beyond what it is asked for.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return in_use + _TOP_PAD_BYTES + _HUGE_PAGE_BYTES
