"""What /proc says of a process and its family."""

import os
import re
from contextlib import suppress
from pathlib import Path


def _stat(pid):
    """The fields after the command's name: state, parent and so on. None if it is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return None


def is_running(pid):
    return (stat := _stat(pid)) is not None and stat[0] not in "ZX"


def descendants(pid):
    pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
    parents = {each: int(stat[1]) for each in pids if (stat := _stat(each))}
    family = [pid]
    for member in family:
        family += [each for each, parent in parents.items() if parent == member]
    return family[1:]


def cpu_seconds(pid, *, ended_children=False):
    ticks = (_stat(pid) or [])[11 : 15 if ended_children else 13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def memory_mb(pid, kind="Pss"):
    with suppress(OSError):
        if found := re.search(rf"{kind}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()):
            return int(found[1]) / 1024
    return 0
