"""What the loop must do for a real provider: keep its cache warm, and heed how a reply ended."""

import json
from itertools import pairwise

import pytest

from tests.support import provider_wire as wire
from tests.support.provider import Answer, cell, raw, say

ANTHROPIC, OPENAI = "anthropic", "openai-compat"


def blocks(request, kind):
    return [b for m in request.body["messages"] for b in m["content"] if b["type"] == kind]


def ended(kind, reason, answer):
    """`answer`, with this reason for stopping."""
    ids = ["a"] * len(answer.calls)
    if kind == ANTHROPIC:
        return raw(wire.anthropic_body(answer, "m", ids) | {"stop_reason": reason})
    body = wire.openai_body(answer, "m", ids)
    body["choices"][0]["finish_reason"] = reason
    return raw(body)


@pytest.mark.parametrize(
    "fields",
    [{}, {"wire": OPENAI, "backend": "openrouter", "model": "anthropic/claude-sonnet-5"}],
    ids=["anthropic", "openrouter"],
)
def test_history_is_cached_for_the_next_conversation(room, provider, tier, fields):
    name = tier(**fields)
    provider.script(say("First."), cell("1", text="Working."), say("Second."))
    room.ask("one", tier=name)
    room.ask("two", tier=name)
    for request in provider.requests[1:]:
        marked = [m for m in request.body["messages"] if "cache_control" in json.dumps(m)]
        assert marked[-2]["content"][-1]["text"] == "First."
        assert marked[-1] == request.body["messages"][-1]


def test_thinking_goes_once_what_came_before_it_is_cut(room, provider, tier):
    steps = [cell("print('x' * 3900)", thinking=f"step {n}") for n in range(12)]
    provider.script(*steps)
    room.ask("go", tier=tier(traits={"context_window": 4096}))
    pairs = pairwise(provider.requests)
    cut = next(later for earlier, later in pairs if not later.text.startswith(earlier.text))
    assert blocks(provider.requests[1], "thinking")
    assert blocks(cut, "thinking") == []


def test_thinking_is_not_sent_to_another_model(room, provider, tier):
    def switch(request):
        tier(model="claude-opus-5")
        return cell("1", thinking="old")

    provider.script(switch, cell("1", thinking="new"))
    room.ask("go", tier=tier())
    assert [block["thinking"] for block in blocks(provider.requests[2], "thinking")] == ["new"]


def test_thinking_cut_off_after_some_text_is_not_sent_back(room, provider):
    body = wire.anthropic_body(say("So far", length=True), "m", [])
    body["content"].append({"type": "thinking", "thinking": "and th", "signature": ""})
    provider.script(raw(body))
    assert room.ask("go")["stop"] == "wrapup"
    assert blocks(provider.requests[1], "thinking") == []


@pytest.mark.parametrize(("kind", "reason"), [(ANTHROPIC, "refusal"), (OPENAI, "content_filter")])
@pytest.mark.parametrize("answer", [Answer(), say("Step one"), cell("1", text="Step one")])
def test_a_reply_that_was_stopped_says_so_and_runs_nothing(
    room, provider, tier, kind, reason, answer
):
    provider.script(ended(kind, reason, answer))
    room.ask("go", tier=tier(kind))
    notice = "[The model's provider stopped this answer.]"
    assert room.bubbles() == [(f"{answer.text}\n\n{notice}".lstrip(), True)]
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("kind", "reason"), [(ANTHROPIC, "schema_enforcement_failed"), (OPENAI, "error")]
)
def test_a_reply_that_failed_is_asked_for_again(room, provider, tier, kind, reason):
    provider.script(ended(kind, reason, cell("1", text="Half")))
    assert room.ask("go", tier=tier(kind))["replies"] == ["ok"]
    assert provider.requests[1].body == provider.requests[0].body


def test_a_paused_reply_is_not_taken_as_final(room, provider):
    provider.script(ended(ANTHROPIC, "pause_turn", say("Searching")))
    assert room.ask("go")["stop"] == "wrapup"


@pytest.mark.parametrize(
    ("kind", "error", "code"),
    [
        (ANTHROPIC, {"type": "billing_error"}, 402),
        (ANTHROPIC, {"type": "permission_error"}, 403),
        (OPENAI, {"type": "invalid_request_error", "code": "invalid_prompt"}, 400),
    ],
)
def test_a_lasting_error_inside_a_stream_is_not_retried(room, provider, tier, kind, error, code):
    provider.default = raw(wire.sse([{"type": "error", "error": error}]), "text/event-stream")
    assert f"answered {code}" in room.run("go", tier=tier(kind))["error"]["message"]
    assert len(provider.requests) == 1
