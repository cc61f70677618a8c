"""The host's end of the template process."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyrt
from anyrt.protocol import frames
from anyrt.sandbox.seccomp import build_filter
from anyrt.sandbox.worker import Worker

ENTRY = "anyrt.guest.template"
_EXIT_GRACE_S = 5


def _command() -> list[str]:
    """A fresh interpreter with our import path, less the working directory and `site`'s hooks."""
    path = [entry for entry in sys.path if entry and Path(entry) != Path.cwd()]
    path.append(str(Path(anyrt.__file__).parent.parent))
    start = f"import sys; sys.path[:] = sys.argv[1:]; from {ENTRY} import main; main()"
    return [sys.executable, "-S", "-P", "-X", "utf8", "-c", start, *map(os.path.abspath, path)]


def _environment() -> dict[str, str]:
    # Some builds of Python cannot find their own library without LD_LIBRARY_PATH.
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return kept | {"PYTHONHASHSEED": "0", "TZ": "UTC0", "LC_ALL": "C"}


class Template:
    """It is never a fork of the daemon, so it has never held a secret."""

    def __init__(self, process: asyncio.subprocess.Process, control: socket.socket) -> None:
        self._process = process
        self._control = control

    @classmethod
    async def start(cls) -> Self:
        """Workers may be asked for at once; they come when it has loaded."""
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *_command(),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=asyncio.subprocess.PIPE,
                    env=_environment(),
                    cwd="/",
                    start_new_session=True,
                )
            control.send(await asyncio.to_thread(build_filter))
        except BaseException:
            control.close()
            raise
        control.setblocking(False)
        return cls(process, control)

    def fork(self, *, rehearse: bool) -> Worker:
        """Raises OSError if the template is gone or swamped, or there are no descriptors left."""
        ours, theirs = socket.socketpair()
        request = frames.FORK_AND_REHEARSE if rehearse else frames.FORK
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
            await asyncio.wait_for(self._process.wait(), _EXIT_GRACE_S)
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
