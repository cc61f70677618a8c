"""Notifications between the processes of one machine: a file per topic, watched with inotify."""

import asyncio
import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

_IN_MODIFY = 0x2
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name that follows


class Notifier:
    def __init__(self, folder: Path, on_notify: Callable[[Iterable[str]], None]) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._on_notify = on_notify
        self._files: dict[str, int] = {}
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0 or libc.inotify_add_watch(self._fd, bytes(folder), _IN_MODIFY) < 0:
            reason = os.strerror(ctypes.get_errno())
            raise OSError(f"inotify: {reason} (see the sysctls under fs.inotify)")
        asyncio.get_running_loop().add_reader(self._fd, self._read_events)

    def notify(self, topic: str) -> None:
        # The commit stands either way, and listeners look again by themselves.
        with suppress(OSError):
            if topic not in self._files:
                self._files[topic] = os.open(self._folder / topic, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._files[topic], b".", 0)

    def stop_listening(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fd)

    def close(self) -> None:
        for fd in (self._fd, *self._files.values()):
            os.close(fd)

    def _read_events(self) -> None:
        events = os.read(self._fd, 4096)
        topics, at = set(), 0
        while at < len(events):
            start = at + _EVENT.size
            at = start + _EVENT.unpack_from(events, at)[3]
            topics.add(os.fsdecode(events[start:at].rstrip(b"\0")))
        self._on_notify(topics)
