"""Messages to and from the OpenAI chat completions API, and servers that copy it."""

import json

from .tiers import Object

HEADERS: dict[str, str] = {}

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
# Gemini refuses a call that lacks its signature; this value marks one that it did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def url(base_url: str) -> str:
    return base_url.removesuffix("/chat/completions") + "/chat/completions"


def request(settings: Object, messages: list[Object], system: str, tools: list[Object]) -> Object:
    backend = settings["backend"]
    turns: list[Object] = [{"role": "system", "content": system}] if system.strip() else []
    ends = []  # the last turn made of each message
    for message in messages:
        if message["role"] == "user":
            turns += _user(message["parts"])
        else:
            turns.append(_assistant(message["parts"], backend))
        ends.append(len(turns) - 1)
    if backend == "openrouter" and settings["profile"] == "claude":
        from .anthropic import cache_points

        _mark_cached(turns[0])
        for index in cache_points(messages):
            _mark_cached(turns[ends[index]])

    limit = "max_completion_tokens" if backend == "openai" else "max_tokens"
    body = {"model": settings["model"], limit: settings["max_tokens"], "messages": turns}
    if tools:
        body["tools"] = [{"type": "function", "function": _function(tool)} for tool in tools]
    if settings["stream"]:
        body.update(stream=True, stream_options={"include_usage": True})
    return body


def _function(tool: Object) -> Object:
    description = tool.get("description", "")
    return {"name": tool["name"], "description": description, "parameters": tool["input_schema"]}


def _mark_cached(turn: Object) -> None:
    if isinstance(turn["content"], str):
        mark = {"type": "ephemeral"}
        turn["content"] = [{"type": "text", "text": turn["content"], "cache_control": mark}]


def _user(parts: list[Object]) -> list[Object]:
    turns = [
        {"role": "tool", "tool_call_id": part["call_id"], "content": part["content"]}
        for part in parts
        if part["type"] == "tool_result"
    ]
    rest = [part for part in parts if part["type"] in ("text", "file")]
    if any(part["type"] == "file" for part in rest):
        turns.append({"role": "user", "content": [_content(part) for part in rest]})
    elif rest:
        turns.append({"role": "user", "content": "\n\n".join(part["text"] for part in rest)})
    return turns


def _content(part: Object) -> Object:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    data, media_type = part["data"], part["media_type"]
    uri = f"data:{media_type};base64,{data}" if isinstance(data, str) else data.ref("data-uri")
    if media_type == "application/pdf":
        name = part.get("name") or "file.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": uri}}
    return {"type": "image_url", "image_url": {"url": uri}}


def _assistant(parts: list[Object], backend: str) -> Object:
    state: Object = {}
    for part in parts:
        state.update((part.get("provider_state") or {}).get("openai", {}))
    extras = state.pop("calls", {})
    text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
    calls = [_call(part, extras) for part in parts if part["type"] == "tool_call"]
    if not calls:
        return {"role": "assistant", "content": text}
    if backend == "gemini":
        calls[0].setdefault("extra_content", _UNSIGNED)
    if backend == "deepseek":
        state.setdefault("reasoning_content", "")  # required beside calls in thinking mode
    return {"role": "assistant", "content": text or None, "tool_calls": calls, **state}


def _call(part: Object, extras: Object) -> Object:
    function = {"name": part["name"], "arguments": json.dumps(part["args"], ensure_ascii=False)}
    extra = {"extra_content": extras[part["id"]]} if part["id"] in extras else {}
    return {"id": part["id"], "type": "function", "function": function, **extra}


def assemble(events: list[Object]) -> Object:
    """Fold a stream into the body of an unstreamed reply. Raises EOFError if it was cut."""
    body: Object = {}
    deltas = []
    finish = None
    for event in events:
        if event.get("error"):
            return event
        body.update({key: event[key] for key in ("model", "usage") if event.get(key)})
        for choice in (event.get("choices") or [])[:1]:
            deltas.append(choice.get("delta") or {})
            finish = choice.get("finish_reason") or finish
    if finish is None:
        raise EOFError
    message: Object = {key: "".join(delta.get(key) or "" for delta in deltas) for key in _TEXTS}
    message["reasoning_details"] = _details(_gathered(deltas, "reasoning_details"))
    message["tool_calls"] = _calls(_gathered(deltas, "tool_calls"))
    return {**body, "choices": [{"message": message, "finish_reason": finish}]}


def _gathered(deltas: list[Object], key: str) -> list[Object]:
    return [piece for delta in deltas for piece in delta.get(key) or ()]


def _calls(pieces: list[Object]) -> list[Object]:
    calls: list[Object] = []
    at: dict[int, Object] = {}
    for piece in pieces:
        index = piece.get("index") or 0
        call = at.get(index)
        # Some servers give every call index 0; a new id then starts the next.
        if call is None or piece.get("id") not in (None, "", call["id"]):
            call = at[index] = {"id": piece.get("id"), "name": "", "texts": []}
            calls.append(call)
        function = piece.get("function") or {}
        call["name"] = call["name"] or function.get("name") or ""
        call["texts"].append(function.get("arguments") or "")
        call["extra_content"] = piece.get("extra_content") or call.get("extra_content")
    return [{**c, "function": {"name": c["name"], "arguments": "".join(c["texts"])}} for c in calls]


def _details(pieces: list[Object]) -> list[Object]:
    """OpenRouter streams each signed reasoning block in pieces, and wants it back whole."""
    details: list[Object] = []
    for piece in pieces:
        last = details[-1] if details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        if key and all(last.get(field) == piece.get(field) for field in ("type", "index")):
            text = (last.get(key) or "") + (piece.get(key) or "")
            last.update({field: value for field, value in piece.items() if value}, **{key: text})
        else:
            details.append(piece)
    return details


def reply(body: Object) -> Object:
    """{parts, cut, withheld, usage, model}; a call's `args` may still be JSON text."""
    choice = body["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    if reason == "error":  # OpenRouter's word for an upstream that failed midway
        raise ValueError(choice.get("error") or reason)
    calls = message.get("tool_calls") or []
    text = message.get("content") or message.get("refusal") or ""
    if isinstance(text, list):
        text = "".join(block.get("text", "") for block in text)
    thought = message.get("reasoning_content") or message.get("reasoning") or ""
    if text.lstrip().startswith("<think>"):
        thought, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        text = text.lstrip()

    state = {k: message[k] for k in ("reasoning_content", "reasoning_details") if message.get(k)}
    if extras := {c["id"]: c["extra_content"] for c in calls if c.get("extra_content")}:
        state["calls"] = extras
    parts: list[Object] = []
    if thought or state:
        parts.append({"type": "thinking", "text": thought, "provider_state": {"openai": state}})
    if text.strip():
        parts.append({"type": "text", "text": text})
    for call in calls:
        name, args = call["function"]["name"], call["function"].get("arguments") or ""
        parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "args": args})
    return {
        "parts": parts,
        "cut": reason == "length",
        "withheld": reason == "content_filter",
        "model": body.get("model"),
        "usage": _usage(body.get("usage") or {}),
    }


def _usage(usage: Object) -> Object:
    details = usage.get("prompt_tokens_details") or {}
    read = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = int(details.get("cache_write_tokens") or 0)
    return {
        "in": max(0, int(usage.get("prompt_tokens") or 0) - read - written),
        "out": int(usage.get("completion_tokens") or 0),
        "cacheRead": read,
        "cacheWrite": written,
    }
