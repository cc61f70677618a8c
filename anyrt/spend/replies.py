"""What a model's reply says was used, in any wire format, streamed or whole. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from anyrt.protocol.values import Json, Object, decode
from anyrt.spend.requests import CHARS_PER_TOKEN, MODEL_CHARS
from anyrt.traces.records import UNREADABLE

# The items of a response that the provider charges for, each with the price table's unit.
_SERVER_TOOLS = {
    "web_search_call": "web_searches",
    "x_search_call": "social_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "images",
}
_WRITTEN = (
    *("content", "text", "delta", "arguments", "partial_json", "refusal"),
    *("thinking", "reasoning", "reasoning_content"),
)
_BETWEEN_EVENTS = re.compile(r"\r?\n\r?\n")


@dataclass(kw_only=True, slots=True)
class ModelReply:
    model: str = ""
    service_tier: str = ""
    usage: Object = field(default_factory=dict)  # in the provider's own words
    is_final: bool = False  # `usage` covers all of the output
    is_refusal: bool = False  # it is an error, and the model had not begun
    tool_calls: Counter[str] = field(default_factory=Counter)  # that `usage` leaves out, by unit
    tokens_out: int = 0  # a guess from the text that came


def read_reply(data: bytes) -> ModelReply:
    reply, events = ModelReply(), _events(data.decode(errors="replace"))
    items: dict[str, str] = {}  # the unit of each call of a tool, by its id
    queries: set[str] = set()
    for event in events:
        # Anthropic's stream and OpenAI's Responses wrap the reply; Groq wraps its usage.
        whole = _object(event, "message") or _object(event, "response") or event
        for part in (whole, _object(event, "x_groq"), *_objects(event, "choices")):
            if usage := _object(part, "usage") or _object(part, "usageMetadata"):
                reply.usage |= {name: n for name, n in usage.items() if n is not None}
                reply.is_final = event.get("type") != "message_start"
        reply.model = _text(whole, "model") or _text(whole, "modelVersion") or reply.model
        reply.service_tier = _text(whole, "service_tier") or reply.service_tier
        for place, item in enumerate([*_objects(whole, "output"), _object(event, "item")]):
            if unit := _SERVER_TOOLS.get(_text(item, "type")):
                items[_text(item, "id") or str(place)] = unit
        for candidate in _objects(event, "candidates"):
            asked = _object(candidate, "groundingMetadata").get("webSearchQueries")
            queries.update(map(str, filter(None, asked)) if isinstance(asked, list) else ())
    reply.tool_calls.update([*items.values(), *["web_searches"] * len(queries)])
    if not reply.is_final:
        reply.tokens_out = -(-sum(_written(events)) // CHARS_PER_TOKEN)
        has_failed = any(event.get("error") or event.get("type") == "error" for event in events)
        reply.is_refusal = has_failed and not (reply.usage or reply.tokens_out)
    return reply


def _events(text: str) -> list[Object]:
    """The JSON objects of a reply, less any that cannot be read."""
    text = text.lstrip("\ufeff \t\r\n")
    if text.startswith(("{", "[")):
        values = _decoded(text) or [v for line in text.split("\n") for v in _decoded(line)]
    else:
        values = []
        for event in _BETWEEN_EVENTS.split(text):
            lines = [line[5:] for line in event.split("\n") if line.startswith("data:")]
            values += _decoded("\n".join(lines)) or [v for line in lines for v in _decoded(line)]
    return [value for value in values if isinstance(value, dict)]


def _decoded(text: str) -> list[Json]:
    """Gemini streams as one array, unless it is asked for events."""
    with suppress(*UNREADABLE):
        value = decode(text)
        return value if isinstance(value, list) else [value]
    return []


def _written(events: list[Object]) -> Iterator[int]:
    """The length of each text that the model wrote."""
    left: list[tuple[str, Json]] = [("", events)]
    while left:
        name, value = left.pop()
        if isinstance(value, dict):
            left += value.items()
        elif isinstance(value, list):
            left += ((name, item) for item in value)
        elif isinstance(value, str) and name in _WRITTEN:
            yield len(value.encode())


def _object(value: Object, name: str) -> Object:
    return found if isinstance(found := value.get(name), dict) else {}


def _objects(value: Object, name: str) -> list[Object]:
    found = value.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _text(value: Object, name: str) -> str:
    return found[:MODEL_CHARS] if isinstance(found := value.get(name), str) else ""
