"""Waiting for the next frame without going to sleep.

Waking a process on another core costs more than a whole effect. So while frames follow each other
closely, each side watches the socket for a moment first.
"""

import select
from time import perf_counter

_SPIN_S = 80e-6
_MAX_PAUSE = 128


class Spinner:
    """Spins ever more rarely while it does not pay: the peer is slow, or needs this very core."""

    def __init__(self, fd: int) -> None:
        self._readable = select.poll()
        self._readable.register(fd, select.POLLIN)
        self._pause = 0  # waits to sit out after the next miss
        self._sitting_out = 0

    def spin(self) -> bool:
        """Whether the socket became readable."""
        if self._sitting_out:
            self._sitting_out -= 1
            return False
        poll = self._readable.poll
        give_up_at = perf_counter() + _SPIN_S
        while not poll(0):
            if perf_counter() > give_up_at:
                self._sitting_out = self._pause
                self._pause = min(2 * self._pause + 1, _MAX_PAUSE)
                return False
        self._pause //= 2
        return True
