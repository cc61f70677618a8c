"""subagent@v1 and webSearch@v1."""

import pytest

from tests.support.provider import cell, garbage, raw, say, status

SEARCH = 'def main(args): return use("agent:webSearch@v1").search(*args)'


def delegating(arguments):
    return f'use("agent:subagent@v1").delegate({arguments})'


def test_a_helper_works_quietly_and_reports(room, provider, daemon):
    room.ask("a private remark")
    provider.reset()
    call = delegating(f'{daemon.space!r}, "Multiply n by 7"')
    provider.script(
        cell(f"n = 6\n{call}, baoSpaceConfig"),
        cell("n * 7, baoSpaceConfig", text="Thinking aloud."),
        say("It is 42."),
        say("The helper says 42."),
    )
    room.ask("ask a helper")
    _, briefed, worked, last = provider.requests
    assert [text.partition("\n")[0] for text in briefed.texts] == ["Multiply n by 7"]
    assert briefed.system.startswith("You are a helper")
    assert "- agent:any@v1: " in briefed.system
    home = {"spaceId": daemon.space, "chatId": daemon.chat}
    assert worked.results == [f"Last value: {(42, home)}"]
    report = {"report": "It is 42.", "stop": "done", "turns": 2, "tokens": 220}
    assert str((report, {"spaceId": room.space, "chatId": room.chat})) in last.results[-1]
    assert room.bubbles() == [("ok", True), ("The helper says 42.", True)]
    assert len(room.turns()) == 2


def test_a_helpers_cells_do_not_replace_its_parents_values(room, provider):
    provider.script(
        cell("'parent'", ids=("same",)),
        cell(delegating('baoSpaceConfig, "work"')),
        cell("'helper'", ids=("same",)),
        say("Done."),
        cell("values.get('same')"),
    )
    room.ask("go")
    assert provider.requests[-1].results[-1] == "Last value: 'parent'"


def test_an_option_of_none_keeps_the_helpers_default(room, provider):
    provider.script(*[cell("1")] * 30)
    assert room.do("return " + delegating('space, "work", {"maxTurns": None}'))["stop"] == "wrapup"


def test_helpers_cannot_nest_without_end(room, provider):
    again = cell(delegating('baoSpaceConfig, "delegate"') + '["report"]')
    provider.default = lambda request: say(request.results[-1]) if request.results else again
    assert "nested too deeply" in room.ask("go")["replies"][0]
    assert len(provider.requests) == 6


def test_a_program_can_delegate_within_a_ceiling(room, provider):
    provider.script(cell("1"), say("Not finished."))
    result = room.do("return " + delegating('space, "work", {"maxTurns": 1}'))
    assert (result["report"], result["stop"]) == ("Not finished.", "wrapup")
    assert "# How you work" in provider.requests[0].system
    assert room.do("return " + delegating('space, " "'))["stop"] == "error"
    assert room.messages() == []


def test_each_query_gets_its_own_slot(daemon, provider):
    chunks = [{"web": {"uri": f"https://{n}.example/", "title": n}} for n in ("a", "b", "a")]
    parts = [{"text": "hm", "thought": True}, {"text": "Quite "}, {"text": "tall."}]
    found = {"content": {"parts": parts}, "groundingMetadata": {"groundingChunks": chunks}}
    answers = {"everest": raw({"candidates": [found]}), "down": status(503), "odd": garbage()}
    provider.default = lambda request: answers[request.body["contents"][0]["parts"][0]["text"]]
    good, down, odd = daemon.value(SEARCH, args=[list(answers)])
    assert good == (
        "[1] everest\nhttps://a.example/\n\nQuite tall.\n\n"
        "Sources:\n- a https://a.example/\n- b https://b.example/"
    )
    assert down.startswith("[ERROR] [2] down: status 503")
    assert odd.startswith("[ERROR] [3] odd: no answer")
    request = provider.requests[0]
    assert request.path == "/search/v1beta/models/search:generateContent"
    assert request.body["tools"] == [{"google_search": {}}]
    assert daemon.value(SEARCH, args=["everest"]) == [good]


@pytest.mark.parametrize("queries", [[" "], [3], ["q"] * 21])
def test_bad_queries_are_refused(daemon, provider, queries):
    assert daemon.run(SEARCH, args=queries)["error"]["type"] == "ValueError"
    assert provider.requests == []


def test_a_missing_search_key_is_told_in_the_slot(daemon, provider):
    key = "search.provider.websearch"
    (row,) = daemon.records("agent_config", filter={"id": key})
    daemon.put("agent_config", key, {"value": row["value"] | {"api_key_ref": "local.key.search"}})
    (slot,) = daemon.value(SEARCH, args=["q"])
    daemon.put("agent_config", key, {"value": row["value"]})
    assert slot.startswith("[ERROR] [1] q: SecretMissing")
    assert provider.requests == []
