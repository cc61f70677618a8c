"""llm@v1 in the real sandbox, against the scripted provider and the providers' own SDK types."""

import base64
import json
import socket
from collections.abc import Iterator

import pytest
from anthropic.types import Message, MessageCreateParams, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk, CompletionCreateParams
from openai.types.responses import Response, ResponseCreateParams, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support import cells
from tests.support import provider_wire as wire
from tests.support.provider import Answer, cell, cut, garbage, hang, raw, say, status

ANTHROPIC, OPENAI, RESPONSES = WIRES = ("anthropic", "openai-compat", "openai-responses")
every_wire = pytest.mark.parametrize("kind", WIRES)
both_ways = pytest.mark.parametrize("stream", [True, False])

CHAT = """
def main(args):
    llm = use("agent:llm@v1")
    try:
        return llm.chat(**args)
    except (llm.LlmError, llm.ConfigError, llm.UnsupportedMedia, ValueError) as error:
        return {"raised": type(error).__name__, "text": str(error),
                "status": getattr(error, "status", None)}
"""
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}
TOOLS = [{"name": "run_cell", "description": "Run code.", "input_schema": SCHEMA}]
RICH = Answer(
    text="Let me see\u2028— 日本語",
    thinking="two sums",
    calls=(("run_cell", {"code": "1 + 1"}), ("run_cell", {"code": 'print("é\\n")'})),
    tokens_in=11,
    tokens_out=7,
    cache_read=500,
    cache_write=30,
)
PNG = b"\x89PNG\r\n\x1a\n\0\xff"


def user(*parts):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "parts": parts}


def file(media_type, data=PNG):
    return {"type": "file", "media_type": media_type, "data": base64.b64encode(data).decode()}


def follow_up(reply):
    results = [
        {"type": "tool_result", "call_id": part["id"], "content": "2", "is_error": False}
        for part in reply["parts"]
        if part["type"] == "tool_call"
    ]
    return [user("hi"), {"role": "assistant", "parts": reply["parts"]}, user("go on", *results)]


def settled(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: settled(item) for key, item in value.items()}
    return [settled(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.fixture(scope="module")
def sdk_accepts():
    adapters = {
        ANTHROPIC: TypeAdapter(MessageCreateParams),
        OPENAI: TypeAdapter(CompletionCreateParams),
        RESPONSES: TypeAdapter(ResponseCreateParams),
    }
    # Validation drops keys that the SDK does not know, so equality shows that there are none.
    return lambda kind, body: settled(adapters[kind].validate_python(body)) == body


@pytest.fixture
def chat(daemon, provider):
    def call(tier, messages=None, **options):
        args = {"messages": [user("hi")] if messages is None else messages, "tier": tier}
        return daemon.value(CHAT, args=args | options)

    return call


def test_the_scripted_replies_are_of_the_sdks_types():
    body = wire.anthropic_body(RICH, "m", ["a", "b"])
    assert Message.model_validate(body).content[3].input == RICH.calls[1][1]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(list(wire.anthropic_events(body)))
    body = wire.openai_body(RICH, "m", ["a", "b"])
    assert ChatCompletion.model_validate(body).usage.prompt_tokens_details.cached_tokens == 500
    TypeAdapter(list[ChatCompletionChunk]).validate_python(list(wire.openai_events(body)))
    body = wire.responses_body(RICH, "m", ["a", "b"])
    assert Response.model_validate(body).output_text == RICH.text
    TypeAdapter(list[ResponseStreamEvent]).validate_python(wire.responses_events(body))


@every_wire
@both_ways
def test_a_reply_reads_the_same_on_every_wire(chat, tier, provider, kind, stream):
    provider.script(RICH)
    reply = chat(tier(kind, stream=stream), tools=TOOLS)
    thinking, text, *calls = reply["parts"]
    assert (thinking["text"], text["text"]) == (RICH.thinking, RICH.text)
    assert tuple((call["name"], call["args"]) for call in calls) == RICH.calls
    assert reply["usage"] == {"in": 11, "out": 7, "cacheRead": 500, "cacheWrite": 30}
    assert (reply["stop"], reply["model"]) == ("tool", provider.requests[0].body["model"])
    assert provider.requests[0].body.get("stream", False) is stream


@every_wire
@both_ways
def test_requests_are_of_the_sdks_types(chat, tier, provider, sdk_accepts, kind, stream):
    name = tier(kind, stream=stream, backend="anthropic" if kind == ANTHROPIC else "openai")
    provider.script(cell("1", "2", text="On it.", thinking="" if kind == OPENAI else "hm"))
    messages = follow_up(chat(name, tools=TOOLS))
    messages.append(user(file("image/png"), file("application/pdf"), " "))
    assert chat(name, messages, system="Be brief.", tools=TOOLS)["stop"] == "done"
    body = provider.requests[1].body
    assert sdk_accepts(kind, body)
    assert not sdk_accepts(kind, body | {"unheard_of": 1})
    assert ("max_completion_tokens" in body) == (kind == OPENAI)


def test_anthropic_gets_cache_marks_and_its_thinking_back(chat, tier, provider):
    provider.script(RICH)
    chat(tier(), follow_up(chat(tier(), tools=TOOLS)), system="Be brief.", tools=TOOLS)
    request = provider.requests[1]
    thinking = {"type": "thinking", "thinking": "two sums", "signature": "signed"}
    assert request.body["messages"][1]["content"][0] == thinking
    assert "cache_control" in request.body["system"][-1]
    assert "cache_control" in request.body["messages"][-1]["content"][-1]
    assert json.dumps(request.body).count("cache_control") == 2
    assert (request.path, request.headers["anthropic-version"]) == (
        "/codegen/v1/messages",
        "2023-06-01",
    )


def test_a_conversation_can_move_between_providers(chat, tier, provider):
    provider.script(cell("1", thinking="hm", ids=("functions.run_cell:0",)))
    messages = follow_up(chat(tier(OPENAI), tools=TOOLS))
    chat(tier(OPENAI), messages, tools=TOOLS)
    chat(tier(ANTHROPIC), messages, tools=TOOLS)
    assert provider.requests[1].body["messages"][1]["reasoning_content"] == "hm"
    (call,) = provider.requests[2].body["messages"][1]["content"]
    assert call["id"] == "functions_run_cell_0"


def test_signatures_and_reasoning_blocks_survive_a_stream(chat, tier, provider):
    signature = {"google": {"thought_signature": "abc"}}
    function = {"name": "run_cell", "arguments": "{}"}
    deltas = [
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "one "}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "two"}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "s"}]},
        {"tool_calls": [{"id": "a", "function": function, "extra_content": signature}]},
        {"tool_calls": [{"id": "b", "function": function}]},
    ]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events.append({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    provider.script(
        raw(": hello\r\n\r\n" + wire.sse(events).replace("\n", "\r\n"), "text/event-stream")
    )
    reply = chat(tier(OPENAI, backend="gemini"), tools=TOOLS)
    assert reply["stop"] == "tool"
    chat("trial", follow_up(reply), tools=TOOLS)
    sent = provider.requests[1].body["messages"][1]
    assert [call.get("extra_content") for call in sent["tool_calls"]] == [signature, None]
    assert sent["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "one two", "signature": "s"}
    ]


def test_claude_through_openrouter_is_marked_for_caching(chat, tier, provider):
    chat(tier(OPENAI, backend="openrouter", model="anthropic/claude-sonnet-5"), system="Hello.")
    assert all("cache_control" in m["content"][0] for m in provider.requests[0].body["messages"])


def test_think_tags_are_not_part_of_the_answer(chat, tier, provider):
    provider.script(say("<think>carry the one</think>\n\n12"))
    parts = chat(tier(OPENAI))["parts"]
    assert [(p["type"], p["text"]) for p in parts] == [
        ("thinking", "carry the one"),
        ("text", "12"),
    ]


@every_wire
@pytest.mark.parametrize("arguments", ['{"code": "1 +', "[1]", '{"code": NaN}'])
def test_unreadable_arguments_mark_the_call(chat, tier, provider, kind, arguments):
    provider.script(Answer(calls=(("run_cell", arguments),), length=True))
    reply = chat(tier(kind), tools=TOOLS)
    assert (reply["stop"], reply["parts"][0]["args"]) == ("length", {})
    assert "JSON" in reply["parts"][0]["error"]


@pytest.mark.parametrize(
    ("mode", "call"),
    [
        ("fenced", "````run_cell\nprint('''\n```\n''')\n````"),
        ("xml", """<tool_call>{"name": "run_cell", "arguments": {"code": "print('''\\n```\\n''')"}}</tool_call>"""),  # noqa: E501
    ],
)  # fmt: skip
def test_calls_are_taught_read_and_replayed_as_text(chat, tier, provider, mode, call):
    provider.script(say(f"Look:\n```python\nx\n```\n{call}\n<tool_result>made up</tool_result>"))
    reply = chat(tier(OPENAI, traits={"tool_mode": mode}), tools=TOOLS)
    prose, parsed = reply["parts"]
    assert (reply["stop"], prose["text"]) == ("tool", "Look:\n```python\nx\n```")
    assert parsed["args"] == {"code": "print('''\n```\n''')"}
    assert chat("trial", follow_up(reply), tools=TOOLS)["stop"] == "done"
    request = provider.requests[1]
    assert "tools" not in request.body
    assert "run_cell: Run code." in request.system
    assert call in request.text
    assert f'<tool_result id="{parsed["id"]}">\n2\n' in request.text


def test_a_profile_can_move_the_instructions(chat, tier, provider):
    chat(tier(OPENAI, model="gemma-3-4b", options={"temperature": 0}), system="Be brief.")
    body = provider.requests[0].body
    assert body["messages"] == [{"role": "user", "content": "Be brief.\n\nhi"}]
    assert body["temperature"] == 0


@every_wire
@pytest.mark.parametrize(
    "failure",
    [status(429), status(529), garbage(), raw({}), cut(say("x" * 99)), cut(say("x" * 99), "clean")],
    ids=["429", "529", "garbage", "hollow", "dropped", "truncated"],
)
def test_passing_failures_are_retried(chat, tier, provider, kind, failure):
    provider.script(failure, failure, say("at last"), failure, failure, failure)
    assert chat(tier(kind))["parts"] == [{"type": "text", "text": "at last"}]
    assert chat("trial")["raised"] in ("LlmError", "IncompleteReply")
    assert len(provider.requests) == 6


def refused(number, **fields):
    return Answer(status=number, body=json.dumps({"error": {"message": "no", **fields}}))


def forwarded(code):
    """OpenRouter passes a provider's own error on as text."""
    return {"raw": json.dumps({"error": {"message": "no", "code": code}}, indent=2)}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (status(401, "bad key"), "LlmError"),
        (status(400, "bad field"), "LlmError"),
        (refused(429, code="insufficient_quota"), "LlmError"),
        (refused(400, code="context_length_exceeded"), "ContextOverflow"),
        (refused(400, code=400, metadata=forwarded("context_length_exceeded")), "ContextOverflow"),
        (refused(429, code=429, metadata=forwarded("insufficient_quota")), "LlmError"),
        (refused(413, type="request_too_large"), "ContextOverflow"),
        (refused(500, code=500, type="exceed_context_size_error"), "ContextOverflow"),
        (status(400, "prompt is too long: 9 tokens > 8 maximum"), "ContextOverflow"),
    ],
)
def test_lasting_failures_are_not_retried(chat, tier, provider, failure, raised):
    provider.script(failure)
    outcome = chat(tier())
    assert (outcome["raised"], outcome["status"]) == (raised, failure.status)
    assert json.loads(failure.body)["error"]["message"] in outcome["text"]
    assert len(provider.requests) == 1


def test_the_words_of_a_message_do_not_stop_a_retry(chat, tier, provider):
    provider.script(status(429, "not insufficient_quota, and it exceeded the total timeout"))
    assert chat(tier())["stop"] == "done"


def test_an_error_inside_a_stream_is_retried(chat, tier, provider):
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    provider.script(raw(wire.sse([event]), "text/event-stream"))
    assert chat(tier(backoff=[]))["status"] == 529


def test_retry_after_sets_the_wait(daemon, tier, provider):
    provider.script(status(429, headers={"retry-after": "0.01"}))
    source = """
    def main(args):
        opened = effect("span.begin", {"name": "probe", "input": {}})
        use("agent:llm@v1").chat(args["messages"], tier=args["tier"])
        effect("span.end", {"ok": True})
        (chat,) = [row for row in effects.of(span=opened["span"]) if row.get("name")]
        waits = [row for row in effects.of(span=chat["span"]) if row.get("effect") == "sleep"]
        return [effects.get(row["seq"])["input"] for row in waits]
    """
    args = {"messages": [user("hi")], "tier": tier(backoff=[250])}
    assert daemon.value(source, args=args) == [{"seconds": 0.01, "retry": True}]


def test_silence_is_retried_but_the_total_timeout_is_not(chat, tier, provider):
    provider.script(cut(say("x" * 99), "stall"))
    assert chat(tier(timeout={"idle": 0.3}, backoff=[0] * 20))["stop"] == "done"
    provider.reset()
    provider.default = hang()
    assert "total timeout" in chat(tier(timeout={"total": 0.3}))["text"]
    assert len(provider.requests) <= 1


def test_an_address_that_is_not_allowed_is_not_retried(daemon, tier):
    with socket.create_server(("127.0.0.1", 0)) as other:
        name = tier(base_url=f"http://127.0.0.1:{other.getsockname()[1]}", backoff=[250])
        error = daemon.run(CHAT, args={"messages": [user("hi")], "tier": name})["error"]
    assert error["message"].startswith("forbidden")


@every_wire
def test_read_sends_a_blob(daemon, tier, provider, kind):
    source = """
    def main(args):
        picture = blob.from_bytes(bytes.fromhex(args["hex"]), "image/png")
        return use("agent:llm@v1").read(picture, "What is it?", tier=args["tier"])
    """
    provider.script(say("A dot."))
    assert daemon.value(source, args={"hex": PNG.hex(), "tier": tier(kind)}) == "A dot."
    encoded = base64.b64encode(PNG).decode()
    block = provider.requests[0].body["input" if kind == RESPONSES else "messages"][0]["content"][0]
    if kind == ANTHROPIC:
        assert block["source"] == {"type": "base64", "media_type": "image/png", "data": encoded}
    elif kind == RESPONSES:
        assert block["image_url"] == f"data:image/png;base64,{encoded}"
    else:
        assert block["image_url"] == {"url": f"data:image/png;base64,{encoded}"}


def test_read_sends_a_stored_file(daemon, tier, provider):
    body = """
        llm, png = use("agent:llm@v1"), bytes.fromhex(args["hex"])
        row = c.attach_file(space, chat, "dot", png)
        llm.read(row["uri"], "What is it?", tier=args["tier"])
        llm.read(row["fileId"], "What is it?", tier=args["tier"], space=space)
        llm.read({"mime": "image/png", "data": args["base64"]}, "What is it?", tier=args["tier"])
        for encoding in ("utf-16", "cp1252"):
            row = c.attach_file(space, chat, "a.csv", "café;5 €".encode(encoding))
            llm.read(row["uri"], "What is it?", tier=args["tier"])
        other = c.attach_file(space, chat, "a.bin", bytes(9))["uri"]
        return refusal(llm.read, other, "What is it?", tier=args["tier"])[0]
    """
    provider.script(*[say("A dot.")] * 5)
    encoded = base64.b64encode(PNG).decode()
    found = cells.cell(daemon, body, hex=PNG.hex(), base64=encoded, tier=tier(ANTHROPIC))
    assert found == "UnsupportedMedia"
    blocks = [request.body["messages"][0]["content"][0] for request in provider.requests]
    assert [block["source"]["data"] for block in blocks[:3]] == [encoded] * 3
    assert [block["text"] for block in blocks[3:]] == ["café;5 €"] * 2


def test_text_files_go_as_text_and_others_are_refused(chat, tier, provider):
    chat(tier(), [user(file("text/CSV; charset=utf-8", "\ufeffa,é".encode()))])
    assert provider.requests[0].texts == ["a,é"]
    assert chat("trial", [user(file("video/mp4"))])["raised"] == "UnsupportedMedia"


@pytest.mark.parametrize(
    "fields",
    [
        {"provider": "other"},
        {"model": " "},
        {"base_url": "localhost"},
        {"backend": "other"},
        {"profile": "other"},
        {"stream": "no"},
        {"timeout": -1},
        {"backoff": ["1"]},
        {"traits": {"tool_mode": "other"}},
        {"traits": {"context_window": 0}},
        {"fallback": "bad"},
        {"fallback": ["other"]},
        {"headers": {"X-Forwarded-Host": "example.org"}},
        {"headers": {"x-team": {"ref": "llm.key.anthropic"}}},
        {"headers": {"x-team": "a\r\nb: c"}},
    ],
    ids=json.dumps,
)
def test_a_bad_tier_names_its_field(daemon, chat, provider, fields):
    daemon.put("agent_config", "llm.tier.bad", {"value": provider.tier() | fields})
    outcome = chat("bad")
    assert outcome["raised"] == "ConfigError"
    assert outcome["text"].startswith(f"llm.tier.bad: {next(iter(fields))}")


@pytest.mark.parametrize(
    "messages",
    [[], ["hi"], [{"role": "user", "content": "hi"}], [user(" ")], [user({"type": "text"})]],
    ids=json.dumps,
)
def test_bad_messages_are_refused_before_any_request(chat, provider, messages):
    assert chat("codegen", messages)["raised"] == "ValueError"
    assert provider.requests == []


@pytest.mark.parametrize(
    ("url", "model", "expected"),
    [
        ("https://api.openai.com/v1", "gpt-6.2-sol", ["openai", "gpt", 128_000, 16_384]),
        ("https://OpenRouter.ai/api/v1/", "x/Claude-5", ["openrouter", "claude", 200_000, 32_768]),
        ("http://localhost:1/v1", "other", ["generic", "generic", 128_000, 8192]),
    ],
)
def test_a_profile_comes_from_host_and_model(daemon, tier, url, model, expected):
    source = 'def main(args): return use("agent:llm@v1").profile(args["tier"])'
    found = daemon.value(source, args={"tier": tier(OPENAI, base_url=url, model=model)})
    sizes = [found["traits"][key] for key in ("context_window", "max_output")]
    assert [found["backend"], found["profile"], *sizes] == expected


def test_the_key_goes_in_each_wires_header(start_daemon, provider):
    daemon = start_daemon(provider.toml(api_key_ref="llm.key.test"))
    args = {"messages": [user("hi")]}
    assert daemon.run(CHAT, args=args)["error"]["message"].startswith("SecretMissing")
    assert daemon.cli("secret", "set", "llm.key.test", input="sk-test-key").returncode == 0
    daemon.value(CHAT, args=args)
    row = provider.tier("codegen", OPENAI, api_key_ref="llm.key.test")
    daemon.put("agent_config", "llm.tier.codegen", {"value": row})
    daemon.value(CHAT, args=args)
    first, second = (request.headers for request in provider.requests)
    assert (first["x-api-key"], second["authorization"]) == ("sk-test-key", "Bearer sk-test-key")

    deployment = f"http://{provider.host}/codegen/openai/deployments/ours?api-version=2025-04-01"
    daemon.put("agent_config", "llm.tier.codegen", {"value": row | {"base_url": deployment}})
    daemon.value(CHAT, args=args)
    assert provider.requests[2].headers["api-key"] == "sk-test-key"
    assert provider.requests[2].path.endswith("/ours/chat/completions?api-version=2025-04-01")

    daemon.put("agent_config", "llm.tier.codegen", {"value": row | {"provider": RESPONSES}})
    provider.script(status(401))
    assert daemon.value(CHAT, args=args)["status"] == 401
    assert "rejected" in daemon.cli("secret", "list").stdout
