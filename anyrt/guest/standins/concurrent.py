"""`concurrent.futures`: a pool runs each task when it is submitted."""

import sys
from collections.abc import Callable
from concurrent import futures
from typing import Any

from anyrt.guest.standins.threading import Thread
from anyrt.guest.stdlib import identity


class ThreadPoolExecutor(futures.Executor):
    """Runs one task at a time. To send requests at once, use `http.get_many`."""

    __module__ = "concurrent.futures"

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        self._name = f"{thread_name_prefix or 'ThreadPoolExecutor-0'}_0"
        if initializer:
            initializer(*initargs)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()

        def work() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except MemoryError:
                raise
            except BaseException as error:
                future.set_exception(error)

        Thread(target=work, name=self._name).start()
        return future


identity.hide_addresses(sys.modules[futures.Future.__module__])
for _name in futures.__all__:
    if _name.endswith("PoolExecutor"):
        setattr(futures, _name, ThreadPoolExecutor)
