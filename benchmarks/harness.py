"""What every benchmark shares: timing, and the row it reports."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

OPTIONS = argparse.Namespace(areas=[], locomo=None, model=None)  # from the command line


@dataclass(frozen=True, kw_only=True)
class Row:
    """One figure, judged by its ratio to the baseline if there is one, else by itself."""

    name: str
    value: float
    unit: str
    baseline: float | None = None  # in the same unit, from the same run
    against: str = ""  # what the baseline is
    at_most: float | None = None
    at_least: float | None = None

    @property
    def figure(self) -> float:
        return self.value if self.baseline is None else self.value / self.baseline

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.figure > self.at_most
        return too_high or (self.at_least is not None and self.figure < self.at_least)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians_ms(*works: Callable[[], object], repeat: int, pause_s: float = 0) -> list[float]:
    """Time each of `works` in turn, so that a slow moment of the machine costs them alike."""
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(repeat):
        for work, times in zip(works, samples, strict=True):
            time.sleep(pause_s)
            times.append(seconds(work))
    return [statistics.median(times) * 1000 for times in samples]


async def async_medians_ms(
    *works: Callable[[], Awaitable[object]], repeat: int, pause_s: float = 0
) -> list[float]:
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(repeat):
        for work, times in zip(works, samples, strict=True):
            if pause_s:
                await asyncio.sleep(pause_s)
            start = time.perf_counter()
            await work()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) * 1000 for times in samples]


def percentile(samples: Sequence[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]
