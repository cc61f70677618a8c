"""Spare workers, forked ahead of need, and the template that they come from."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry
from anyrt.sandbox.template import Template
from anyrt.sandbox.worker import Frame, JailRefused, TaskUnread, Worker, WorkerLost

log = structlog.get_logger()

_SPARES = 3
# Forks and exits wait until this long after a run, so as not to compete with it or with its reply.
_CLEANUP_DELAY_S = 0.002
# When runs follow each other more closely than this, there is no idle time to warm up in.
_BUSY_GAP_S = 0.002
_RETRY_S = 0.05
_START_TIMEOUT_S = 60

OnStart = Callable[[Worker], None]
StartTemplate = Callable[[], Awaitable[Template]]


class Unavailable(AnyrtError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"programs cannot be run, because the sandbox is unavailable: {reason}")


class Pool:
    def __init__(self, start_template: StartTemplate) -> None:
        self._start_template = start_template
        self._template: Template | None = None
        self._spares: deque[Worker] = deque()
        self._finished: list[Worker] = []
        self._cleanup: asyncio.TimerHandle | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._last_used_at = 0.0
        self._busy = False
        self._shared_bytes = 0

    @property
    def ready(self) -> bool:
        return self._template is not None

    async def open(self) -> None:
        """Raises Unavailable unless a worker has entered its jail."""
        self._supervisor = asyncio.create_task(self._supervise(await self._start()), name="sandbox")

    async def close(self) -> None:
        if self._supervisor is not None:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
            self._supervisor = None
        await self._stop()

    async def _start(self) -> Template:
        try:
            template = await self._start_template()
        except OSError as error:
            raise Unavailable(error) from error
        except RuntimeError as error:  # pyseccomp's way to say that its library is missing
            raise Unavailable(f"{error}; install libseccomp2 or your system's equivalent") from None
        try:
            await self._probe(template)
        except BaseException:
            await template.stop()
            raise
        self._template = template
        self._refill()
        return template

    async def _probe(self, template: Template) -> None:
        """Start one worker, to see that the jail works and how much memory workers share."""
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                worker = template.fork(warm_up=False)
                try:
                    await worker.wait_ready()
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
        self._clean_up()
        if template is not None:
            await template.stop()

    async def _supervise(self, template: Template) -> None:
        """Replace the template whenever it dies."""
        while True:
            log.warning("sandbox.template_died", reason=await template.ended())
            await self._stop()
            template = await retry(
                self._start,
                Unavailable,
                on_error=lambda error: log.error("sandbox.unavailable", error=str(error)),
            )

    def _refill(self) -> None:
        with suppress(OSError):  # `assign` tries again
            while self._template is not None and len(self._spares) < _SPARES:
                self._spares.append(self._template.fork(warm_up=not self._busy))

    def _schedule_cleanup(self) -> None:
        if self._cleanup is None:
            self._cleanup = asyncio.get_running_loop().call_later(_CLEANUP_DELAY_S, self._clean_up)

    def _clean_up(self) -> None:
        if self._cleanup is not None:
            self._cleanup.cancel()
            self._cleanup = None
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
        while self._supervisor is not None and time.monotonic() < asked_at + _START_TIMEOUT_S:
            if len(self._spares) <= 1:
                self._refill()
            if self._spares:
                worker = self._spares.popleft()
                try:
                    await worker.wait_ready()
                    worker.limit_memory(memory_mb)
                    worker.shared_bytes = self._shared_bytes
                    if on_start:
                        on_start(worker)
                    await worker.send(task)
                    return worker, await worker.receive()
                except (TaskUnread, JailRefused):
                    worker.kill()
                except BaseException as error:
                    try:
                        if isinstance(error, asyncio.CancelledError):
                            await worker.ask_fuel()
                    finally:
                        self.kill(worker)
                    raise
            await asyncio.sleep(_RETRY_S)
        raise Unavailable("no worker could be started")

    def kill(self, worker: Worker) -> None:
        """Stop a worker now."""
        worker.kill()
        self._schedule_cleanup()

    def release(self, worker: Worker) -> None:
        """Dispose of a worker that has sent its last frame."""
        worker.stop_listening()
        self._last_used_at = time.monotonic()
        self._finished.append(worker)
        self._schedule_cleanup()
