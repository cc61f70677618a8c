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

from anyrt.guest.process import interpreter, link, memory, warmup, worker
from anyrt.guest.process.jail import Jail, fork
from anyrt.protocol import frames
from anyrt.protocol.spinning import Spinner
from anyrt.protocol.values import encode

_RECURSION_LIMIT = 1010  # a program's thousand frames, above the worker's own
_WARMING_ROUNDS = 12  # until the interpreter has specialised the code, and stops writing to it


class _Forker:
    """Holds, ready made, all that a new worker needs."""

    def __init__(self, seccomp_filter: bytes) -> None:
        self._jail = Jail(seccomp_filter)
        # Each worker puts its own socket under this descriptor.
        socket_ = io.FileIO(link.SOCKET_FD, "r+", closefd=False)
        self._link = io.BufferedReader(socket_).read, socket_.write, Spinner(link.SOCKET_FD).spin
        self._mapped_bytes = 0

    def warm_up(self) -> None:
        for _ in range(_WARMING_ROUNDS):
            warmup.rehearse()
        link.connect(*self._link)
        self._mapped_bytes = memory.freeze()

    def fork(self, connection: int, *, rehearse: bool) -> None:
        # If the fork fails, the daemon sees the socket close and asks again.
        if fork() == 0:
            try:
                self._serve(connection, rehearse)
            finally:
                os._exit(1)
        os.close(connection)

    def _serve(self, connection: int, rehearse: bool) -> NoReturn:
        try:
            self._jail.enter(connection)
        except OSError as error:
            failure = frames.Failure("OSError", f"the kernel refused the seccomp filter: {error}")
            link.finish(frames.FAILURE, encode(failure))
        link.send(frames.HELLO, b"[%d,%d]" % (getpid(), self._mapped_bytes))
        if rehearse:
            warmup.rehearse()
            link.connect(*self._link)
        gc.enable()
        link.finish(*worker.work())


def main() -> None:
    gc.disable()
    # A service manager signals every process at once, but the daemon may still be draining runs.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    control = socket.socket(fileno=link.SOCKET_FD)
    control.setblocking(True)
    forker = _Forker(control.recv(65536))
    memory.map_stack()
    interpreter.install()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    forker.warm_up()

    with suppress(ConnectionError):
        while (message := socket.recv_fds(control, 1, 1))[0]:
            request, connections, *_ = message
            for connection in connections:
                forker.fork(connection, rehearse=request == frames.FORK_AND_REHEARSE)

    # The workers would die with this process anyway; waiting for them leaves no orphans.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    os.killpg(getpid(), signal.SIGUSR1)
    signal.alarm(2)
    with suppress(ChildProcessError):
        os.wait()
    os._exit(0)
