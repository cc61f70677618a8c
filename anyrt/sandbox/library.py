"""Code and data files for a worker that imports a module which its template left out."""

import asyncio
import marshal
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING

import anyrt
from anyrt.protocol import frames
from anyrt.protocol.frames import PACKAGES_FOLDER, Found, frame
from anyrt.protocol.values import encode
from anyrt.sandbox.bytecode import BytecodeCache
from anyrt.sandbox.worker import Frame, Worker

if TYPE_CHECKING:
    from anyrt.sandbox.installed import Catalog

_NAME = re.compile(r"[\w-]{1,100}(\.[\w-]{1,100}){0,15}")
_STANDARD_LIBRARY = Path(os.__file__).parent
_PACKAGE_ROOT = Path(anyrt.__file__).parent.parent
_MAX_REQUEST_BYTES = 2000

REQUESTS = (frames.LIBRARY, frames.PACKAGE, frames.OFFERED, frames.FILE, frames.FILE_SIZE)


class Library:
    """Gives the standard library, the guest's own code, and the packages that are allowed."""

    def __init__(self, packages: Collection[str] = ()) -> None:
        self._listed = packages
        self._catalog: Catalog | None = None
        self._stamp = _stamp()
        self._answers = BytecodeCache()

    def catalog(self) -> "Catalog":
        """Call it in a thread."""
        from anyrt.sandbox.installed import Catalog

        catalog = self._catalog = self._catalog or Catalog(self._listed)
        return catalog

    async def serve(self, worker: Worker, received: Frame) -> Frame:
        """Answer `REQUESTS`, from this frame on, and return the first of another kind."""
        while received[0] in REQUESTS:
            answer = await self.answer(received[0], received[2])
            await worker.send(frame(frames.LIBRARY_CODE, answer))
            worker.expect_soon()
            received = await worker.receive()
        return received

    async def answer(self, kind: int, body: bytes) -> bytes:
        if kind == frames.PACKAGE and self._stamp != (stamp := _stamp()):
            self._stamp, self._catalog, self._answers = stamp, None, BytecodeCache()
        subject, answers = body[:_MAX_REQUEST_BYTES].decode(errors="replace"), self._answers
        if (answer := answers.get((subject, str(kind)))) is None:
            answer = await asyncio.to_thread(self._look_up, kind, subject)
            answers.put((subject, str(kind)), answer)
        return answer

    def _look_up(self, kind: int, subject: str) -> bytes:
        if kind == frames.LIBRARY:
            return self._module(subject) if _NAME.fullmatch(subject) else b""
        catalog = self.catalog()
        if kind == frames.PACKAGE:
            return encode(catalog.describe(subject))
        if kind == frames.OFFERED:
            return encode(catalog.offered(subject))
        if subject in catalog.folders:
            return bytes([Found.FOLDER]) + encode(sorted(catalog.folders[subject]))
        with suppress(KeyError, OSError):
            file = Path(catalog.files[subject])
            content = file.read_bytes() if kind == frames.FILE else encode(file.stat().st_size)
            return bytes([Found.FILE]) + content
        return b""

    def _module(self, name: str) -> bytes:
        stem = name.replace(".", "/")
        sources = {Found.PACKAGE: f"{stem}/__init__.py", Found.FILE: f"{stem}.py"}
        is_ours = stem.startswith("anyrt/guest/")
        if is_ours or name.partition(".")[0] in sys.stdlib_module_names:
            root = _PACKAGE_ROOT if is_ours else _STANDARD_LIBRARY
            for found, path in sources.items():
                with suppress(OSError, SyntaxError, ValueError):
                    return bytes([found]) + _compiled(name, str(root / path), path)
            return b""
        catalog = self.catalog()
        for found, path in sources.items():
            with suppress(KeyError, OSError, SyntaxError, ValueError):
                code = _compiled(name, catalog.files[path], f"{PACKAGES_FOLDER}/{path}")
                return bytes([found]) + code
        if any(stem + suffix in catalog.files for suffix in EXTENSION_SUFFIXES):
            return bytes([Found.EXTENSION])
        return bytes([Found.FOLDER]) if stem in catalog.folders else b""


def _stamp() -> list[int]:
    """Changes when a package is installed, upgraded or removed."""
    stamp = []
    for folder in sys.path:
        if folder.endswith("-packages"):
            with suppress(OSError):
                stamp.append(Path(folder).stat().st_mtime_ns)
    return stamp


def _compiled(name: str, file: str, shown_as: str) -> bytes:
    code = SourceFileLoader(name, file).get_code(name)
    assert code is not None
    return marshal.dumps(_moved(code, shown_as))


def _moved(code: CodeType, filename: str) -> CodeType:
    """Some `repr`s show a function's file, which must be the same on every machine."""
    inner = (
        _moved(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts
    )
    return code.replace(co_filename=filename, co_consts=tuple(inner))
