"""The template process: it loads everything once, then forks a worker for each request.

Its standard input is a socket to the daemon. The first message is the seccomp filter; each later
one brings the socket of a new worker. When the daemon's end closes, for whatever reason, the
template ends its workers and exits.
"""

import gc
import io
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from os import getpid  # the real one; `entropy` replaces the module's
from typing import NoReturn

from anyrt.guest.hostcalls import ipc
from anyrt.guest.process import interpreter, memory, warmup, worker
from anyrt.guest.process.jail import Jail, fork
from anyrt.protocol import frames
from anyrt.protocol.spinning import Spinner
from anyrt.protocol.values import encode

# A program's thousand frames, above the worker's own. Replays depend on how many are left for it.
_RECURSION_LIMIT = 1010
_WARM_UP_ROUNDS = 12  # until the interpreter has specialised the code, and stops writing to it


class _Forker:
    """Prepares all that a worker needs once, so that each fork has little to do."""

    def __init__(self, seccomp_filter: bytes) -> None:
        self._jail = Jail(seccomp_filter)
        # Each worker puts its own socket under this descriptor.
        socket_ = io.FileIO(ipc.SOCKET_FD, "r+", closefd=False)
        self._io = io.BufferedReader(socket_).read, socket_.write, Spinner(ipc.SOCKET_FD).spin
        self._mapped_bytes = 0

    def prepare(self) -> None:
        for _ in range(_WARM_UP_ROUNDS):
            warmup.run()
        ipc.connect(*self._io)
        self._mapped_bytes = memory.freeze()

    def fork(self, connection: int, *, warm_up: bool) -> None:
        # If the fork fails, the daemon sees the socket close and asks again.
        if fork() == 0:
            try:
                self._serve(connection, warm_up)
            finally:
                os._exit(1)
        os.close(connection)

    def _serve(self, connection: int, warm_up: bool) -> NoReturn:
        try:
            self._jail.enter(connection)
        except OSError as error:
            failure = frames.Failure("OSError", f"the kernel refused the seccomp filter: {error}")
            ipc.finish(frames.FAILURE, encode(failure))
        ipc.send(frames.HELLO, b"[%d,%d]" % (getpid(), self._mapped_bytes))
        if warm_up:
            memory.touch()
            warmup.run()
            ipc.connect(*self._io)
        gc.enable()
        ipc.finish(*worker.work())


def main() -> None:
    gc.disable()
    # A service manager signals every process at once, but the daemon may still be draining runs.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    control = socket.socket(fileno=ipc.SOCKET_FD)
    control.setblocking(True)
    forker = _Forker(control.recv(65536))
    memory.map_stack()
    interpreter.install()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    forker.prepare()

    with suppress(ConnectionError):
        while (message := socket.recv_fds(control, 1, 1))[0]:
            request, connections, *_ = message
            for connection in connections:
                forker.fork(connection, warm_up=request == frames.FORK_AND_WARM_UP)

    # The workers would die with this process anyway; waiting for them leaves no orphans.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    os.killpg(getpid(), signal.SIGUSR1)
    signal.alarm(2)
    with suppress(ChildProcessError):
        os.wait()
    os._exit(0)
