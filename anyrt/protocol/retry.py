"""Trying something again after it has failed."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

import structlog

log = structlog.get_logger()

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def backoff_s(deadline: float = math.inf) -> Iterator[float]:
    """Pauses that double from 50 ms to 2 s, until `deadline` on the monotonic clock."""
    delay = 0.05
    while (left := deadline - time.monotonic()) > 0:
        yield min(delay, left)
        delay = min(delay * 2, 2.0)


async def retry(
    work: Callable[[], Awaitable[T]],
    errors: type[E] | tuple[type[E], ...],
    *,
    when: Callable[[E], bool] = lambda error: True,
    delays_s: Iterable[float] | None = None,
    on_error: Callable[[E], None] = lambda error: None,
) -> T:
    """Call `work` until it returns, or raises anything but one of `errors` that `when` accepts.

    Each new try follows a call of `on_error` and the next pause of `delays_s`. When the pauses
    run out, the last error is raised; by default they never do.
    """
    pauses = iter(backoff_s() if delays_s is None else delays_s)
    while True:
        try:
            return await work()
        except errors as error:
            if not when(error) or (pause := next(pauses, None)) is None:
                raise
            on_error(error)
        await asyncio.sleep(pause)


def warn_once(event: str) -> Callable[[Exception], None]:
    """An `on_error` that logs an error unless it repeats the one before."""
    last = None

    def warn(error: Exception) -> None:
        nonlocal last
        if str(error) != last:
            last = str(error)
            log.warning(event, error=last)

    return warn
