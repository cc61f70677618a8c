"""`paths.data`: what makes this device itself, and how the CLI finds its daemon."""

import fcntl
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from anyrt.protocol.errors import AnyrtError

OTHER_USER = (
    "be the daemon's user, or set ANYRT_TOKEN to the text of the file `token` in paths.data"
)


def writable_base(path: Path, key: str) -> Path:
    """The folder, or the one it would be made in. `key` is the setting that names it."""
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise AnyrtError(f"{nearest} is no folder that this user can write to; change it or {key}")
    return nearest


class Addresses(msgspec.Struct, frozen=True, kw_only=True):
    pid: int
    control: str | None = None  # None for `anyrt store`
    store: str
    space: tuple[str, ...] = ()  # the agent space, as it was named and by its id


@dataclass(frozen=True)
class DataFolder:
    path: Path

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_mode & stat.S_ISVTX:
                raise AnyrtError(
                    f"all users share {self.path}; give paths.data a folder of its own"
                )
            self.path.chmod(0o700)
        except OSError as error:
            raise AnyrtError(f"cannot use {self.path} as paths.data: {error.strerror}") from None

    def device_id(self) -> str:
        return self._read_or_create("peer", "peer" + secrets.token_hex(10))

    def token(self) -> str:
        return self._read_or_create("token", secrets.token_urlsafe(32))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the one process that serves from this folder: two would share a device id."""
        self.create()
        with (self.path / "lock").open("w") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                running = self.addresses()
                who = f" (pid {running.pid})" if running else ""
                raise AnyrtError(
                    f"another anyrt{who} is serving from {self.path}; stop it, "
                    "or give this one its own paths.data"
                ) from None
            yield

    @contextmanager
    def announcing(self, addresses: Addresses) -> Iterator[None]:
        """Publish the addresses under a lock, which the kernel drops however the process ends."""
        draft, final = self.path / "daemon.new", self.path / "daemon.json"
        with ExitStack() as stack:
            stack.callback(draft.unlink, missing_ok=True)
            try:
                draft.touch(0o600)
                draft.write_bytes(msgspec.json.encode(addresses))
                fcntl.flock(stack.enter_context(draft.open("rb")), fcntl.LOCK_EX)
                draft.replace(final)
            except OSError as error:
                raise AnyrtError(f"cannot write in {self.path}: {error.strerror}") from None
            stack.callback(final.unlink, missing_ok=True)
            yield

    def addresses(self) -> Addresses | None:
        """Where the process that serves from this folder listens, if one does."""
        with suppress(OSError), (self.path / "daemon.json").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return msgspec.json.decode(file.read(), type=Addresses)
        return None

    def _read_or_create(self, name: str, fresh: str) -> str:
        """The file's text; `fresh` becomes that, whole or not at all, if it is absent."""
        path = self.path / name
        if not path.exists():
            self.create()
            with tempfile.NamedTemporaryFile("w", dir=self.path) as file, suppress(FileExistsError):
                print(fresh, file=file, flush=True)
                os.fsync(file)
                path.hardlink_to(file.name)
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if text and text.isascii():
            return text
        raise AnyrtError(f"{path} is empty or damaged; delete it to get a new one")
