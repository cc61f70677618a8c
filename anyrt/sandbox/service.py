"""The sandbox as the rest of the host uses it."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Self

import msgspec

from anyrt.protocol import frames
from anyrt.protocol.frames import Checked, Job, frame
from anyrt.protocol.values import Object, encode
from anyrt.sandbox.bytecode import BytecodeCache, Key
from anyrt.sandbox.data_pool import DataPool
from anyrt.sandbox.execution import (
    Answer,
    Execution,
    OnEffect,
    Outcome,
    decode_effect,
    parsed,
    reply,
)
from anyrt.sandbox.library import Library
from anyrt.sandbox.pool import OnStart, Pool, StartTemplate, Unavailable
from anyrt.sandbox.template import Template
from anyrt.sandbox.worker import Worker, WorkerLost, decode_failure

# For a worker that only compiles or checks a source.
_COMPILE_TIMEOUT_S = 60
_COMPILE_MEMORY_MB = 1024

_decode_checked = msgspec.json.Decoder(Checked).decode


class Sandbox:
    """Entering starts the template, and raises AnyrtError where the jail cannot be set up.

    Programs may import `packages`, besides those that come with anyrt.
    """

    def __init__(
        self, start_template: StartTemplate = Template.start, *, packages: Collection[str] = ()
    ) -> None:
        self.library = Library(packages)
        self._pool = Pool(start_template)
        self.data_pool = DataPool(self.library)
        self._cache = BytecodeCache()

    async def __aenter__(self) -> Self:
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self._pool.close(), self.data_pool.close())

    @property
    def ready(self) -> bool:
        """Whether a run could start now."""
        return self._pool.ready

    async def execute(
        self,
        job: Job,
        on_effect: OnEffect,
        on_print: Callable[[str], None],
        on_start: OnStart | None = None,
        *,
        with_data: bool = False,
    ) -> Outcome:
        """Run a job in a worker of its own. However the program fails, that is an Outcome.

        `on_effect` is cancelled at the deadline, or if the worker dies. If it raises, or this call
        is cancelled, the worker is killed at once. `on_print` gets each print, without a newline.
        Raises `NeedsData` if the job must be run `with_data`, that is, from the data template.
        """
        if not with_data:
            return await self._execute(self._pool, job, on_effect, on_print, on_start)
        try:
            async with self.data_pool.lease() as pool:
                return await self._execute(pool, job, on_effect, on_print, on_start)
        except Unavailable as error:
            return Outcome(None, {"type": "SandboxUnavailable", "message": str(error)}, 0, True)

    async def _execute(
        self,
        pool: Pool,
        job: Job,
        on_effect: OnEffect,
        on_print: Callable[[str], None],
        on_start: OnStart | None,
    ) -> Outcome:
        worker: Worker | None = None
        started: list[Worker] = []  # also one that is stopped before its first frame
        dispose = pool.kill
        deadline = asyncio.timeout(job.timeout_s)

        def stop_waiting() -> None:
            if not deadline.expired():
                deadline.reschedule(0)

        def note_start(chosen: Worker) -> None:
            started.append(chosen)
            if on_start:
                on_start(chosen)

        def restart_clock() -> None:
            deadline.reschedule(asyncio.get_running_loop().time() + job.timeout_s)

        execution = Execution(
            job, on_effect, on_print, self._cache, self.library, self._compile, restart_clock
        )
        try:
            async with deadline:
                worker, first = await pool.assign(
                    await execution.first_frames(), job.memory_mb, note_start
                )
                worker.on_lost = stop_waiting
                outcome = await execution.serve(worker, first)
                dispose = pool.release
                return outcome
        except TimeoutError:
            if not deadline.expired():
                raise
            if worker is not None and worker.lost is not None:
                error = "SandboxViolation", str(worker.lost)
            else:
                error = "Timeout", f"the run took longer than {job.timeout_s:g} s (limits.timeoutS)"
        except WorkerLost as lost:
            error = "SandboxViolation", str(lost)
        except Unavailable as unavailable:
            error = "SandboxUnavailable", str(unavailable)
        finally:
            execution.close()
            if worker is not None:
                try:
                    if dispose == pool.kill and execution.is_computing and not worker.lost:
                        await worker.ask_fuel()
                finally:
                    dispose(worker)
        failure = {"type": error[0], "message": error[1]}
        fuel_used = max([execution.fuel_used, *(each.last_fuel for each in started)])
        machine_fault = error[0] == "SandboxUnavailable"
        return Outcome(None, failure, min(fuel_used, job.fuel), machine_fault)

    async def check(self, source: str, filename: str, files: Sequence[str] = ()) -> Checked:
        """Parse a source and check it against the policy and the import list. It is not run.

        For a module of a package, `files` are the paths in its folder, `filename` among them.
        """
        try:
            kind, body = await self._run_task(frames.CHECK, (source, filename, files))
            if kind == frames.RESULT:
                return parsed(_decode_checked, body)
            reason = parsed(decode_failure, body).type
        except WorkerLost as lost:
            reason = str(lost)
        return Checked([(1, f"the source could not be checked: {reason}")])

    async def _compile(self, key: Key) -> bytes | None:
        with suppress(WorkerLost):
            kind, body = await self._run_task(frames.COMPILE, key)
            if kind == frames.BYTECODE:
                self._cache.put(key, body)
                return body
        return None

    async def _run_task(self, task: int, subject: tuple[object, ...]) -> tuple[int, bytes]:
        """Have a fresh worker do a task that runs no guest code."""
        try:
            async with asyncio.timeout(_COMPILE_TIMEOUT_S):
                request = frame(task, encode(subject))
                worker, first = await self._pool.assign(request, _COMPILE_MEMORY_MB)
                try:
                    kind, _, body = await self.library.serve(worker, first)
                    while kind in (frames.EFFECT, frames.MOVE):
                        call = parsed(decode_effect, body) if kind == frames.EFFECT else ("", {})
                        await worker.send(reply(_answer_check(*call)))
                        kind, _, body = await self.library.serve(worker, await worker.receive())
                except BaseException:
                    self._pool.kill(worker)
                    raise
        except TimeoutError:
            raise WorkerLost("it took too long") from None
        self._pool.release(worker)
        return kind, body


def _answer_check(name: str, payload: Object) -> Answer:
    """A check imports a source's packages, which may look at the clock."""
    if name == frames.PIN:
        return Answer(payload.get("text"))
    if name == "time.now":
        return Answer({"epoch": time.time(), "tz": "UTC"})
    return Answer(error=("not_supported", "a check performs no effects"))
