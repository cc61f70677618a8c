"""How much memory is left, by the kernel's account of the machine and of this process's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_LEAST_RESERVE_BYTES = 48 * 2**20
_MOST_RESERVE_BYTES = 2**30
_NO_LIMIT = 2**62  # version 1 writes a number above this where version 2 writes `max`


class _Layout(NamedTuple):
    mount: str
    limits: tuple[str, ...]  # files
    used: tuple[str, ...]  # rows of memory.stat: all but the caches, which the kernel can drop


_CGROUP_1 = _Layout(
    "sys/fs/cgroup/memory", ("memory.limit_in_bytes",), ("total_rss", "total_shmem")
)
_CGROUP_2 = _Layout(
    "sys/fs/cgroup",
    ("memory.max", "memory.high"),
    ("anon", "shmem", "sock", "pagetables", "kernel_stack", "slab_unreclaimable"),
)


class Machine:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def spare_bytes(self) -> int:
        """What runs may still take; below zero once they have eaten into the reserve."""
        return min((free - _reserve(size) for size, free in self._pools()), default=_NO_LIMIT)

    def oom_kills(self) -> int:
        """How many processes the kernel has killed for memory, within any cgroup too."""
        return _table(self._root / "proc/vmstat").get("oom_kill", 0)

    def _pools(self) -> Iterator[tuple[int, int]]:
        """The size of each pool that this process draws on, and how much of it is free."""
        if whole := _table(self._root / "proc/meminfo"):
            yield whole["MemTotal:"] * 1024, whole["MemAvailable:"] * 1024
        for layout, folder in self._cgroups():
            limits = (_text(folder / name).strip() for name in layout.limits)
            size = min((int(limit) for limit in limits if limit.isdigit()), default=_NO_LIMIT)
            if size < _NO_LIMIT:
                stat = _table(folder / "memory.stat")
                yield size, size - sum(stat.get(row, 0) for row in layout.used)

    def _cgroups(self) -> Iterator[tuple[_Layout, Path]]:
        """This process's own, and each one above it: any of them may have a limit."""
        for line in _text(self._root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                layout, own = _CGROUP_1 if controllers else _CGROUP_2, PurePosixPath(path[1:])
                for each in (own, *own.parents):
                    yield layout, self._root / layout.mount / each


def _reserve(size: int) -> int:
    return min(max(size // 10, _LEAST_RESERVE_BYTES), _MOST_RESERVE_BYTES)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


def _table(path: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, _text(path).splitlines())}
