"""Which tier answers, how long a failure is waited out, and what a person is told."""

import json
from email.utils import formatdate

import pytest

from anyrt.agent_space.manifest import shipped_manifest
from anyrt.testing import EffectError, anyrt, anyrt_sandbox  # noqa: F401 - fixtures
from tests.agent.test_llm import RESPONSES, TOOLS, follow_up, user
from tests.support.provider import Answer, cell, garbage, hang, raw, say, status
from tests.support.provider_wire import anthropic_body, responses_body, sse

ASK = """
def main(args):
    llm = use("agent:llm@v1")
    try:
        return [llm.chat(**args["request"]) for _ in range(args["times"])][-1]
    except llm.LlmError as error:
        return {"kind": error.kind, "advice": llm.explain(error), "text": str(error)}
"""
DEFAULTS = shipped_manifest().config


@pytest.fixture
def ask(daemon, provider):
    def call(tier, messages=None, times=1, **options):
        request = {"messages": messages or [user("hi")], "tier": tier, **options}
        return daemon.value(ASK, args={"request": request, "times": times})

    return call


@pytest.fixture
def spare(daemon, provider):
    def configure(wire="openai-compat", **fields):
        daemon.put(
            "agent_config", "llm.tier.spare", {"value": provider.tier("spare", wire, **fields)}
        )
        return "spare"

    return configure


def asked(provider):
    return [request.tier for request in provider.requests]


EPOCH = 1_800_000_000


@pytest.fixture
def waits(anyrt):  # noqa: F811
    """The waits of a call whose every attempt gets this reply, under a clock that stands still."""

    def run(code, headers=None, body="{}", origin="chat", **fields):
        def post(payload):
            if not code:
                raise EffectError("URLError", "connection refused")
            return {"status": code, "headers": headers or {}, "body": body}

        row = {"provider": "openai-compat", "model": "m", "base_url": "https://models.test/v1"}
        ran = anyrt.run(
            source=ASK,
            args={"request": {"messages": [user("hi")]}, "times": 1},
            effects={"http.post": post, "sleep": {}, "time.now": {"epoch": EPOCH, "offset_s": 0}},
            config={"llm.tier.codegen": row | fields},
            runtime={"run.origin": origin},
            store=False,
        )
        assert "advice" in ran.value
        return [payload["seconds"] for payload in ran.calls("sleep")]

    return run


def test_waits_grow_and_last_longer_when_nobody_is_waiting(waits):
    attended, unattended = waits(503), waits(429, origin="trigger")
    assert attended == sorted(attended)
    assert 20 < sum(attended) <= 31 < 300 < sum(unattended) < 600
    assert [len(waits(0)), len(waits(0, origin="trigger"))] == [2, len(unattended)]
    assert len(waits(200, origin="trigger")) == 2  # each broken reply may be billed


def test_the_server_says_whether_and_when_to_try_again(waits):
    def first(code, headers=None, **options):
        return waits(code, headers, backoff=[7], **options)

    assert first(429, {"retry-after-ms": "1500", "retry-after": "2"}) == [1.5]
    assert first(503, {"retry-after": formatdate(EPOCH + 90, usegmt=True)}) == [90]
    assert first(429, body='[{"error": {"details": [{"retryDelay": "34s"}]}}]') == [34]
    for nonsense in ("soon", "-1", "nan", formatdate(EPOCH - 90, usegmt=True)):
        assert first(429, {"retry-after": nonsense}) == [7]
    assert first(408) == first(409) == first(400, {"x-should-retry": "true"}) == [7]
    assert first(500, {"x-should-retry": "false"}) == first(429, {"retry-after": "300"}) == []
    assert waits(429, {"retry-after": "400"}, origin="trigger") == [400, 400]


def test_minutes_of_silence_are_allowed_for(anyrt):  # noqa: F811
    reply = {"status": 200, "body": json.dumps(anthropic_body(say("ok"), "m", []))}
    args = {"request": {"messages": [user("hi")]}, "times": 1}
    ran = anyrt.run(source=ASK, args=args, effects={"http.post": reply}, store=False)
    assert [sent["timeout"] for sent in ran.calls("http.post")] == [{"idle": 600, "total": 900}]


def test_a_fallback_answers_without_the_first_providers_reasoning(ask, tier, spare, provider):
    name = tier(RESPONSES, fallback=spare(RESPONSES, traits={"max_output": 99}))
    provider.script(cell("1", thinking="hm"), *[status(503)] * 3)
    messages = follow_up(ask(name, tools=TOOLS))
    assert ask(name, messages, times=2, tools=TOOLS, max_tokens=5000)["stop"] == "done"
    assert asked(provider) == ["codegen"] * 4 + ["spare"] * 2  # the second call goes there first
    assert ["sealed" in json.dumps(r.body) for r in provider.requests[3:5]] == [True, False]
    assert provider.requests[-1].body["max_output_tokens"] == 99


def test_tiers_that_fall_back_on_each_other_are_each_tried_once(ask, tier, spare, provider):
    provider.default = status(503)
    failure = ask(tier(fallback=spare(fallback="trial", backoff=[]), backoff=[]))
    assert asked(provider) == ["codegen", "spare"]
    assert "in a few minutes. The fallback, spare, failed too" in failure["advice"]


def test_a_fallback_that_is_not_set_is_named(ask, tier, provider):
    provider.default = status(503)
    failure = ask(tier(fallback="sparr", backoff=[]))
    assert (failure["kind"], asked(provider)) == ("server", ["codegen"])
    assert "llm.tier.sparr" in failure["advice"]


@pytest.mark.parametrize(
    ("answer", "kind", "step"),
    [
        (status(401), "key", "`api_key_ref` of llm.tier.trial"),
        (status(402, "Top up."), "credit", "`Top up.`"),
        (status(404, "model: m"), "model", "no model named claude-sonnet-5"),
        (status(404, "Not Found"), "address", "`base_url` of llm.tier.trial"),
        (status(400, "prompt is too long"), "overflow", "Ask for less"),
        (raw({"error": "Unexpected endpoint or method."}), "address", "may be wrong"),
    ],
)
def test_what_a_person_must_mend_is_said_and_not_hidden(
    ask, tier, spare, provider, answer, kind, step
):
    provider.script(answer)
    failure = ask(tier(fallback=spare()))
    assert (failure["kind"], asked(provider)) == (kind, ["codegen"])
    assert step in failure["advice"]


def test_a_web_page_is_shown_for_what_it_is(ask, tier, provider):
    provider.default = garbage()
    text = ask(tier())["text"]
    assert "answered 200 with an HTML page, so base_url may be wrong: <html>not a reply" in text


def test_a_model_that_takes_too_long_is_not_asked_again(ask, tier, spare, provider):
    provider.script(hang())
    assert ask(tier(timeout=0.3, fallback=spare()))["backend"] == "generic"
    assert asked(provider).count("codegen") <= 1


def test_a_failed_response_is_asked_for_again(ask, tier, provider):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Sorry."}}
    event = {"type": "response.failed", "response": responses_body(say("Half"), "m", []) | failed}
    provider.script(raw(sse([event]), "text/event-stream"))
    assert ask(tier(RESPONSES))["parts"] == [{"type": "text", "text": "ok"}]


def test_responses_gets_the_options_of_chat_in_its_own_form(ask, tier, provider):
    provider.script(say("Called completed, but", tokens_out=16))
    reply = ask(tier(RESPONSES, options={"reasoning_effort": "low"}), max_tokens=1)
    assert reply["stop"] == "length"
    body = provider.requests[0].body
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "low"}, 16)
    assert "reasoning_effort" not in body


def test_state_that_the_server_has_disowned_is_dropped(ask, tier, provider):
    provider.script(
        cell("1", thinking="hm"), status(400, "Invalid `signature` in `thinking` block")
    )
    assert ask("trial", follow_up(ask(tier(), tools=TOOLS)), tools=TOOLS)["stop"] == "done"
    assert "signed" not in json.dumps(provider.requests[2].body)


def test_a_gateway_that_refuses_its_models_reasoning_field_gets_none(ask, tier, provider):
    provider.script(status(400, "Extra inputs are not permitted, field: reasoning_content"))
    talk = [user("hi"), {**user("Hello."), "role": "assistant"}, user("And?")]
    assert ask(tier("openai-compat", model="deepseek-flash"), talk)["stop"] == "done"
    assert ["reasoning_content" in json.dumps(r.body) for r in provider.requests] == [True, False]


def test_calls_get_ids_that_every_provider_takes(ask, tier, provider):
    provider.script(Answer(calls=cell("1", "2", "3").calls, ids=("", "same", "same")))
    ids = [part["id"] for part in ask(tier("openai-compat"), tools=TOOLS)["parts"]]
    assert ids == ["call00000", "same", "call00001"]


def test_a_servers_markup_in_a_calls_name_is_dropped(ask, tier, provider):
    name = TOOLS[0]["name"]
    provider.script(Answer(calls=((f"functions.{name}<|channel|>commentary", {}),)))
    assert ask(tier("openai-compat"), tools=TOOLS)["parts"][0]["name"] == name


def test_a_call_left_in_the_thinking_counts_only_if_nothing_else_is_said(ask, tier, provider):
    thinking = f'<tool_call>{{"name": "{TOOLS[0]["name"]}", "arguments": {{}}}}</tool_call>'
    provider.script(Answer(thinking=thinking), Answer(text="No need.", thinking=thinking))
    name = tier("openai-compat")
    assert [ask(name, tools=TOOLS)["stop"] for _ in range(2)] == ["tool", "done"]


def test_a_call_left_in_the_text_is_run_and_never_posted(room, tier, provider):
    text = '<tool_call>{"name": "run_cell", "arguments": {"code": "6 * 7"}}</tool_call>'
    provider.script(say(text), say("42"))
    assert room.ask("go", tier=tier("openai-compat"))["replies"] == ["42"]
    assert "42" in provider.requests[1].results[-1]


def test_a_tier_adds_headers_but_holds_no_key(daemon, ask, tier, provider):
    ask(tier(headers={"Anthropic-Workspace-Id": "wrkspc_1"}))
    assert provider.requests[0].headers["anthropic-workspace-id"] == "wrkspc_1"
    row = provider.tier(headers={"x-gateway": "Bearer sk-0123456789abcdef"})
    done = daemon.cli("config", "set", "llm.tier.trial", json.dumps(row))
    assert "config holds no keys" in done.stderr
    assert "sk-0123" not in done.stderr


def test_one_model_is_enough(start_daemon, provider):
    daemon = start_daemon(f'[http]\nallow = ["{provider.host}"]\n')
    source = 'def main(args): return [use("agent:llm@v1").profile(t)["model"] for t in args]'
    cheap, usual = (DEFAULTS[f"llm.tier.{name}"]["model"] for name in ("classify", "codegen"))

    def models(**rows):
        for name, row in rows.items():
            daemon.put("agent_config", f"llm.tier.{name}", {"value": row})
        return daemon.value(source, args=["classify", "vision", "mine"])

    assert models() == [cheap, usual, usual]
    assert models(codegen=DEFAULTS["llm.tier.codegen"] | {"model": "big"}) == [cheap, usual, "big"]
    assert models(codegen=provider.tier(model="ours")) == ["ours"] * 3
    request = {"messages": [user("hi")], "tier": "classify"}
    assert daemon.value(ASK, args={"request": request, "times": 1})["model"] == "ours"
    assert models(vision=provider.tier(model="eyes")) == ["ours", "eyes", "ours"]
    daemon.cli("config", "set", "llm.tier.classify", json.dumps(DEFAULTS["llm.tier.classify"]))
    assert models() == [cheap, "eyes", "ours"]


def test_a_run_knows_its_origin(daemon):
    source = 'def main(args): return effect("runtime.get", {"key": "run.origin"})'
    assert daemon.value(source) == {"value": "api"}
