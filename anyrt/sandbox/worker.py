"""The host's end of one worker."""

import asyncio
import os
import resource
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from anyrt.protocol import frames
from anyrt.protocol.frames import HEADER, MAX_BODY_BYTES
from anyrt.protocol.spinning import Spinner

_SPINS_PER_TURN = 16  # then the event loop gets a turn
_READ_BYTES = 64 * 1024
_MAX_UNREAD_BYTES = MAX_BODY_BYTES + 2**20

Frame = tuple[int, int, bytes]  # kind, fuel used, body

_decode_hello = msgspec.json.Decoder(tuple[int, int]).decode
decode_failure = msgspec.json.Decoder(frames.Failure).decode


class WorkerLost(Exception):
    """The worker died, or sent something that breaks the protocol."""


class TaskUnread(WorkerLost):
    """The worker died without reading what it was last sent."""


class JailRefused(Exception):
    """The worker could not enter its jail."""


_TELLING_S = 0.1
_DIED = "the worker process crashed or was killed"


class Worker:
    """The owner must `kill` it in the end."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._waiter: asyncio.Future[None] | None = None
        self._pid: int | None = None
        self._mapped_bytes = 0
        self._listening = True
        self._spinner = Spinner(connection.fileno())
        self._spins = 0
        self.shared_bytes = 0  # inherited from the template
        self.last_fuel = 0  # set by `ask_fuel`
        self.lost: WorkerLost | None = None
        self.on_lost: Callable[[], None] | None = None  # called unless `receive` is waiting
        self._loop.add_reader(connection.fileno(), self._on_readable)

    async def wait_ready(self) -> None:
        """Wait until the worker is in its jail."""
        try:
            kind, _, body = await self.receive()
        except WorkerLost:
            raise TaskUnread(_DIED) from None
        if kind != frames.HELLO:
            raise JailRefused(decode_failure(body).message)
        self._pid, self._mapped_bytes = _decode_hello(body)

    def _live_pid(self) -> int:
        """A worker cannot close its socket, so while that is open the pid is not another's."""
        hangup = select.poll()
        hangup.register(self._socket, select.POLLHUP)
        if self._pid is None or hangup.poll(0):
            raise ProcessLookupError
        return self._pid

    def limit_memory(self, memory_mb: int) -> None:
        """Allow this much on top of what the interpreter and its library take."""
        limit = self._mapped_bytes + memory_mb * 2**20
        _, inherited = resource.getrlimit(resource.RLIMIT_AS)
        if inherited != resource.RLIM_INFINITY:
            limit = min(limit, inherited)
        try:
            resource.prlimit(self._live_pid(), resource.RLIMIT_AS, (limit, limit))
        except ProcessLookupError:
            raise TaskUnread(_DIED) from None

    def own_bytes(self) -> int:
        """What it has in memory apart from files and `shared_bytes`; 0 once gone."""
        with suppress(OSError):
            if self._listening:
                _, resident, of_files, *_ = Path(f"/proc/{self._pid}/statm").read_bytes().split()
                anonymous = (int(resident) - int(of_files)) * resource.getpagesize()
                return max(anonymous - self.shared_bytes, 0)
        return 0

    async def ask_fuel(self) -> None:
        """End a worker that is computing, and learn its count unless it is slow to tell."""
        with suppress(ProcessLookupError, TimeoutError, WorkerLost):
            os.kill(self._live_pid(), signal.SIGUSR2)
            async with asyncio.timeout(_TELLING_S):
                kind = None
                while kind not in (frames.FAILURE, frames.RESULT):
                    kind, self.last_fuel, _ = await self.receive()

    def set_paused(self, paused: bool) -> None:
        with suppress(ProcessLookupError):
            if self._listening:
                os.kill(self._live_pid(), signal.SIGSTOP if paused else signal.SIGCONT)

    def _on_readable(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:  # how a Unix socket says that its peer left data unread
            self._lose(TaskUnread(_DIED))
        else:
            self._unread += data
            if not data:
                self._lose(WorkerLost(_DIED))
            elif len(self._unread) > _MAX_UNREAD_BYTES:
                self._lose(WorkerLost("the worker sent data that nobody had asked for"))
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _lose(self, reason: WorkerLost) -> None:
        self.lost = reason
        self.stop_listening()
        if self._waiter is None and self.on_lost is not None:
            self.on_lost()

    async def receive(self) -> Frame:
        unread = self._unread
        while True:
            if len(unread) >= HEADER.size:
                length, kind, fuel_used = HEADER.unpack_from(unread)
                if length > MAX_BODY_BYTES:
                    raise WorkerLost(f"the worker sent a frame of {length:,} bytes")
                end = HEADER.size + length
                if len(unread) >= end:
                    body = bytes(unread[HEADER.size : end])
                    del unread[:end]
                    return kind, fuel_used, body
            if self.lost is not None:
                raise self.lost
            self._waiter = self._loop.create_future()
            try:
                await self._waiter
            finally:
                self._waiter = None

    def expect_soon(self) -> None:
        """Catch the next frame without a turn of the event loop, if it follows at once."""
        self._spins += 1
        if self._spins % _SPINS_PER_TURN and not self._unread and self._spinner.spin():
            self._on_readable()

    async def send(self, data: bytes) -> None:
        try:
            await self._loop.sock_sendall(self._socket, data)
        except ConnectionError:
            raise TaskUnread(_DIED) from None

    def stop_listening(self) -> None:
        if self._listening:
            self._listening = False
            self._loop.remove_reader(self._socket.fileno())

    def kill(self) -> None:
        """The template reaps it. One that has not said hello yet exits when it tries to."""
        self.stop_listening()
        with suppress(ProcessLookupError):
            os.kill(self._live_pid(), signal.SIGKILL)
        self._socket.close()
