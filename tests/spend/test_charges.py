"""What one call is charged. The test answers each request itself, so nothing is sent."""

import json
import random

import pytest

from anyrt.effects.base import CutShort, EffectError
from anyrt.effects.http.url import parse_url
from anyrt.run_queue.spend import Standing
from anyrt.settings.load import parse_settings
from anyrt.spend.budget import day_at
from anyrt.spend.prices import Prices
from anyrt.spend.replies import read_reply
from anyrt.spend.requests import describe
from anyrt.spend.wording import question
from anyrt.traces import report
from anyrt.traces.records import Tokens

CLAUDE = "https://api.anthropic.com/v1/messages"
CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
ELSEWHERE = "https://models.example/v1/chat/completions"
USED = {"prompt_tokens": 1000, "completion_tokens": 100}
SONNET = {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 1000, "output_tokens": 100}}
SONNET_USD = 0.0045  # $3 and $15 for a million


def sse(*events):
    return "".join(f"event: x\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events)


def charge(url, reply, body=None, *, stated=None, has_key=True, is_private=False):
    body = {"model": "asked", "messages": ["x" * 3995]} | (body or {})
    request = describe(parse_url(url), body, has_key=has_key, is_private=is_private)
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return Prices(stated or {}).charge(request, read_reply(text.encode()))


CACHED = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
SEARCHED = {"output_tokens": 100, "server_tool_use": {"web_search_requests": 2}}
RESPONSE = {
    "model": "gpt-5",
    "usage": {"input_tokens": 1000, "input_tokens_details": {}, "output_tokens": 100},
    "output": [{"type": "web_search_call", "id": "a"}, {"type": "function_call", "id": "b"}],
}
GROUNDED = {
    "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
    "usageMetadata": {
        "promptTokenCount": 1000,
        "candidatesTokenCount": 60,
        "thoughtsTokenCount": 40,
    },
}
PLAIN = Tokens(1000, 100)
# The dollars are worked out from the providers' list prices.
REPORTED = {
    "anthropic": (CLAUDE, SONNET, PLAIN, SONNET_USD),
    "anthropic, streamed, with cache and search": (
        CLAUDE,
        sse(
            {"type": "message_start", "message": SONNET | {"usage": CACHED | {"output_tokens": 1}}},
            {"type": "message_delta", "usage": SEARCHED | {"input_tokens": None}},
        ),
        Tokens(1000, 100, 2000, 400),
        SONNET_USD + 0.0006 + 0.0015 + 0.02,
    ),
    "chat, with cache": (
        CHAT,
        {"model": "gpt-4o", "usage": USED | {"prompt_tokens_details": {"cached_tokens": 400}}},
        Tokens(600, 100, 400),
        0.0015 + 0.0005 + 0.001,
    ),
    "chat, streamed": (
        CHAT,
        sse({"model": "gpt-4o", "usage": None}, {"usage": USED}) + "data: [DONE]\n\n",
        PLAIN,
        0.0035,
    ),
    "thinking that only the total shows": (
        ELSEWHERE,
        {"model": "gpt-4o", "usage": USED | {"total_tokens": 1200}},
        Tokens(1000, 200),
        0.0045,
    ),
    "responses, with search": (RESPONSES, RESPONSE, PLAIN, 0.00225 + 0.01),
    "responses, streamed": (
        RESPONSES,
        sse({"item": RESPONSE["output"][0]}, {"type": "response.completed", "response": RESPONSE}),
        PLAIN,
        0.00225 + 0.01,
    ),
    "gemini, with search": (
        GEMINI,
        GROUNDED | {"modelVersion": "gemini-2.5-flash"},
        PLAIN,
        0.00055 + 0.035,
    ),
    "gemini, streamed": (
        GEMINI,
        [{"usageMetadata": {"promptTokenCount": 9}}, GROUNDED],
        PLAIN,
        0.03555,
    ),
    "embeddings": (
        "https://api.openai.com/v1/embeddings",
        {"model": "text-embedding-3-small", "usage": {"prompt_tokens": 1000, "total_tokens": 1000}},
        Tokens(1000),
        0.00002,
    ),
    "openrouter's own bill": (
        "https://openrouter.ai/api/v1/chat/completions",
        {"model": "new/model", "usage": USED | {"cost": 0.123}},
        PLAIN,
        0.123,
    ),
}


@pytest.mark.parametrize(("url", "reply", "tokens", "usd"), REPORTED.values(), ids=REPORTED)
def test_reported_usage_is_charged_at_its_price(url, reply, tokens, usd):
    found = charge(url, reply)
    assert (found.tokens, found.usd, found.estimated) == (tokens, pytest.approx(usd), False)


def test_usage_that_is_missing_is_estimated():
    delta = {"model": "gpt-4o", "choices": [{"delta": {"content": "x" * 200}}]}
    unasked = charge(CHAT, sse(delta, delta))
    start = {"type": "message_start", "message": SONNET | {"usage": CACHED | {"output_tokens": 1}}}
    cut = charge(CLAUDE, sse(start, {"delta": {"text": "x" * 40}}) + 'data: {"de')
    unreadable = charge(CHAT, '{"choi', {"model": "gpt-4o", "max_tokens": 50})
    assert (unasked.tokens, cut.tokens) == (Tokens(1001, 100), Tokens(1000, 10, 2000, 400))
    assert unreadable.tokens == Tokens(1002, 50)
    assert all(each.estimated and each.usd for each in (unasked, cut, unreadable))


@pytest.mark.parametrize(
    ("model", "where", "usd", "estimated"),
    [
        ("homemade", {}, 0.015, True),
        ("homemade", {"is_private": True}, 0, False),
        ("deepseek-chat", {"is_private": True, "has_key": False}, 0, False),
        ("gpt-4o", {"is_private": True, "has_key": False}, 0.0035, False),  # through a gateway
        ("ours-7b", {}, 0.0012, False),
        ("Ours-7B", {"is_private": True}, 0.0012, False),
        ("ours-free", {}, 0, False),
    ],
)
def test_whose_price_applies(tmp_path, model, where, usd, estimated):
    toml = '[prices]\n"ours-*" = {input = 1, output = 2}\nours-free = {input = 0, output = 0}'
    stated = parse_settings(toml, tmp_path / "anybao.toml").prices
    found = charge(ELSEWHERE, {"model": model, "usage": USED}, stated=stated, **where)
    assert (found.usd, found.estimated, found.tokens) == (pytest.approx(usd), estimated, PLAIN)


@pytest.mark.parametrize(
    ("toml", "problem"),
    [
        ("prices.m = {input = 1}", "prices.m: .*output"),
        ("prices.m = {input = -1, output = 1}", "prices.m.input"),
        ("prices.m = {input = 1, outptu = 1}", "did you mean prices.m.output"),
        ("limits.maxCostPerDay = 0", "limits.maxCostPerDay"),
        ("limits.maxCostPerDay = nan", "limits.maxCostPerDay"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, toml, problem):
    with pytest.raises(ValueError, match=problem):
        parse_settings(toml, tmp_path / "anybao.toml")


def test_no_request_or_reply_makes_the_charge_fail_or_negative():
    draw = random.Random(15)
    odd = [None, -5, 0, 7, 2.5, 10**30, 1e308, True, "x", [], [1], {}, {"cached_tokens": 10**6}]

    def spoiled(value):
        if draw.random() < 0.1:
            return draw.choice(odd)
        if isinstance(value, dict):
            return {key: spoiled(each) for key, each in value.items()}
        return list(map(spoiled, value)) if isinstance(value, list) else value

    replies = [reply for _, reply, _, _ in REPORTED.values() if not isinstance(reply, str)]
    replies.append(SONNET | {"usage": CACHED | SEARCHED})
    body = {"model": "gpt-4o", "max_tokens": 9, "n": 2, "tools": [{"type": "web_search"}]}
    for _ in range(500):
        url, asked = draw.choice([CLAUDE, CHAT, GEMINI]), {k: spoiled(v) for k, v in body.items()}
        assert 0 <= charge(url, json.dumps(spoiled(draw.choice(replies))), asked).usd < 10**7


@pytest.mark.parametrize(
    ("zone", "now", "date", "hours_left"),
    [
        ("UTC", 1774740600, "2026-03-28", 0.5),
        ("Europe/Berlin", 1774740600, "2026-03-29", 22.5),  # its clocks go forward that night
    ],
)
def test_a_day_ends_at_the_user_s_midnight(zone, now, date, hours_left):
    assert day_at(now, zone, "space")[:2] == (date, now + hours_left * 3600)


POSTS = """
def main(args):
    for payload in args:
        try:
            effect("http.post", payload)
        except EffectError:
            pass
    return effect("cost.state")["costUsd"]
"""
ASK = {"url": CLAUDE, "json": {"model": "claude-sonnet-4-5", "max_tokens": 100}}


def answering(reply, status=200):
    return {"http.post": {"status": status, "headers": {}, "body": json.dumps(reply)}}


@pytest.mark.parametrize(
    ("payload", "is_charged"),
    [
        (ASK, True),
        ({"url": CLAUDE, "body": json.dumps(ASK["json"])}, True),
        (ASK | {"url": "https://models.example/v1/%4Dessages/"}, True),
        ({"url": CLAUDE, "body": "unreadable"}, True),  # a tier names this server
        (ASK | {"url": "https://models.example/run", "credential": {"ref": "llm.key.x"}}, True),
        (ASK | {"url": f"{CLAUDE}/count_tokens", "credential": {"ref": "llm.key.x"}}, False),
        (ASK | {"url": "https://cars.example/new", "credential": {"ref": "local.key.x"}}, False),
        ({"url": "https://sms.example/v1/messages", "json": {"text": "hello"}}, False),
    ],
)
def test_which_requests_are_model_calls(anyrt, payload, is_charged):
    cost = anyrt.run(source=POSTS, args=[payload], effects=answering(SONNET)).value
    assert cost == (SONNET_USD if is_charged else None)


def failing(error):
    def post(payload):
        raise error

    return {"http.post": post}


def test_a_refusal_is_free_and_a_call_that_was_cut_off_is_not(anyrt):
    def summary(effects):
        return anyrt.run(source=POSTS, args=[ASK], effects=effects).result.summary

    overloaded = {"type": "error", "error": {"type": "overloaded_error"}}
    for free in answering(SONNET, 429), answering(overloaded), failing(EffectError("URLError", "")):
        assert summary(free)["costUsd"] is None
    cut = summary(failing(CutShort("URLError", "")))
    assert cut["costUsd"] == cut["estimatedUsd"] == pytest.approx(6 * 3e-6 + 100 * 15e-6)


def test_spans_neither_add_to_the_cost_nor_hide_it(anyrt):
    source = """
@span("llm.chat")
def chat(payloads):
    effect("batch", {"name": "http.post", "payloads": payloads})
    return {"usage": {"in": 5}, "model": "gpt-4o", "local": True}
def main(args):
    chat([args, args]), chat([]), effect("http.post", args)
"""
    ran = anyrt.run(source=source, args=ASK, effects=answering(SONNET))
    summary, spans = ran.result.summary, [r for r in ran.records if r.get("phase") == "end"]
    assert (summary["costUsd"], summary["tokens"]["in"]) == (pytest.approx(3 * SONNET_USD), 3000)
    assert [span["meta"].get("costUsd") for span in spans] == [2 * SONNET_USD, None]
    assert sum(turn["costUsd"] or 0 for turn in report.usage(ran.trace)["turns"]) == pytest.approx(
        3 * SONNET_USD
    )
    assert anyrt.replay(ran.trace.path).result.summary["costUsd"] is None


def test_direct_posts_end_at_the_run_s_limit_and_replay_so(anyrt):
    limits = {"maxCostPerRun": 0.01}
    ran = anyrt.run(source=POSTS, args=[ASK] * 20, effects=answering(SONNET), limits=limits)
    assert ran.error["type"] == "CostLimit"
    assert ran.result.summary["costUsd"] == pytest.approx(3 * SONNET_USD)
    assert anyrt.replay(ran.trace.path).error == ran.error


@pytest.mark.parametrize(
    ("per_day", "today", "offered"), [(20, 20, 40), (20, 50, 70), (20, 1, 2), (float("inf"), 5, 10)]
)
def test_the_raise_that_is_offered_fits_today_s_limit(per_day, today, offered):
    asking = question(day_at(0, "UTC", "space"), Standing(today, 0, 0, today), per_day)
    assert asking.choices[0] == f"raise to ${offered}"
