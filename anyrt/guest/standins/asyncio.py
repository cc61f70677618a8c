"""`asyncio`: the real event loop, with nothing to wait for but its timers."""

import asyncio
import selectors
from types import SimpleNamespace
from typing import NoReturn

from anyrt.guest.language.advice import NO_SHELL
from anyrt.guest.standins import concurrent, threading, weakref  # noqa: F401
from anyrt.guest.stdlib import identity


class _Timers(selectors.SelectSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task is waiting for another, so none can go on")
        threading.sleep(timeout)
        return []


class _Loop(asyncio.SelectorEventLoop):
    """It needs no pipe to wake it, since there is no other thread."""

    def __init__(self) -> None:
        super().__init__(_Timers())

    def _make_self_pipe(self) -> None:
        self._csock = None

    def _close_self_pipe(self) -> None:
        pass

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        pass

    async def subprocess_exec(self, *args: object, **options: object) -> NoReturn:
        raise OSError(NO_SHELL)

    subprocess_shell = subprocess_exec


identity.hide_addresses(asyncio.queues)
vars(asyncio.base_events)["time"] = SimpleNamespace(
    monotonic=threading.waited, get_clock_info=lambda _: SimpleNamespace(resolution=1e-9)
)
vars(asyncio.events)["new_event_loop"] = vars(asyncio)["new_event_loop"] = _Loop
type(asyncio.get_event_loop_policy())._loop_factory = _Loop  # type: ignore[attr-defined]
