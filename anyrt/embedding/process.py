"""The helper process, as the daemon sees it."""

import asyncio
import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from anyrt.embedding.messages import LENGTH_BYTES, Reply, Request, framed
from anyrt.protocol.embedding import EmbedderDown

SILENCE_S = 120  # after which a helper that owes a reply counts as stuck
OVERDUE_S = 4.5  # after which no further search waits for it

_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_decode = msgspec.msgpack.Decoder(Reply).decode


class Overdue(EmbedderDown):
    """The helper may yet answer."""


class Helper:
    """One process, from its start to its end."""

    def __init__(self, env: Mapping[str, str], progress: Callable[[int, int], None]) -> None:
        self._progress = progress
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        self._asked_at: dict[int, float] = {}  # of the urgent ones
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.task = asyncio.create_task(self._run({**env, **os.environ, **_QUIET, **_ONE_THREAD}))
        self.task.add_done_callback(self._ended)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    async def call(self, method: str, *args: object, urgent: bool = True) -> Any:
        if self.task.done():
            raise EmbedderDown("the embedder's process has ended")
        if urgent and time.monotonic() - min(self._asked_at.values(), default=math.inf) > OVERDUE_S:
            raise Overdue("the embedder's process is slow to answer")
        request = Request(next(self._ids), method, list(args), urgent)
        future = self._waiting[request.id] = asyncio.get_running_loop().create_future()
        if urgent and method != "load":
            self._asked_at[request.id] = time.monotonic()
        self._outbox.put_nowait(framed(request))
        reply = await asyncio.shield(future)
        if reply.error is not None:
            raise EmbedderDown(reply.error)
        return reply.value

    async def _run(self, env: Mapping[str, str]) -> str:
        """Returns why it ended."""
        pipe = asyncio.subprocess.PIPE
        command = sys.executable, "-P", "-m", "anyrt.embedding.helper"
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env=env
            )
        except OSError as error:
            return f"could not start: {error.strerror}"
        assert process.stdin and process.stdout
        sending = asyncio.create_task(self._send(process.stdin))
        try:
            await self._receive(process.stdout)
        except asyncio.IncompleteReadError:
            return f"ended with status {await process.wait()}"
        finally:
            sending.cancel()
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        return f"was silent for {SILENCE_S} s"

    async def _send(self, pipe: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, RuntimeError):  # `_receive` sees that the process is gone
            while True:
                pipe.write(await self._outbox.get())
                await pipe.drain()

    async def _receive(self, pipe: asyncio.StreamReader) -> None:
        owed: set[int] = set()
        while True:
            try:
                async with asyncio.timeout(SILENCE_S / 2):
                    length = int.from_bytes(await pipe.readexactly(LENGTH_BYTES))
            except TimeoutError:
                if owed & self._waiting.keys():
                    return
                owed = set(self._waiting)
                continue
            reply, owed = _decode(await pipe.readexactly(length)), set()
            if reply.downloaded:
                self._progress(*reply.downloaded)
            else:
                self._asked_at.pop(reply.id, None)
                self._waiting.pop(reply.id).set_result(reply)

    def _ended(self, task: asyncio.Task[str]) -> None:
        reason = "was stopped" if task.cancelled() else task.exception() or task.result()
        for request_id, future in self._waiting.items():
            future.set_result(Reply(request_id, error=f"the embedder's process {reason}"))
        self._waiting.clear()
