"""Messages to and from the OpenAI chat completions API, and servers that copy it."""

import json
from typing import Any

from . import call_pieces
from .messages import data_uri
from .tiers import Object

PATH = "/chat/completions"

# Mistral and many chat templates want an assistant's turn between a tool's and a user's.
_BRIDGE = {"type": "text", "text": "(I have read the results.)"}
_THOUGHT_FIELDS = ("reasoning_content", "reasoning")
_THOUGHT_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
}
_FINAL_CHANNEL = "<|channel|>final<|message|>"  # where the answer of gpt-oss starts
# Words in a finish_reason, which servers do not keep to OpenAI's list.
_FAILED = (
    *("error", "abort", "cancel", "insufficient", "timeout"),
    *("malformed", "unexpected", "missing_thought", "too_many_tool"),
)
_CUT = ("length", "max_tokens", "context_window")
_WITHHELD = ("content_filter", "safety", "recitation", "prohibited", "blocklist", "sensitive")


def request(settings: Object, messages: list[Object], system: str, tools: list[Object]) -> Object:
    turns: list[Object] = [{"role": "system", "content": system}] if system.strip() else []
    ends = []  # the last turn made of each message
    for message in messages:
        if message["role"] == "user":
            turns += _user(message["parts"], settings)
        else:
            turns.append(_assistant(message["parts"], settings))
        ends.append(len(turns) - 1)
    if settings.get("cache_marks") and settings["profile"] == "claude":
        from .anthropic import cache_points

        _mark_cached(turns[0])
        for index in cache_points(messages):
            _mark_cached(turns[ends[index]])

    limit = settings.get("limit_field", "max_tokens")
    body = {"model": settings["model"], limit: settings["max_tokens"], "messages": turns}
    if tools:
        body["tools"] = [{"type": "function", "function": _function(tool)} for tool in tools]
    if settings["stream"]:
        body["stream"] = True
        if not settings.get("no_stream_options"):
            body["stream_options"] = {"include_usage": True}
    return {**body, **settings.get("options", {})}


def _function(tool: Object) -> Object:
    description = tool.get("description", "")
    return {"name": tool["name"], "description": description, "parameters": tool["input_schema"]}


def _mark_cached(turn: Object) -> None:
    if isinstance(turn["content"], str):
        mark = {"type": "ephemeral"}
        turn["content"] = [{"type": "text", "text": turn["content"], "cache_control": mark}]


def _user(parts: list[Object], settings: Object) -> list[Object]:
    turns = [
        {"role": "tool", "tool_call_id": p["call_id"], "content": p["content"] or "(no output)"}
        for p in parts
        if p["type"] == "tool_result"
    ]
    rest = [part for part in parts if part["type"] in ("text", "file")]
    if turns and rest and not settings.get("user_after_tool"):
        turns.append(_assistant([_BRIDGE], settings))
    if any(part["type"] == "file" for part in rest):
        turns.append({"role": "user", "content": [_content(part, settings) for part in rest]})
    elif rest:
        turns.append({"role": "user", "content": "\n\n".join(part["text"] for part in rest)})
    return turns


def _content(part: Object, settings: Object) -> Object:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    if part["media_type"] != "application/pdf":
        return {"type": "image_url", "image_url": {"url": data_uri(part)}}
    if settings.get("document_url"):
        return {"type": "document_url", "document_url": data_uri(part)}
    name = part.get("name") or "file.pdf"
    return {"type": "file", "file": {"filename": name, "file_data": data_uri(part)}}


def _assistant(parts: list[Object], settings: Object) -> Object:
    state: Object = {}
    for part in parts:
        state.update((part.get("provider_state") or {}).get("openai", {}))
    text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
    calls = [_call(part) for part in parts if part["type"] == "tool_call"]
    turn: Object = {"role": "assistant", "content": text}
    if calls:
        if "unsigned_call" in settings:
            calls[0].setdefault("extra_content", settings["unsigned_call"])
        if settings.get("call_index"):
            calls = [{**call, "index": index} for index, call in enumerate(calls)]
        turn.update(content=text or None, tool_calls=calls)
        turn.update({k: state[k] for k in (*_THOUGHT_FIELDS, "reasoning_details") if k in state})
        if "block" in state:
            turn["content"] = [state["block"], *([{"type": "text", "text": text}] if text else [])]
    if settings.get("reasoning_required") and not settings.get("refuses_state"):
        turn["reasoning_content"] = state.get("reasoning_content", "")
    return turn


def _call(part: Object) -> Object:
    function = {"name": part["name"], "arguments": json.dumps(part["args"], ensure_ascii=False)}
    extra = (part.get("provider_state") or {}).get("extra_content")
    signed = {"extra_content": extra} if extra else {}
    return {"id": part["id"], "type": "function", "function": function, **signed}


def reply(events: list[Object], ended: bool) -> Object:
    """A whole reply is read as a stream of one event, whose delta is the message."""
    facts: Object = {}
    usage: Object = {}
    choices: list[Object] = []
    for event in events:
        choices += filter(None, (event.get("choices") or [])[:1])
        # Groq and Kimi have places of their own for these.
        for source in (event.get("x_groq") or {}, *choices[-1:], event):
            keys = ("model", "system_fingerprint", "finish_reason", "error")
            facts.update({key: source[key] for key in keys if source.get(key)})
            usage.update({key: n for key, n in (source.get("usage") or {}).items() if n})
    if "error" in facts:
        return {"error": {"error": facts["error"]}}
    reason = facts.get("finish_reason", "").lower().removeprefix("null")
    if not (choices and (reason or ended)):
        raise EOFError
    if any(word in reason for word in _FAILED):
        raise ValueError(f"the model stopped with {reason}")
    # A stream may repeat its deltas as a message, which counts only if they say nothing.
    parts = _parts([choice.get("delta") or {} for choice in choices]) or _parts(
        [choice.get("message") or {} for choice in choices]
    )
    if reason == "tool_calls" and all(part["type"] == "thinking" for part in parts):
        raise ValueError("the server lost the model's tool call")
    if not (parts or reason):
        raise EOFError
    return {
        "parts": parts,
        "cut": any(word in reason for word in _CUT),
        "withheld": any(word in reason for word in _WITHHELD),
        "model": facts.get("model"),
        "fingerprint": facts.get("system_fingerprint"),
        "usage": _usage(usage),
    }


def _parts(deltas: list[Object]) -> list[Object]:
    return _said(deltas) + call_pieces.joined(deltas)


def _said(deltas: list[Object]) -> list[Object]:
    """The thinking and the text."""
    blocks = [block for delta in deltas for block in _blocks(delta.get("content"))]
    text = _text(blocks) or "".join(delta.get("refusal") or "" for delta in deltas)
    fields = {
        key: "".join(_text(_blocks(delta[key])) for delta in deltas if delta.get(key))
        for key in _THOUGHT_FIELDS
    }
    thought = next(filter(None, fields.values()), "")
    # Each server gets its reasoning back in the form in which it gave it.
    state: Object = dict([(key, value) for key, value in fields.items() if value][:1])
    if details := _details([piece for d in deltas for piece in d.get("reasoning_details") or ()]):
        state = {"reasoning_details": details}
    if chunks := [block for block in blocks if block.get("type") == "thinking"]:  # Mistral's
        thought = "".join(_text(_blocks(chunk.get("thinking"))) for chunk in chunks)
        signature = "".join(chunk.get("signature") or "" for chunk in chunks)
        signed = {"signature": signature} if signature else {}
        state["block"] = {"type": "thinking", "thinking": _blocks(thought), **signed}
    if not thought or text.lstrip().startswith((*_THOUGHT_TAGS, *_THOUGHT_TAGS.values())):
        left_in, text = _split_thought(text)
        thought = thought or left_in
    parts: list[Object] = []
    if thought.strip() or state:
        parts.append({"type": "thinking", "text": thought, "provider_state": {"openai": state}})
    return [*parts, {"type": "text", "text": text}] if text.strip() else parts


def _blocks(content: Any) -> list[Object]:
    pieces = content if isinstance(content, list) else [content] if content else []
    return [
        {"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces
    ]


def _text(blocks: list[Object]) -> str:
    return "".join(
        b.get("text") or "" for b in blocks if b.get("type") not in ("thinking", "reasoning")
    )


def _split_thought(text: str) -> tuple[str, str]:
    """The thinking that a server left in the text, and the answer after it."""
    if text.lstrip().startswith("<|") and _FINAL_CHANNEL in text:
        thought, _, answer = text.partition(_FINAL_CHANNEL)
        return thought, answer.removesuffix("<|return|>")
    for opening, closing in _THOUGHT_TAGS.items():
        thought, closed, answer = text.lstrip().partition(closing)
        # A template may open the tag in the prompt. One in backticks is only being talked about.
        unopened = closed and opening not in thought and not thought.endswith(("`", '"', "'"))
        if thought.startswith(opening) or (unopened and thought.count("```") % 2 == 0):
            return thought.removeprefix(opening), answer.lstrip()
    return "", text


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


def _usage(usage: Object) -> Object:
    details = usage.get("prompt_tokens_details") or {}
    read = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = int(details.get("cache_write_tokens") or 0)
    prompt = int(usage.get("prompt_tokens") or usage.get("input_tokens") or 0)
    out = int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
    return {
        "in": max(0, prompt - read - written),
        # Gemini and xAI bill thinking as output, but count it only in the total.
        "out": max(out, int(usage.get("total_tokens") or 0) - prompt if prompt else 0),
        "cacheRead": read,
        "cacheWrite": written,
    }
