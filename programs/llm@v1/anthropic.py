"""Messages to and from the Anthropic Messages API."""

import re

from .tiers import Object

PATH = "/messages"

_CACHED = {"cache_control": {"type": "ephemeral"}}
_CUT = ("max_tokens", "model_context_window_exceeded", "pause_turn")
# delta type: the field that it carries
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def request(settings: Object, messages: list[Object], system: str, tools: list[Object]) -> Object:
    """The request body, with cache marks after the system prompt and at `cache_points`."""
    turns = [_message(message) for message in messages]
    for index in cache_points(messages):
        turns[index]["content"][-1].update(_CACHED)
    body = {"model": settings["model"], "max_tokens": settings["max_tokens"], "messages": turns}
    if system.strip():
        body["system"] = [{"type": "text", "text": system, **_CACHED}]
    if tools:
        keys = ("name", "description", "input_schema")
        body["tools"] = [{key: tool[key] for key in keys if key in tool} for tool in tools]
    if settings["stream"]:
        body["stream"] = True
    return {**body, **settings["options"]}


def cache_points(messages: list[Object]) -> list[int]:
    """The last final answer, if there is one, and the last message.

    Only a marked prefix is cached, and history is all that the next conversation repeats.
    """
    answers = [
        index
        for index, message in enumerate(messages)
        if message["role"] == "assistant"
        and not any(part["type"] == "tool_call" for part in message["parts"])
    ]
    return [*answers[-1:], len(messages) - 1]


def _message(message: Object) -> Object:
    blocks = [block for block in map(_block, message["parts"]) if block]
    while blocks[-1]["type"].endswith("thinking"):  # cut off by the output limit, so unsigned
        blocks.pop()
    blocks.sort(key=lambda block: block["type"] != "tool_result")  # the API wants results first
    return {"role": message["role"], "content": blocks}


def _block(part: Object) -> Object | None:
    kind = part["type"]
    if kind == "text":
        return {"type": "text", "text": part["text"]}
    if kind == "tool_call":
        call = {"id": _id(part["id"]), "name": part["name"], "input": part["args"]}
        return {"type": "tool_use", **call}
    if kind == "tool_result":
        return {
            "type": "tool_result",
            "tool_use_id": _id(part["call_id"]),
            "content": part["content"] or "(no output)",
            "is_error": bool(part.get("is_error")),
        }
    if kind == "thinking":
        state: Object | None = (part.get("provider_state") or {}).get("anthropic")
        return state
    data = part["data"] if isinstance(part["data"], str) else part["data"].ref()
    return {
        "type": "document" if part["media_type"] == "application/pdf" else "image",
        "source": {"type": "base64", "media_type": part["media_type"], "data": data},
    }


def _id(call_id: str) -> str:
    """Ids from other providers may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _whole(events: list[Object]) -> Object:
    """The message that the events add up to."""
    message: Object = {}
    blocks: dict[int, Object] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        kind = event.get("type", "message" if "content" in event else None)
        if kind == "message":
            return event
        if kind == "message_start":
            message = dict(event["message"])
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta" and (field := _DELTAS.get(event["delta"]["type"])):
            pieces.setdefault((event["index"], field), []).append(event["delta"][field])
        elif kind == "message_delta":
            message.update(event["delta"])
            counted = {k: n for k, n in (event.get("usage") or {}).items() if n is not None}
            message["usage"] = {**(message.get("usage") or {}), **counted}
        elif kind == "message_stop":
            break
    else:
        if not message.get("stop_reason"):  # with one, a gateway has only left out the last event
            raise EOFError
    for (index, field), texts in pieces.items():
        block = blocks.setdefault(index, {"type": "text"}) if field == "text" else blocks[index]
        block[field] = (block.get(field) or "") + "".join(texts)
    return {**message, "content": list(blocks.values())}


def reply(events: list[Object], ended: bool) -> Object:
    body = _whole(events)
    reason, usage = body.get("stop_reason"), body.get("usage") or {}
    if reason == "schema_enforcement_failed":
        raise ValueError(reason)
    return {
        "parts": [part for part in map(_part, body["content"]) if part],
        "cut": reason in _CUT,
        "withheld": reason == "refusal",
        "model": body.get("model"),
        "usage": {
            "in": int(usage.get("input_tokens") or 0),
            "out": int(usage.get("output_tokens") or 0),
            "cacheRead": int(usage.get("cache_read_input_tokens") or 0),
            "cacheWrite": int(usage.get("cache_creation_input_tokens") or 0),
        },
    }


def _part(block: Object) -> Object | None:
    kind = block["type"]
    if kind == "text" and (block.get("text") or "").strip():
        return {"type": "text", "text": block["text"]}
    if kind == "tool_use":
        args = block.get("partial_json") or block.get("input") or {}
        return {"type": "tool_call", "id": block.get("id"), "name": block["name"], "args": args}
    if kind in ("thinking", "redacted_thinking"):
        text = block.get("thinking", "")
        return {"type": "thinking", "text": text, "provider_state": {"anthropic": block}}
    return None
