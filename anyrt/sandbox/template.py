"""The host's end of the template process."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import anyrt
from anyrt.guest.process.memory import GLIBC_TUNABLES
from anyrt.protocol import frames
from anyrt.sandbox.seccomp import build_filter
from anyrt.sandbox.worker import Worker

_ENTRY = "anyrt.guest.process.template"
_EXIT_GRACE_S = 5
_PACKAGE_ROOT = Path(anyrt.__file__).absolute().parent.parent
# Some builds of Python cannot start without these.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME")


@cache
def _import_path() -> list[str]:
    """Ours, less the working directory, where a user's `email.py` could hide the real one."""
    path = [Path(entry).absolute() for entry in sys.path]
    kept = (entry for entry in path if entry != Path.cwd() or entry == _PACKAGE_ROOT)
    return [*map(str, kept), str(_PACKAGE_ROOT)]


def _command(entry: str) -> list[str]:
    start = (
        "import sys; sys.path[:] = sys.argv[1:]; "
        "from anyrt.guest.stdlib.slots import fix_hash_of_none; fix_hash_of_none(); "
        f"from {entry} import main; main()"
    )
    return [sys.executable, "-S", "-P", "-X", "utf8", "-c", start, *_import_path()]


def _environment() -> dict[str, str]:
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return kept | {
        "PYTHONHASHSEED": "0",
        "TZ": "UTC0",
        "LC_ALL": "C",
        "LD_BIND_NOW": "1",  # or every worker would bind the same symbols again
        "GLIBC_TUNABLES": GLIBC_TUNABLES,
    }


def _offer_to_oom_killer(pid: int) -> None:
    """Workers inherit this, so a kernel that runs out of memory kills one of them first."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


class Template:
    """It is never a fork of the daemon, so it has never held a secret."""

    def __init__(self, process: asyncio.subprocess.Process, control: socket.socket) -> None:
        self._process = process
        self._control = control

    @classmethod
    async def start(
        cls, entry: str = _ENTRY, seccomp: Callable[[], bytes] = build_filter, given: str = ""
    ) -> Self:
        """Run `main` of the module `entry`, with `given` in its environment as `ANYRT_TEMPLATE`.

        Workers may be asked for before it has loaded.
        """
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *_command(entry),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=asyncio.subprocess.PIPE,
                    env=_environment() | ({"ANYRT_TEMPLATE": given} if given else {}),
                    cwd="/",
                    start_new_session=True,
                )
            _offer_to_oom_killer(process.pid)
            with suppress(ConnectionError):  # it has exited already, and `ended` will say why
                control.send(await asyncio.to_thread(seccomp))
        except BaseException:
            control.close()
            raise
        control.setblocking(False)
        return cls(process, control)

    def fork(self, *, warm_up: bool) -> Worker:
        """Raises OSError if the template is gone or swamped, or there are no descriptors left."""
        ours, theirs = socket.socketpair()
        request = frames.FORK_AND_WARM_UP if warm_up else frames.FORK
        try:
            with theirs:
                socket.send_fds(self._control, [request], [theirs.fileno()])
        except OSError:
            ours.close()
            raise
        return Worker(ours)

    async def ended(self) -> str:
        """Wait until it has exited, and say why it did."""
        _, complaint = await self._process.communicate()
        lines = complaint.decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"exit status {self._process.returncode}"

    async def stop(self) -> None:
        """End it and every worker that it forked."""
        self._control.close()
        try:
            async with asyncio.timeout(_EXIT_GRACE_S):
                await self._process.wait()
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
