"""Waiting for the next frame without going to sleep.

Waking a process on another core costs more than a whole effect. So while frames follow each other
closely, each side watches the socket for a moment first.
"""

import select
from time import perf_counter

_SPIN_S = 80e-6
_MAX_SKIPS = 128


class Spinner:
    """Busy-waits on a socket. It skips more and more waits while frames come too late to catch."""

    def __init__(self, fd: int) -> None:
        self._readable = select.poll()
        self._readable.register(fd, select.POLLIN)
        self._backoff = 0  # how many waits to skip after the next miss
        self._skips_left = 0

    def spin(self) -> bool:
        """Whether the socket became readable."""
        if self._skips_left:
            self._skips_left -= 1
            return False
        poll = self._readable.poll
        give_up_at = perf_counter() + _SPIN_S
        while not poll(0):
            if perf_counter() > give_up_at:
                self._skips_left = self._backoff
                self._backoff = min(2 * self._backoff + 1, _MAX_SKIPS)
                return False
        self._backoff //= 2
        return True
