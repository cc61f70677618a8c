"""A scripted answer in each provider's wire format, and what the real APIs refuse."""

import json


def pieces(text):
    """Split text the way a stream would."""
    size = max(7, len(text) // 20)
    return [text[at : at + size] for at in range(0, len(text), size)]


def arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


def anthropic_body(answer, model, ids):
    content = []
    if answer.thinking:
        content.append({"type": "thinking", "thinking": answer.thinking, "signature": "signed"})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call_id, (name, args) in zip(ids, answer.calls, strict=True):
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": args})
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "max_tokens" if answer.length else "tool_use" if ids else "end_turn",
        "usage": {
            "input_tokens": answer.tokens_in,
            "output_tokens": answer.tokens_out,
            "cache_read_input_tokens": answer.cache_read,
            "cache_creation_input_tokens": answer.cache_write,
        },
    }


def anthropic_events(body):
    start = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": body | start}
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            blank = {"input": {}}
            texts = [("input_json_delta", "partial_json", arguments(block["input"]))]
        else:
            blank = {key: "" for key in block if key != "type"}
            texts = [(f"{key}_delta", key, block[key]) for key in blank]
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for kind, key, text in texts:
            for piece in pieces(text):
                delta = {"type": kind, key: piece}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": body["usage"]["output_tokens"], "input_tokens": None}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def openai_body(answer, model, ids):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.thinking:
        message["reasoning_content"] = answer.thinking
    if ids:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments(a)}}
            for id_, (name, a) in zip(ids, answer.calls, strict=True)
        ]
    finish = "length" if answer.length else "tool_calls" if ids else "stop"
    prompt = answer.tokens_in + answer.cache_read + answer.cache_write
    cached = {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": answer.tokens_out,
            "total_tokens": prompt + answer.tokens_out,
            "prompt_tokens_details": cached,
        },
    }


def openai_events(body):
    head = {key: body[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    (choice,) = body["choices"]
    yield chunk({"role": "assistant"})
    for key in ("reasoning_content", "content"):
        for piece in pieces(choice["message"].get(key) or ""):
            yield chunk({key: piece})
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        named = {"index": index, "function": {"name": call["function"]["name"]}}
        yield chunk({"tool_calls": [call | named]})
        for piece in pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    yield head | {"choices": [], "usage": body["usage"]}


def sse(events):
    frames = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        frames.append(f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n")
    return "".join(frames)


def blocks(body):
    """Either format's conversation as (role, kind, id, text); kind: text, call, result, other."""
    for message in body.get("messages", []):
        role, content = message["role"], message.get("content") or []
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        for block in content:
            if role == "tool":
                yield "user", "result", message["tool_call_id"], block["text"]
            elif block["type"] == "text":
                yield role, "text", None, block["text"]
            elif block["type"] == "tool_use":
                yield role, "call", block["id"], json.dumps(block["input"])
            elif block["type"] == "tool_result":
                yield role, "result", block["tool_use_id"], block["content"]
            else:
                yield role, "other", None, ""
        for call in message.get("tool_calls", []):
            yield role, "call", call["id"], call["function"]["arguments"]


def fault(body):
    """Why a real provider would refuse this conversation, or None."""
    talk = [block for block in blocks(body) if block[0] != "system"]
    if not talk or talk[0][0] != "user" or talk[-1][0] != "user":
        return "the conversation must start and end with a user message"
    seen, waiting, answering = set(), set(), False
    for role, kind, call_id, text in talk:
        if kind == "text" and not text.strip():
            return "text blocks must not be blank"
        if kind == "result":
            if call_id not in waiting:
                return f"result {call_id} answers no call"
            waiting.remove(call_id)
        elif waiting and (role == "user" or answering):
            return f"calls {sorted(waiting)} have no result"
        elif kind == "call":
            if call_id in seen or not body.get("tools"):
                return f"call {call_id} is repeated, or no tools are offered"
            seen.add(call_id)
            waiting.add(call_id)
        answering = kind == "result"
    return f"calls {sorted(waiting)} have no result" if waiting else None
