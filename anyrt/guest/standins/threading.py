"""`threading` with one thread: a `Thread` runs to its end when it is started.

Nothing else can run during a wait, so one with a timeout sleeps and one without is an error.
"""

import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from threading import BoundedSemaphore, Condition, Event, RLock, Semaphore, local
from typing import Any

from anyrt.guest.hostcalls.ipc import effect
from anyrt.guest.stdlib import identity

__all__ = ["BoundedSemaphore", "Condition", "Event", "Lock", "RLock", "Semaphore", "Thread"]
__all__ += ["current_thread", "get_ident", "local", "main_thread"]

_MOST_POLLS = 100

_waited_s = 0.0


class Deadlock(RuntimeError):
    __module__ = "threading"

    def __init__(self) -> None:
        super().__init__(
            "threads run one at a time, each to its end, so one cannot wait for another or stay in "
            "the background; use a plain loop, ThreadPoolExecutor.map or asyncio"
        )


def waited() -> float:
    """The clock for timeouts. Only waiting moves it, so a replay times out at the same points."""
    return _waited_s


def sleep(seconds: float) -> None:
    global _waited_s
    if seconds > 0:
        effect("sleep", {"seconds": seconds})
        _waited_s += seconds


def _wait(_: object, timeout: float | None = None) -> bool:
    # Inside a thread even a timeout would mislead: the other side has had no chance to run.
    if timeout is None or len(_running) > 1:
        raise Deadlock
    sleep(timeout)
    return False


def _is_set(self: Event, is_set: Callable[[Event], bool] = Event.is_set) -> bool:
    """A thread that keeps asking is waiting for another."""
    thread = current_thread()
    thread._polls += 1
    return is_set(self) or (thread._polls > _MOST_POLLS and _wait(self, 0))


class Lock:
    _held = False

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._held:
            return blocking and _wait(self, None if timeout < 0 else timeout)
        self._held = True
        return True

    __enter__ = acquire

    def release(self) -> None:
        if not self._held:
            raise RuntimeError("release unlocked lock")
        self._held = False

    def __exit__(self, *_: object) -> None:
        self.release()

    def locked(self) -> bool:
        return self._held


class Thread:
    """Runs to its end in `start()`."""

    _made = _polls = 0

    def __init__(
        self,
        group: None = None,
        target: Callable[..., object] | None = None,
        name: str | None = None,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        daemon: bool | None = None,
    ) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs or {}
        Thread._made += 1
        self.ident, self.daemon = Thread._made, bool(daemon)
        of = f" ({target.__name__})" if target and hasattr(target, "__name__") else ""
        self.name = name or f"Thread-{self.ident - 1}{of}"

    def run(self) -> None:
        if self._target:
            self._target(*self._args, **self._kwargs)

    def start(self) -> None:
        if self.daemon:
            raise Deadlock
        _running.append(self)
        try:
            self.run()
        except (Deadlock, MemoryError):
            raise
        except SystemExit:
            pass
        except Exception:
            print(f"Exception in thread {self.name}:\n{traceback.format_exc()}", end="")
        finally:
            _running.pop()

    def join(self, timeout: float | None = None) -> None:
        """It has ended already."""

    def is_alive(self) -> bool:
        return self in _running


_running = [Thread(name="MainThread")]  # innermost last


def current_thread() -> Thread:
    return _running[-1]


def main_thread() -> Thread:
    return _running[0]


def get_ident() -> int:
    return current_thread().ident


# Events, semaphores, queues and futures all wait through a Condition.
Condition.wait = _wait  # type: ignore[method-assign,assignment]
Event.is_set = _is_set  # type: ignore[method-assign]
vars(threading).update(_time=waited)
identity.hide_addresses(threading)
