"""The caller's messages and tools: checked once, then fitted to the server that gets them."""

import base64
import json
import re
from typing import TYPE_CHECKING, Any

from .errors import UnsupportedMedia
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, blob, check_keys

_MEDIA = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")
# A part's type: the fields that it needs, and those that it may have.
_PART_FIELDS: dict[Any, tuple[dict[str, type], list[str]]] = {
    "text": ({"text": str}, []),
    "tool_call": ({"id": str, "name": str, "args": dict}, ["error"]),
    "tool_result": ({"call_id": str, "content": str}, ["is_error"]),
    "thinking": ({}, ["text"]),
    "file": ({"media_type": str, "data": object}, ["name"]),
}
# A reply may be sent back whole, with a role added.
_MESSAGE_KEYS = ("role", "parts", "stop", "usage", "model", "backend", "local")

_made_up: list[str] = []  # the ids that this run has given to calls


def checked_tool(tool: Object) -> Object:
    check_keys(tool, ("name", "description", "input_schema"), "a tool")
    return {"input_schema": {"type": "object", "properties": {}}, **tool}


def checked(given: list[Object]) -> list[Object]:
    """Drop blank text and messages that say nothing, and join neighbours of one role."""
    result: list[Object] = []
    for index, message in enumerate(given):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("user", "assistant") or not isinstance(message.get("parts"), list):
            shape = '{role: "user" | "assistant", parts: [...]}'
            raise ValueError(f"message {index} must be {shape}")
        check_keys(message, _MESSAGE_KEYS, f"message {index}")
        parts = [_checked_part(part) for part in message["parts"]]
        parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
        if all(part["type"] == "thinking" for part in parts):
            continue
        if result and result[-1]["role"] == role:
            result[-1]["parts"] += parts
        else:
            result.append({"role": role, "parts": parts})
    if not any(message["role"] == "user" for message in result):
        raise ValueError("messages hold no user message with any content")
    return result


def _checked_part(part: Object) -> Object:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind not in _PART_FIELDS:
        raise ValueError(f"a part's type is one of {', '.join(_PART_FIELDS)}, not {kind!r}")
    required, optional = _PART_FIELDS[kind]
    for field, expected in required.items():
        if field not in part or not isinstance(part[field], expected):
            raise ValueError(f"a {kind} part needs {field} ({expected.__name__})")
    check_keys(part, ("type", *required, *optional, "provider_state"), f"a {kind} part")
    if kind != "file":
        return part
    media_type = part["media_type"].partition(";")[0].strip().lower()
    data = part["data"] if isinstance(part["data"], str) else blob.of(part["data"])
    if media_type.startswith("text/") or media_type.endswith(("json", "/xml")):
        raw = bytes(data) if isinstance(data, Blob) else base64.b64decode(data)
        return {"type": "text", "text": _decoded(raw)}
    if media_type not in _MEDIA:
        raise UnsupportedMedia(f"{media_type}: this tier takes text and {', '.join(_MEDIA)}")
    if isinstance(data, Blob) and data.mime != media_type:
        data = Blob.from_ref({**data.ref(), "mime": media_type})
    return {**part, "media_type": media_type, "data": data}


def _decoded(raw: bytes) -> str:
    from bs4 import UnicodeDammit

    return UnicodeDammit(raw).unicode_markup or ""


def calls_in(messages: list[Object]) -> list[Object]:
    return [p for message in messages for p in message["parts"] if p["type"] == "tool_call"]


def without_foreign_state(messages: list[Object], origins: tuple[str | None, ...]) -> list[Object]:
    """Keep only the `provider_state` from `origins`: it is signed for one model at one server."""

    def kept(part: Object) -> Object:
        state = part.get("provider_state")
        return (
            {**part, "provider_state": {}} if state and state.get("from") not in origins else part
        )

    return [{**message, "parts": list(map(kept, message["parts"]))} for message in messages]


def with_ids_like(messages: list[Object], pattern: str) -> list[Object]:
    """Replace each call id that does not match, by the same one in every request."""

    def fitted(part: Object) -> Object:
        field = {"tool_call": "id", "tool_result": "call_id"}.get(part["type"])
        if field is None or re.fullmatch(pattern, part[field]):
            return part
        return {**part, field: _id_for(part[field])}

    return [{**message, "parts": list(map(fitted, message["parts"]))} for message in messages]


def _id_for(text: str) -> str:
    """Nine letters or digits, which every provider takes."""
    import hashlib

    return "c" + hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:8]


def complete_calls(calls: list[Object], earlier: list[Object]) -> None:
    """Parse the arguments of a reply's calls, and give each an id that no earlier call has."""
    taken = {call["id"] for call in earlier}
    for call in calls:
        while not (call["id"] and isinstance(call["id"], str)) or call["id"] in taken:
            call["id"] = f"call{len(_made_up):05d}"
            _made_up.append(call["id"])
        taken.add(call["id"])
        call.update(_arguments(call["args"]))


def instructed(messages: list[Object], system: str) -> list[Object]:
    """The messages, with the system prompt at the start of the last user message."""
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    parts = [{"type": "text", "text": system}, *messages[last]["parts"]]
    return [*messages[:last], {"role": "user", "parts": parts}, *messages[last + 1 :]]


def _arguments(raw: Any) -> Object:
    """A call's `args`, and its `error` if the model did not write a JSON object."""
    try:
        args = raw
        for _ in range(2):  # some models encode them twice
            args = json.loads(args.strip() or "{}", strict=False) if isinstance(args, str) else args
        json.dumps(args, allow_nan=False)
    except (ValueError, RecursionError) as error:
        return {"args": {}, "error": f"the arguments are not valid JSON: {error}"}
    if not isinstance(args, dict):
        return {"args": {}, "error": "the arguments are not a JSON object"}
    return {"args": args}


def data_uri(file: Object) -> Any:
    """A file part's content as a data: URI, or the ref of a blob that the host makes one of."""
    data = file["data"]
    return (
        f"data:{file['media_type']};base64,{data}"
        if isinstance(data, str)
        else data.ref("data-uri")
    )
