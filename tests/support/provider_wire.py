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
    head = {key: body[key] for key in body.keys() - {"choices", "usage"}}
    head["object"] = "chat.completion.chunk"

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    (choice,) = body["choices"]
    yield chunk({"role": "assistant"})
    for key in ("reasoning_content", "reasoning", "content"):
        for piece in pieces(choice["message"].get(key) or ""):
            yield chunk({key: piece})
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        named = {"index": index, "function": {"name": call["function"]["name"]}}
        yield chunk({"tool_calls": [call | named]})
        for piece in pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    yield head | {"choices": [], "usage": body["usage"]}


def responses_body(answer, model, ids):
    output = []
    if answer.thinking:
        summary = [{"type": "summary_text", "text": answer.thinking}]
        output.append({"type": "reasoning", "summary": summary, "encrypted_content": "sealed"})
    if answer.text:
        text = {"type": "output_text", "text": answer.text, "annotations": []}
        message = {"type": "message", "role": "assistant", "status": "completed"}
        output.append(message | {"content": [text], "phase": "commentary" if ids else None})
    for id_, (name, args) in zip(ids, answer.calls, strict=True):
        call = {"call_id": id_, "name": name, "arguments": arguments(args)}
        output.append({"type": "function_call", **call})
    prompt = answer.tokens_in + answer.cache_read + answer.cache_write
    cached = {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write}
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if answer.length else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if answer.length else None,
        "error": None,
        "output": [item | {"id": f"item_{n}"} for n, item in enumerate(output)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": cached,
            "output_tokens": answer.tokens_out,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + answer.tokens_out,
        },
    }


def responses_events(body):
    begun = body | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(body["output"]):
        unsealed = item | {"encrypted_content": "sea"} if item["type"] == "reasoning" else item
        for stage, shown in (("added", unsealed), ("done", item)):
            kind = f"response.output_item.{stage}"
            events.append({"type": kind, "output_index": index, "item": shown})
            if stage == "added" and item["type"] == "message":
                place = {"item_id": item["id"], "output_index": index, "content_index": 0}
                delta = place | {"type": "response.output_text.delta", "logprobs": []}
                text = "".join(part.get("text", "") for part in item["content"])
                events += [delta | {"delta": piece} for piece in pieces(text)]
    events.append({"type": f"response.{body['status']}", "response": body})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def sse(events):
    frames = []
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        frames.append(f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n")
    return "".join(frames)


def blocks(body):
    """Any format's conversation as (role, kind, id, text); kind: text, call, result, other."""
    for message in body.get("messages") or body.get("input", []):
        if message.get("type") == "function_call":
            yield "assistant", "call", message["call_id"], message["arguments"]
        elif message.get("type") == "function_call_output":
            yield "user", "result", message["call_id"], message["output"]
        if "role" not in message:
            continue
        role, content = message["role"], message.get("content") or []
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        for block in content:
            if role == "tool":
                yield "user", "result", message["tool_call_id"], block["text"]
            elif block["type"] in ("text", "input_text"):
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
