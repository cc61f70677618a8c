"""Which runs are paused as memory gets scarce, and which are stopped when it is short.

Runs that all grow at once would all fail together. So while there is still room for one of them
to finish, the others are paused, and each takes over the memory of the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from anyrt.traces.records import Origin

SMALL_BYTES = 16 * 2**20  # a smaller run is left alone, since little is to be had from it
LOW_BYTES = 64 * 2**20  # with less to spare, a run grows only if no other could free any
_STEP_BYTES = 2**20
_STILL_S = 0.25  # a run that takes no further step for so long has stopped growing


@dataclass(eq=False, kw_only=True, slots=True)
class Usage:
    """What one run holds, in bytes."""

    origin: Origin
    limit: int
    size: int = 0
    peak: int = 0
    paused: bool = False
    was_paused: bool = False
    growing: bool = False
    stepped: tuple[float, int] = (0, 0)  # when it was last seen to grow, and to which size

    def observe(self, size: int, now: float) -> None:
        when, before = self.stepped
        if self.paused or size >= before + _STEP_BYTES:
            when, before = now, size
        self.stepped = when, min(before, size)
        self.growing = not self.paused and now < when + _STILL_S
        self.size, self.peak = size, max(size, self.peak)


U = TypeVar("U", bound=Usage)


def to_pause(runs: Sequence[U], spare: int) -> list[U]:
    """Those that are to be paused from now on. A conversation never is."""
    large = [run for run in runs if run.size >= SMALL_BYTES]
    wanting = [run for run in large if (run.growing or run.paused) and run.origin != "chat"]
    if not wanting or spare >= min(sum(run.size for run in large), max(r.limit for r in wanting)):
        return []
    if spare >= LOW_BYTES or len(wanting) == len(large):
        wanting.remove(max(wanting, key=lambda run: (run.growing, run.size)))
    return wanting


def to_stop(runs: Sequence[U], missing: int) -> list[U]:
    """Enough to free that much: growing ones first, and conversations last."""
    large = [run for run in runs if run.size >= SMALL_BYTES]
    large.sort(key=lambda run: (run.origin != "chat", run.growing, run.size))
    chosen = []
    while large and missing > 0:
        chosen.append(large.pop())
        missing -= chosen[-1].size
    return chosen
