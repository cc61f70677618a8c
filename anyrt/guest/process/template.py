"""The template process: it loads everything once, then forks a worker for each request.

Its standard input is a socket to the daemon. The first message is the seccomp filter; each later
one brings the socket of a new worker. When the daemon's end closes, for whatever reason, the
template ends its workers and exits.
"""

import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from os import getpid  # the real one; `entropy` replaces the module's
from typing import NoReturn

from anyrt.guest.hostcalls import ipc
from anyrt.guest.process import interpreter, memory, warmup, worker
from anyrt.guest.process.jail import Jail, fork
from anyrt.protocol import frames

# A program's thousand frames, above the worker's own. Replays depend on how many are left for it.
_RECURSION_LIMIT = 1009
_WARM_UP_ROUNDS = 12  # until the interpreter has specialised the code, and stops writing to it


def _be_worker(jail: Jail, connection: int, mapped_bytes: int, *, warm_up: bool) -> NoReturn:
    try:
        jail.enter(connection)
    except OSError as error:
        ipc.fail("OSError", f"the kernel refused the seccomp filter: {error}")
    ipc.send(frames.HELLO, b"[%d,%d]" % (getpid(), mapped_bytes))
    if warm_up:
        warmup.run()
    gc.enable()
    ipc.finish(*worker.work())


def _tell_fuel(*_: object) -> None:
    """The daemon is about to kill this worker, and every frame says how much fuel is used."""
    ipc.fail("Interrupted", "the run was stopped")


def main(preload: Callable[[], None] = lambda: None) -> None:
    gc.disable()
    # A service manager signals every process at once, but the daemon may still be draining runs.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, _tell_fuel)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    control = socket.socket(fileno=ipc.SOCKET_FD)
    control.setblocking(True)
    jail = Jail(control.recv(65536))
    ipc.connect()  # each worker puts its own socket under the same descriptor
    memory.map_stack()
    interpreter.install(preload)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    for _ in range(_WARM_UP_ROUNDS):
        warmup.run()
    mapped_bytes = memory.freeze()

    with suppress(ConnectionError):
        while (message := socket.recv_fds(control, 1, 1))[0]:
            request, connections, *_ = message
            warm_up = request == frames.FORK_AND_WARM_UP
            for connection in connections:
                # If the fork fails, the daemon sees the socket close and asks again.
                if fork() == 0:
                    try:
                        _be_worker(jail, connection, mapped_bytes, warm_up=warm_up)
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
