import json
from itertools import takewhile

import pytest

from anyrt.runs.reply_text import ReplyText
from tests.support.daemon import ok
from tests.support.events import run_events
from tests.support.provider import cell, cut, half_written, say

STORY = "Once upon a time 🐝 " + "there was a bee. " * 30 + "The end."
LABELLED = """
@span(label="Weighing {what}")
def weigh(what):
    return 1

weigh("honey")
"""


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


def to_the_end(events):
    return list(takewhile(lambda event: event[0] != "ended", events))


def replies_in(events):
    replies = {}
    for data in (data for kind, data in events if kind == "text"):
        so_far = replies.get(data["reply"], "")
        assert data["offset"] == len(so_far)
        replies[data["reply"]] = so_far + data["text"]
    return list(replies.values())


@pytest.mark.parametrize("wire", ["anthropic", "openai-compat", "openai-responses"])
def test_words_are_published_before_the_reply_has_ended(daemon, provider, wire):
    daemon.put("agent_config", "llm.tier.codegen", {"value": provider.tier(provider=wire)})
    provider.script(answer := half_written(say(STORY)))
    with run_events(daemon) as events:
        daemon.say("A story")
        first = next(event for event in events if event[0] == "text")
        assert first[1]["run"]["chat"] == {"space": daemon.space, "object": daemon.chat}
        answer.release()
        assert replies_in([first, *to_the_end(events)]) == [STORY]
    assert daemon.cli("replay", first[1]["run"]["id"]).returncode == 0


def test_a_retry_is_another_reply_and_a_cell_tells_its_steps(daemon, provider):
    provider.script(cut(say(STORY)), cell(LABELLED, text="Wait."), say("One kilo."))
    with run_events(daemon) as events:
        daemon.say("Weigh it")
        told = to_the_end(events)
    broken, *whole = replies_in(told)
    assert STORY.startswith(broken) and whole == ["Wait.", "One kilo."]
    kinds = [kind for kind, _ in told if kind not in ("text", "steps")]
    assert kinds == ["started", "turn", "cell", "cell_end", "turn"]
    last = [step for kind, data in told if kind == "steps" for step in data["steps"]][-1]
    assert (last["label"], last["refs"], last["ok"]) == ("Weighing {what}", {"what": "honey"}, True)


def test_a_model_that_a_cell_asks_is_not_heard_in_the_chat(daemon, provider):
    asks = '[{"role": "user", "parts": [{"type": "text", "text": "?"}]}]'
    provider.script(cell(f'use("agent:llm@v1").chat({asks})'), say("An aside."), say("Done."))
    with run_events(daemon) as events:
        daemon.say("Ask another")
        assert replies_in(to_the_end(events)) == ["Done."]


def test_any_other_run_is_told_of_to_a_listener(daemon):
    with run_events(daemon) as events:
        run_id = ok(daemon.control.post("/run", json={"source": "main = len"}))["traceRef"]
        told = (event for event in events if event[1]["run"]["id"] == run_id)
        assert [next(told)[0], next(told)[1]["status"]] == ["started", "ok"]


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_thinking_and_secrets_are_left_out_however_the_bytes_arrive(size):
    pieces = ["<th", "ink>hm</thi", "nk>\n", "Größe ", "sk-1"]
    lines = [json.dumps({"choices": [{"delta": {"content": piece}}]}) for piece in pieces]
    data = "".join(f"data: {line}\r\n\r\n" for line in [*lines, "[DONE]"]).encode()
    reader = ReplyText(lambda line: line.replace(b"sk-1", b"***"))
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    assert "".join(map(reader.feed, chunks)) == "Größe ***"
