"""The words of a model's reply, read from its stream as that arrives. No I/O."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from anyrt.protocol.values import Json, decode

_MAX_LINE_BYTES = 2**20
_THINKING, _THOUGHT = "<think>", "</think>"  # some servers leave a model's reasoning in its text


def text_in(event: Json) -> str:
    """Of Anthropic's messages, and OpenAI's chat completions and responses."""
    match event:
        case (
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str(text)}}
            | {"type": "response.output_text.delta", "delta": str(text)}
            | {"choices": [{"delta": {"content": str(text)}}, *_]}
        ):
            return text
    return ""


class ReplyText:
    """`mask` takes secrets out of a line."""

    def __init__(self, mask: Callable[[bytes], bytes]) -> None:
        self._mask = mask
        self._line = bytearray()
        self._held: str | None = ""  # until it is clear that the answer has begun

    def feed(self, chunk: bytes) -> str:
        """The words that this chunk completes."""
        whole, newline, rest = chunk.rpartition(b"\n")
        lines = (self._line + whole).split(b"\n") if newline else []
        if newline:
            self._line.clear()
        if len(self._line) < _MAX_LINE_BYTES:
            self._line += rest
        texts = []
        for line in lines:
            if line.startswith(b"data:"):
                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    texts.append(text_in(decode(self._mask(bytes(line[5:])))))
        return self._after_thinking("".join(texts))

    def _after_thinking(self, text: str) -> str:
        if self._held is None:
            return text
        held = (self._held + text).lstrip()
        if held.startswith(_THINKING):
            _, ended, answer = held.partition(_THOUGHT)
            self._held = None if ended else _THINKING + held[len(_THINKING) :][-len(_THOUGHT) :]
            return answer.lstrip()
        self._held = held if _THINKING.startswith(held) else None
        return "" if self._held is not None else held
