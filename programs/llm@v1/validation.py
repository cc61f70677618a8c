"""Check the messages and tools that a caller gives, and put them in one form."""

import base64
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, blob, check_keys

Object = dict[str, Any]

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
_MESSAGE_KEYS = ("role", "parts", "stop", "usage", "model", "backend")


class UnsupportedMedia(Exception):
    """The tier's provider does not take this kind of file."""


def tools(given: list[Object]) -> list[Object]:
    """The tools, each with an `input_schema`."""
    for tool in given:
        check_keys(tool, ("name", "description", "input_schema"), "a tool")
    return [{"input_schema": {"type": "object", "properties": {}}, **tool} for tool in given]


def messages(given: list[Object]) -> list[Object]:
    """Drop blank text and messages that say nothing, and join neighbours of one role."""
    result: list[Object] = []
    for index, message in enumerate(given):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("user", "assistant") or not isinstance(message.get("parts"), list):
            shape = '{role: "user" | "assistant", parts: [...]}'
            raise ValueError(f"message {index} must be {shape}")
        check_keys(message, _MESSAGE_KEYS, f"message {index}")
        parts = [_part(part) for part in message["parts"]]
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


def _part(part: Object) -> Object:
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
        return {"type": "text", "text": raw.decode("utf-8-sig", "replace")}
    if media_type not in _MEDIA:
        raise UnsupportedMedia(f"{media_type}: this tier takes text and {', '.join(_MEDIA)}")
    if isinstance(data, Blob) and data.mime != media_type:
        data = Blob.from_ref({**data.ref(), "mime": media_type})
    return {**part, "media_type": media_type, "data": data}
