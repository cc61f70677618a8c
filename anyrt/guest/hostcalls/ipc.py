"""Sending and receiving frames on the worker's one socket, which leads to the host."""

import io
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from anyrt.guest.hostcalls.encoding import to_json
from anyrt.guest.language import fuel
from anyrt.protocol import frames
from anyrt.protocol.frames import HEADER, frame
from anyrt.protocol.spinning import Spinner
from anyrt.protocol.values import Json, Object, decode, encode

SOCKET_FD = 0
_MAX_UNANSWERED_BYTES = 4096  # so that `notify` cannot get far ahead of the host
_MAX_UNANSWERED_IN_REPLAY = 2**20
_MAX_UNSENT_BYTES = 8192  # in a replay, calls are sent in bulk


class EffectError(Exception):
    """An effect failed. The text is `<type>: <message>`."""

    __module__ = "builtins"
    type = ""  # what to branch on; empty in one that a program made itself
    message = ""


def effect_error(type_: str, message: str) -> EffectError:
    error = EffectError(f"{type_}: {message}")
    error.type, error.message = type_, message
    return error


_read: Callable[[int], bytes]  # gives fewer bytes than asked only at the end
_write: Callable[[bytes], int]  # may take only some
_await_answer: Callable[[], object]
_unanswered_bytes = 0
call_to_json = to_json  # `runtime.conversion` puts in one that takes dates, sets and the like
_ahead: deque[tuple[str, Json, tuple[str, str] | None]] = deque()  # see `frames.AHEAD`
_unsent = bytearray()
effects_made = 0


def connect() -> None:
    global _read, _write, _await_answer
    socket = io.FileIO(SOCKET_FD, "r+", closefd=False)
    _read, _write = io.BufferedReader(socket).read, socket.write
    _await_answer = Spinner(SOCKET_FD).spin


@contextmanager
def scripted(answers: bytes) -> Iterator[None]:
    """Read `answers` as if the host had sent them, and drop what is written."""
    global _read, _write, _await_answer
    real = _read, _write, _await_answer
    _read, _write, _await_answer = io.BufferedReader(io.BytesIO(answers)).read, len, bool
    yield
    _read, _write, _await_answer = real


def send(kind: int, body: bytes) -> None:
    data = frame(kind, body, fuel.used())
    if _ahead or _unsent:
        _unsent.extend(data)
        if kind == frames.NOTIFY and len(_ahead) > 1 and len(_unsent) < _MAX_UNSENT_BYTES:
            return
        data = bytes(_unsent)
        _unsent.clear()
    while (written := _write(data)) < len(data):
        data = data[written:]


def receive() -> tuple[int, bytes]:
    header = _read(HEADER.size)
    if not header:
        os._exit(0)
    length, kind, _ = HEADER.unpack(header)
    return kind, _read(length)


def answer() -> bytes:
    """The body of the host's answer. Raises EffectError if that is a refusal."""
    kind, body = receive()
    if kind == frames.AHEAD:
        _ahead.clear()
        _ahead.extend(decode(body))
        kind, body = receive()
    if kind == frames.ERROR:
        raise effect_error(*decode(body))
    return body


def ask(kind: int, body: bytes) -> bytes:
    """Send a frame and return the `answer`."""
    global _unanswered_bytes
    _unanswered_bytes = 0
    send(kind, body)
    _await_answer()
    return answer()


def notify(body: bytes) -> None:
    """Have an effect performed whose outcome is of no interest, mostly without waiting for it."""
    global _unanswered_bytes
    _unanswered_bytes += len(body)
    if _unanswered_bytes <= (_MAX_UNANSWERED_IN_REPLAY if _ahead else _MAX_UNANSWERED_BYTES):
        send(frames.NOTIFY, body)
    else:
        with suppress(EffectError):
            ask(frames.EFFECT, body)


def finish(kind: int, body: bytes) -> NoReturn:
    """Send the last frame. No more guest code runs, not even `finally` blocks."""
    try:
        send(kind, body)
        # Exiting is costly, so wait until the host has answered its own caller and hangs up.
        _read(1)
    finally:
        os._exit(0)


def fail(type_: str, message: str) -> NoReturn:
    """End the run with this error, however deep the stack is."""
    sys.setrecursionlimit(sys.getrecursionlimit() + 50)
    finish(frames.FAILURE, encode(frames.Failure(type_, message)))


def effect(name: str, payload: Object | None = None) -> Json:
    """Ask the host to perform an effect, and return its output or raise EffectError."""
    global effects_made
    if payload is None:
        payload = {}
    if not isinstance(name, str) or not isinstance(payload, dict):
        raise TypeError("effect(name, payload) takes a string and a dict")
    body = call_to_json((name, payload))
    effects_made += 1
    if _ahead and _ahead[0][0] == name:
        return _take_ahead(body)
    return decode(ask(frames.EFFECT, body))


def _take_ahead(body: bytes) -> Json:
    """If the call is not the recorded one, the host ends the run before it hears another."""
    send(frames.NOTIFY, body)
    _, output, error = _ahead.popleft()
    if error:
        raise effect_error(*error)
    return output
