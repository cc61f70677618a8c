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
from pathlib import Path
from typing import NoReturn

from anyrt.guest import interpreter, link, worker
from anyrt.guest.jail import Jail, fork
from anyrt.protocol import frames
from anyrt.protocol.values import encode

# A worker is short-lived, so collect far less often than CPython's default of 700 allocations.
_COLLECTOR_THRESHOLDS = (100_000, 5, 10)
_RECURSION_LIMIT = 1010  # a program's thousand frames, above the worker's own
_WARMING_ROUNDS = 12  # until the interpreter has specialised the code, and stops writing to it


def _serve(
    jail: Jail, connection: int, socket_: io.BufferedReader, mapped: int, rehearse: bool
) -> NoReturn:
    try:
        jail.enter(connection)
    except OSError as error:
        failure = frames.Failure("OSError", f"the kernel refused the seccomp filter: {error}")
        os.write(link.SOCKET_FD, frames.frame(frames.FAILURE, encode(failure)))
        os._exit(1)
    os.write(link.SOCKET_FD, frames.frame(frames.HELLO, b"[%d,%d]" % (getpid(), mapped)))
    if rehearse:
        worker.rehearse()
    link.connect(socket_.read, socket_.raw.write)  # type: ignore[arg-type]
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
    # Each worker puts its own socket under this descriptor.
    socket_ = io.BufferedReader(io.FileIO(link.SOCKET_FD, "r+", closefd=False))
    jail = Jail(control.recv(65536))

    interpreter.install()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    for _ in range(_WARMING_ROUNDS):
        worker.rehearse()
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()

    with suppress(ConnectionError):
        while (request := socket.recv_fds(control, 1, 1))[0]:
            for connection in request[1]:
                # If the fork fails, the daemon sees the socket close and asks again.
                with suppress(OSError):
                    if fork() == 0:
                        try:
                            rehearse = request[0] == frames.FORK_AND_REHEARSE
                            _serve(jail, connection, socket_, mapped, rehearse)
                        finally:
                            os._exit(1)
                os.close(connection)

    # The workers would die with this process anyway; waiting for them leaves no orphans.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    os.killpg(getpid(), signal.SIGUSR1)
    signal.alarm(2)
    with suppress(ChildProcessError):
        os.wait()
    os._exit(0)
