"""The system calls that a worker may make. Every other fails with EPERM."""

import errno
import mmap
import os

from anyrt.guest.hostcalls.ipc import SOCKET_FD

_UNCONDITIONAL = (
    *("brk", "munmap", "mremap", "futex", "rt_sigreturn", "restart_syscall", "exit", "exit_group"),
    *("clock_gettime", "gettimeofday", "getrandom", "getpid", "poll", "ppoll"),
)


def build_filter() -> bytes:
    """The allow-list as a BPF program for this machine. Calls of a foreign ABI kill the process."""
    import pyseccomp as seccomp  # finds its library by running ldconfig, which takes a while

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _UNCONDITIONAL:
        rules.add_rule(seccomp.ALLOW, name)
    for name in ("read", "write"):
        rules.add_rule(seccomp.ALLOW, name, seccomp.Arg(0, seccomp.EQ, SOCKET_FD))
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    only_private = seccomp.Arg(3, seccomp.MASKED_EQ, private | mmap.MAP_SHARED, private)
    not_executable = seccomp.Arg(2, seccomp.MASKED_EQ, mmap.PROT_EXEC, 0)
    rules.add_rule(seccomp.ALLOW, "mmap", not_executable, only_private)
    rules.add_rule(seccomp.ALLOW, "mprotect", not_executable)
    rules.add_rule(seccomp.ALLOW, "madvise", seccomp.Arg(2, seccomp.EQ, mmap.MADV_HUGEPAGE))

    reading, writing = os.pipe()
    with open(reading, "rb") as exported:  # noqa: PTH123
        with open(writing, "wb") as sink:  # noqa: PTH123
            rules.export_bpf(sink)
        return exported.read()
