"""Spare workers, forked ahead of need, and the template that they come from."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from anyrt.protocol.errors import AnyrtError
from anyrt.sandbox.template import Template
from anyrt.sandbox.worker import Frame, JailRefused, TaskUnread, Worker, WorkerLost

log = structlog.get_logger()

_SPARES = 3
# Forks and exits wait until this long after a run, so as not to compete with it or with its reply.
_CHORES_DELAY_S = 0.002
# When runs follow each other more closely than this, there is no idle time to rehearse in.
_BUSY_GAP_S = 0.002
_RETRY_S = 0.05
_MAX_RESTART_DELAY_S = 5
_PATIENCE_S = 60

OnStart = Callable[[Worker], None]


class Unavailable(AnyrtError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"programs cannot be run, because the sandbox is unavailable: {reason}")


class Pool:
    def __init__(self) -> None:
        self._template: Template | None = None
        self._spares: deque[Worker] = deque()
        self._finished: list[Worker] = []
        self._chores: asyncio.TimerHandle | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._last_used_at = 0.0
        self._busy = False
        self._shared_bytes = 0

    @property
    def ready(self) -> bool:
        return self._template is not None

    async def open(self) -> None:
        """Raises Unavailable unless a worker has entered its jail."""
        self._keeper = asyncio.create_task(self._keep(await self._start()), name="sandbox")

    async def close(self) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
            self._keeper = None
        await self._stop()

    async def _start(self) -> Template:
        try:
            template = await Template.start()
        except OSError as error:
            raise Unavailable(error) from error
        except RuntimeError as error:  # pyseccomp's way to say that its library is missing
            raise Unavailable(f"{error}; install libseccomp2 or your system's equivalent") from None
        try:
            await self._prove(template)
        except BaseException:
            await template.stop()
            raise
        self._template = template
        self._refill()
        return template

    async def _prove(self, template: Template) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                worker = template.fork(rehearse=False)
                try:
                    await worker.greet()
                    worker.limit_memory(1)
                    self._shared_bytes = worker.own_bytes()
                finally:
                    worker.kill()
        except (WorkerLost, ConnectionError):
            await template.stop()
            raise Unavailable(f"no worker started ({await template.ended()})") from None
        except (JailRefused, OSError) as error:
            raise Unavailable(str(error) or "no worker started in time") from None

    async def _stop(self) -> None:
        template, self._template = self._template, None
        self._finished += self._spares
        self._spares.clear()
        self._do_chores()
        if template is not None:
            await template.stop()

    async def _keep(self, template: Template) -> None:
        """Replace the template whenever it dies."""
        while True:
            log.warning("sandbox.template_died", reason=await template.ended())
            await self._stop()
            delay_s = _RETRY_S
            while not self.ready:
                try:
                    template = await self._start()
                except Unavailable as error:
                    log.error("sandbox.unavailable", error=str(error))
                    await asyncio.sleep(delay_s)
                    delay_s = min(2 * delay_s, _MAX_RESTART_DELAY_S)

    def _refill(self) -> None:
        with suppress(OSError):  # `assign` tries again
            while self._template is not None and len(self._spares) < _SPARES:
                self._spares.append(self._template.fork(rehearse=not self._busy))

    def _plan_chores(self) -> None:
        if self._chores is None:
            self._chores = asyncio.get_running_loop().call_later(_CHORES_DELAY_S, self._do_chores)

    def _do_chores(self) -> None:
        if self._chores is not None:
            self._chores.cancel()
            self._chores = None
        self._refill()
        while self._finished:
            self._finished.pop().kill()

    async def assign(
        self, task: bytes, memory_mb: int, on_start: OnStart | None = None
    ) -> tuple[Worker, Frame]:
        """Give a worker its task, and return it, to `release` or `kill`, with its first frame.

        A spare that has died is passed over. Raises Unavailable if no worker comes for long.
        """
        asked_at = time.monotonic()
        self._busy = asked_at - self._last_used_at < _BUSY_GAP_S
        self._last_used_at = asked_at
        while self._keeper is not None and time.monotonic() < asked_at + _PATIENCE_S:
            if len(self._spares) <= 1:
                self._refill()
            if self._spares:
                worker = self._spares.popleft()
                try:
                    await worker.greet()
                    worker.limit_memory(memory_mb)
                    worker.shared_bytes = self._shared_bytes
                    if on_start:
                        on_start(worker)
                    await worker.send(task)
                    return worker, await worker.receive()
                except (TaskUnread, JailRefused):
                    worker.kill()
                except BaseException:
                    self.kill(worker)
                    raise
            await asyncio.sleep(_RETRY_S)
        raise Unavailable("no worker could be started")

    def kill(self, worker: Worker) -> None:
        """Stop a worker now."""
        worker.kill()
        self._plan_chores()

    def release(self, worker: Worker) -> None:
        """Dispose of a worker that has sent its last frame."""
        worker.stop_listening()
        self._last_used_at = time.monotonic()
        self._finished.append(worker)
        self._plan_chores()
