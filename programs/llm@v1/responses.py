"""Messages to and from OpenAI's Responses API.

Nothing is stored at the provider, so reasoning travels encrypted, and no other item has its id:
the server would look that up, and fail.
"""

import json

from .messages import data_uri
from .tiers import Object

PATH = "/responses"

_LEAST_OUTPUT = 16
# Options of chat completions, and where this API has them.
_MOVED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def request(settings: Object, messages: list[Object], system: str, tools: list[Object]) -> Object:
    body = {
        "model": settings["model"],
        "max_output_tokens": max(settings["max_tokens"], _LEAST_OUTPUT),
        "input": [item for message in messages for item in _items(message)],
        "store": False,
    }
    if not settings.get("no_encrypted_reasoning"):
        body["include"] = ["reasoning.encrypted_content"]
    if system.strip():
        body["instructions"] = system
    if tools:
        body["tools"] = [_function(tool) for tool in tools]
    if settings["stream"]:
        body["stream"] = True
    body.update(settings["options"])
    for option, (group, field) in _MOVED.items():
        if option in body:
            body[group] = {**body.get(group, {}), field: body.pop(option)}
    return body


def _function(tool: Object) -> Object:
    named = {"name": tool["name"], "description": tool.get("description", "")}
    # Strict is the default here, and would make every optional parameter required.
    return {"type": "function", **named, "parameters": tool["input_schema"], "strict": False}


def _items(message: Object) -> list[Object]:
    parts = message["parts"]
    if message["role"] == "assistant":
        items = [item for item in map(_assistant_item, parts) if item]
        while items and items[-1].get("type") == "reasoning":  # refused with nothing after it
            items.pop()
        return items
    items = [
        {"type": "function_call_output", "call_id": part["call_id"], "output": part["content"]}
        for part in parts
        if part["type"] == "tool_result"
    ]
    content = [_content(part) for part in parts if part["type"] in ("text", "file")]
    return [*items, {"role": "user", "content": content}] if content else items


def _assistant_item(part: Object) -> Object | None:
    state: Object = (part.get("provider_state") or {}).get("responses", {})
    if part["type"] == "text":
        return {"role": "assistant", "content": part["text"], **state}
    if part["type"] == "tool_call":
        call = {"name": part["name"], "arguments": json.dumps(part["args"], ensure_ascii=False)}
        return {"type": "function_call", "call_id": part["id"], **call}
    return state


def _content(part: Object) -> Object:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["media_type"] == "application/pdf":
        name = part.get("name") or "file.pdf"
        return {"type": "input_file", "filename": name, "file_data": data_uri(part)}
    return {"type": "input_image", "image_url": data_uri(part), "detail": "auto"}


def reply(events: list[Object], ended: bool) -> Object:
    """A stream's last event holds the whole reply, though some servers leave its items out."""
    wholes = [e.get("response", e) for e in events if e.get("type") in _ENDS or "output" in e]
    if not wholes:
        raise EOFError
    body = wholes[-1]
    if body.get("error"):
        return {"error": {"error": body["error"]}}
    status, reason = body.get("status"), (body.get("incomplete_details") or {}).get("reason")
    if status not in ("completed", "incomplete", None):
        raise ValueError(f"the reply's status is {status}")
    usage = body.get("usage") or {}
    cached = usage.get("input_tokens_details") or {}
    read, written = (int(cached.get(key) or 0) for key in ("cached_tokens", "cache_write_tokens"))
    return {
        "parts": _parts(events, body.get("output") or []),
        "cut": status == "incomplete" and reason != "content_filter",
        "withheld": reason == "content_filter",
        "model": body.get("model"),
        "usage": {
            "in": max(0, int(usage.get("input_tokens") or 0) - read - written),
            "out": int(usage.get("output_tokens") or 0),
            "cacheRead": read,
            "cacheWrite": written,
        },
    }


def _parts(events: list[Object], output: list[Object]) -> list[Object]:
    """A stream tells its items up to three times, and a gateway may leave any of those empty."""
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    parts = max(([part for part in map(_part, items) if part] for items in (done, output)), key=len)
    text = "".join(e["delta"] for e in events if e.get("type") == "response.output_text.delta")
    if text.strip() and not any(part["type"] == "text" for part in parts):
        parts.append({"type": "text", "text": text})
    return parts


def _part(item: Object) -> Object | None:
    if item["type"] == "function_call":
        call = {"name": item["name"], "args": item.get("arguments") or ""}
        return {"type": "tool_call", "id": item.get("call_id"), **call}
    blocks = item.get("content") or []
    if item["type"] == "reasoning":
        summary = item.get("summary") or []
        part = {"type": "thinking", "text": "\n\n".join(b["text"] for b in summary or blocks)}
        kept = ("type", "id", "encrypted_content")
        state = {key: item[key] for key in kept if key in item} | {"summary": summary}
        return _with_state(part, state if item.get("encrypted_content") else {})
    if item["type"] != "message":
        return None
    text = "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
    phase = {"phase": item["phase"]} if item.get("phase") else {}
    return _with_state({"type": "text", "text": text}, phase) if text.strip() else None


def _with_state(part: Object, state: Object) -> Object:
    return {**part, "provider_state": {"responses": state}} if state else part
