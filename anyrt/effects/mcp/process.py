"""A server that is a child process. Slow to import."""

import asyncio
import codecs
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from encodings import utf_8
from pathlib import Path
from typing import TYPE_CHECKING

from mcp.client.stdio import StdioServerParameters, stdio_client

from anyrt.effects.base import EffectError
from anyrt.effects.http.client import MAX_RESPONSE_BYTES
from anyrt.effects.mcp.keys import filled, text_of
from anyrt.settings.mcp import McpServer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from anyrt.effects.mcp.connection import Streams

KEPT_BYTES = 2**16  # of standard error; more than the longest secret, so that it can be masked
_PAUSE_S = 0.01  # between reads of it, so that a flood slows the server and not the daemon
_ENCODING = "anyrt_bounded_lines"


class _BoundedLines(utf_8.IncrementalDecoder):
    """The SDK keeps a line of any length, and only its `encoding` sees one grow."""

    _line_bytes = 0

    def decode(self, input: "ReadableBuffer", final: bool = False) -> str:  # noqa: A002
        _, newline, rest = bytes(input).rpartition(b"\n")
        self._line_bytes = len(rest) + (0 if newline else self._line_bytes)
        if self._line_bytes > MAX_RESPONSE_BYTES:
            raise EffectError("too_large", f"it sent a message of over {MAX_RESPONSE_BYTES} bytes")
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(
    codecs.utf_8_encode, utf_8.decode, incrementaldecoder=_BoundedLines, name=_ENCODING
)
codecs.register({_ENCODING: _CODEC}.get)


@asynccontextmanager
async def open_process(
    entry: McpServer, secrets: Mapping[str, str], folder: Path, stderr: bytearray
) -> AsyncIterator["Streams"]:
    """Paths start at `folder`. The end of the process's standard error is kept in `stderr`."""
    cwd = folder / os.path.expanduser(entry.cwd)  # noqa: PTH111, ASYNC240
    parameters = StdioServerParameters(
        command=os.path.expanduser(entry.command),  # noqa: PTH111, ASYNC240
        args=[text_of(each, secrets) for each in entry.args],
        env=filled(entry.env, secrets),
        cwd=cwd,
        encoding=_ENCODING,
    )
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    pause: asyncio.Handle

    def read() -> None:
        with suppress(BlockingIOError):
            stderr.extend(os.read(reading, KEPT_BYTES))
            del stderr[:-KEPT_BYTES]

    def read_and_pause() -> None:
        nonlocal pause
        read()
        loop.remove_reader(reading)
        pause = loop.call_later(_PAUSE_S, loop.add_reader, reading, read_and_pause)

    pause = loop.call_soon(loop.add_reader, reading, read_and_pause)
    try:
        with os.fdopen(writing, "w") as errlog:
            async with stdio_client(parameters, errlog) as streams:
                yield streams
    except OSError as error:
        problem = error.strerror
        if isinstance(error, FileNotFoundError):
            problem = "it is not on PATH" if cwd.is_dir() else f"there is no folder {cwd}"
        raise EffectError("unavailable", f"cannot start {entry.command}: {problem}") from None
    finally:
        pause.cancel()
        loop.remove_reader(reading)
        read()
        os.close(reading)
