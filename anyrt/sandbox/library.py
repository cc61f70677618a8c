"""The library modules that the template leaves out, for a worker that imports one."""

import asyncio
import marshal
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

import anyrt
from anyrt.protocol.frames import LIBRARY, LIBRARY_CODE, frame
from anyrt.sandbox.worker import Frame, Worker

_NAME = re.compile(rb"\w{1,60}(\.\w{1,60}){0,4}")
_STANDARD_LIBRARY = Path(os.__file__).parent
_PACKAGE_ROOT = Path(anyrt.__file__).parent.parent


async def serve(worker: Worker, received: Frame) -> Frame:
    """Answer LIBRARY frames, from this one on, and return the first of another kind."""
    while received[0] == LIBRARY:
        await worker.send(frame(LIBRARY_CODE, await asyncio.to_thread(bytecode, received[2])))
        received = await worker.receive()
    return received


def bytecode(requested: bytes) -> bytes:
    """Only code of the standard library or of the guest is given."""
    if not _NAME.fullmatch(requested):
        return b""
    parts = requested.decode().split(".")
    if parts[:2] == ["anyrt", "guest"]:
        return _read(_PACKAGE_ROOT, *parts)
    return _read(_STANDARD_LIBRARY, *parts) if parts[0] in sys.stdlib_module_names else b""


@lru_cache(maxsize=256)
def _read(root: Path, *parts: str) -> bytes:
    path = root.joinpath(*parts)
    for is_package, file in ((True, path / "__init__.py"), (False, path.with_suffix(".py"))):
        with suppress(OSError, SyntaxError, ValueError):
            name = ".".join(parts)
            code = SourceFileLoader(name, str(file)).get_code(name)
            assert code is not None
            return bytes([is_package]) + marshal.dumps(_moved(code, str(file.relative_to(root))))
    return b""


def _moved(code: CodeType, filename: str) -> CodeType:
    """Some `repr`s show a function's file, which must be the same on every machine."""
    inner = (
        _moved(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts
    )
    return code.replace(co_filename=filename, co_consts=tuple(inner))
