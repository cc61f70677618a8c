"""Standard input, for a command that works without it too.

Under ssh or a test runner it is often a pipe that nobody will ever write to or close.
"""

import asyncio
import os
import select
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import click

from anyrt.deploy.repo import decode_text
from anyrt.protocol.errors import AnyrtError

PATIENCE_S = 2
MAX_LINE_BYTES = 2**16


def is_terminal() -> bool:
    return sys.stdin.isatty()


def is_watched() -> bool:
    """Input and output may both be piped, and someone still watch standard error."""
    return sys.stderr.isatty()


def is_ready(within_s: float = 0) -> bool:
    """Whether there are bytes to read, or the input has ended."""
    return bool(select.select([sys.stdin], [], [], within_s)[0])


def has_bytes() -> bool:
    """Whether something waits to be read right now. This takes a byte of it."""
    return not is_terminal() and is_ready() and bool(sys.stdin.buffer.read(1))


def is_coming() -> bool:
    """Whether input is there, or another command's output is piped in, however slowly."""
    if is_terminal():
        return False
    if is_ready():
        return True
    ours = os.fstat(sys.stdin.fileno())
    # A socket may be the output of this very command too.
    for process in Path("/proc").glob("[0-9]*") if stat.S_ISFIFO(ours.st_mode) else ():
        with suppress(OSError):  # it has ended, or is another user's
            if os.path.samestat((process / "fd/1").stat(), ours):
                click.echo("Waiting for the piped input to end.", err=True)
                return True
    return is_ready(PATIENCE_S)


def read_line() -> str | None:
    """None at the end of the input. It takes no more than the line, so `is_ready` stays true."""
    line = bytearray()
    while not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
        if len(line := line + byte) > MAX_LINE_BYTES:
            raise AnyrtError(f"a line of the input is over {MAX_LINE_BYTES:,} bytes")
    return decode_text(bytes(line), "the input").rstrip("\r\n") if line else None


def read(most_bytes: int) -> str:
    """All of the input; past `most_bytes`, an `AnyrtError`, with the rest left unread."""
    data = sys.stdin.buffer.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise AnyrtError(
            f"the input is over the {most_bytes:,} bytes that fit in the message, so nothing "
            "was sent; send a part of it, with `head` or `grep`"
        )
    return decode_text(data, "the input")


def text_or_stream(most_bytes: int) -> str | AsyncIterator[bytes]:
    """All of the input: as text if it is text that fits, or else as bytes that are still coming."""
    start = sys.stdin.buffer.read(most_bytes + 1)
    with suppress(AnyrtError):
        if len(start) <= most_bytes and "\0" not in (text := decode_text(start, "the input")):
            return text

    async def chunks() -> AsyncIterator[bytes]:
        yield start
        while chunk := await asyncio.to_thread(sys.stdin.buffer.read, 2**20):
            yield chunk

    return chunks()
