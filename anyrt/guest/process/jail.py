"""Putting a newly forked worker in its jail: one descriptor, and a seccomp filter."""

import ctypes
import os
import resource
import signal
import struct
from collections.abc import Callable

from anyrt.guest.hostcalls.ipc import SOCKET_FD

_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_INSTRUCTION_BYTES = 8

_libc = ctypes.PyDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

# Unlike `os.fork` it skips Python's hooks, which serve threads and touch many pages. -1 on failure.
fork: Callable[[], int] = _libc.fork


def _prctl(option: int, first: int, second: int = 0) -> None:
    if _libc.prctl(option, first, second, 0, 0) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Jail:
    """Made in the template, which takes on the limits that it can share with its workers."""

    def __init__(self, seccomp_filter: bytes) -> None:
        self._template = os.getpid()
        self._filter = ctypes.create_string_buffer(seccomp_filter)
        length = len(seccomp_filter) // _INSTRUCTION_BYTES
        sock_fprog = struct.pack("HP", length, ctypes.addressof(self._filter))
        self._program = ctypes.create_string_buffer(sock_fprog)
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def enter(self, connection: int) -> None:
        """Keep one descriptor, tie this process's life to the template's, and load the filter."""
        os.dup2(connection, SOCKET_FD)
        os.closerange(SOCKET_FD + 1, connection + 1)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != self._template:
            os._exit(0)
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(self._program))
