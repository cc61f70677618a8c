"""toolcaller@v1 in the real sandbox: cells, bubbles, ceilings and the turn log."""

import re

import pytest

from tests.support.daemon import daemon_in
from tests.support.provider import Answer, cell, held, say, status
from tests.support.wait import until

CUT_OFF = "\n\n[Cut off here: the reply reached the model's output limit.]"


def digest_of(room, provider, code):
    provider.script(cell(code))
    room.ask("go")
    return provider.requests[-1].results[-1]


@pytest.mark.parametrize("wire", ["anthropic", "openai-compat"])
def test_a_conversation_with_cells(room, provider, tier, wire):
    provider.script(
        cell("x = 20\nprint('x is', x)", "x + 1", text="Working.", thinking="add", cache_read=5),
        cell("(x * 2, baoSpaceConfig, currentUserSpace)"),
        say("It is 40."),
    )
    result = room.ask("Double it", tier=tier(wire), traceRef="run_abc", userName="ada")
    replies = ["Working.", "It is 40."]
    assert result == {"stop": "done", "turns": 3, "tokens": 330, "replies": replies, "injected": 0}
    home = {"spaceId": room.space, "chatId": room.chat}
    assert provider.requests[2].results == [
        "Output:\n#0 x is 20",
        "Last value: 21",
        f"Last value: {(40, home, None)}",
    ]
    assert room.bubbles() == [("Working.", False), ("It is 40.", True)]
    messages = room.messages()
    assert messages[1]["agent"]["debugLink"] == f"any://{room.space}/run_abc#turn_3"
    (turn,) = room.turns()
    assert (turn["userText"], turn["userName"], turn["replies"]) == ("Double it", "ada", replies)
    assert (turn["think"], turn["messageIds"]) == ("add", [message["id"] for message in messages])
    counts = {"stopReason": "done", "inTokens": 300, "outTokens": 30, "cacheRead": 5, "cells": 3}
    assert turn["llm"].items() >= counts.items()


def test_a_digest_holds_large_values_back(room, provider):
    provider.script(
        cell("print('a' * 5000)\nlist(range(3000))", ids=("big",)),
        cell("len(values.get('big', 0)), values.get('big', 'last')[-1]"),
        cell("for n in range(20000): print(n)"),
    )
    room.ask("go")
    stubs, fetched, flood = provider.requests[-1].results
    assert 'values.get("big", 0)' in stubs
    assert 'values.get("big", "last")' in stubs
    assert len(stubs) < 1200
    assert fetched == "Last value: (5000, 2999)"
    assert len(flood) < 33_000
    assert re.search(r"… \d+ more, from values.get", flood)


def test_a_digest_tells_of_effects_and_errors(room, provider):
    code = """
c = use("agent:any@v1")
for n in range(20):
    c.create_object(baoSpaceConfig, {"name": str(n)})
    effect("config.get", {"key": "llm.tier.codegen"})
print("so far")
c.get_markdown(baoSpaceConfig, "absent")
"""
    output, listed, error, hint = digest_of(room, provider, code).split("\n\n")
    assert output == "Output:\n#0 so far"
    assert listed.splitlines()[1] == "any.create_object ×20"
    assert re.search(r"^mutate any.create_object #\d+$", listed, re.MULTILINE)
    assert re.search(r"^failed any.get_markdown #\d+: AnyError$", listed, re.MULTILINE)
    assert len(listed.splitlines()) == 13
    assert error.startswith("Error: AnyError: 404")
    assert "line 7" in error
    assert '"batch"' in hint
    assert room.turns()[0]["effects"] == ["any.create_object ×20"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 1", "(no output)"),
        ("def (", "Error: SyntaxError"),
        ("use = print = 1\nhelp('skills')", "Output:\n#0 # Save"),
        ("raise SystemExit(3)", "Error: SystemExit"),
        ("print('\\ud800\\0')", "Output:\n#0 \ufffd\0"),
    ],
)
def test_no_cell_ends_the_conversation(room, provider, code, expected):
    assert digest_of(room, provider, code).startswith(expected)
    assert room.bubbles() == [("ok", True)]


def test_an_error_is_told_once_and_cannot_push_its_frames_out(room, provider):
    assert digest_of(room, provider, "1 / 0").count("division by zero") == 1
    digest = digest_of(room, provider, "def fail():\n    raise ValueError('x' * 9000)\nfail()")
    assert "line 2, in fail" in digest
    assert len(digest) < 4500


def test_an_empty_reply_still_closes_the_run(room, provider):
    provider.script(say(" \n"))
    room.ask("hello")
    assert room.bubbles() == [("(No reply.)", True)]


@pytest.mark.parametrize("text", ["語" * 30_000, "some words here\n" * 5000 + "end", "\0" * 20_000])
def test_a_long_reply_is_split(room, provider, text):
    provider.script(say(text))
    room.ask("talk")
    texts, done = zip(*room.bubbles(), strict=True)
    assert "".join(texts) == text.replace("\0", "\ufffd")
    assert done == (False,) * (len(texts) - 1) + (True,)
    assert len(texts) in (2, 3)


@pytest.mark.parametrize("arrived", [True, False])
def test_a_bubble_in_doubt_is_posted_once(room, arrived):
    """What a resumed run meets on an `any` server, whose writes are not deduplicated."""
    code = """
    class InDoubt(EffectError):
        type = "in_doubt"

    class Crashing:
        query = staticmethod(c.query)

        def chat_send(self, *message):
            self.chat_send = c.chat_send
            if args["arrived"]:
                c.chat_send(*message)
            raise InDoubt("the daemon stopped during this call")

    options = {**args, "agentName": "bao", "traceRef": "run_1"}
    bubbles = use("agent:toolcaller@v1").Chat(Crashing(), options)
    bubbles.post("Hello.", done=True, turn=1)
    return bubbles.posted
    """
    assert room.do(code, arrived=arrived) == [message["id"] for message in room.messages()]
    assert room.bubbles() == [("Hello.", True)]


def test_links_become_attachments(room, provider):
    many = " ".join(f"[n](any://o/S/{n})" for n in range(40))
    provider.script(
        cell("1", text=many),
        say(
            '[A](any://o/S/A "a") [me](any://m/S/M) [B](<any://f/S/B>) [A](any://o/S/A) any://o/S/C'
        ),
    )
    room.ask("links")
    first, second = (message["attachments"] for message in room.messages())
    assert len(first) == 32
    assert second == {
        "a0": {"type": "link", "link": "any://o/S/A"},
        "a1": {"type": "link", "link": "any://f/S/B"},
    }


def test_the_view_rides_on_the_models_copy_only(room, provider):
    clock = r"\n\n\[now: \w{3} \d{4}-\d\d-\d\d \d\d:\d\d [+-]\d\d:\d\d"
    room.ask("one")
    assert re.fullmatch(rf"one{clock}\]", provider.requests[0].texts[-1])
    room.do("""
        keys = [{"xKey": key, "kind": "string"} for key in ("space_id", "object_id", "view")]
        c.create_type(space, {"xKey": "ui_context", "properties": keys})
        pointer = {"ui_context": {"space_id": "S", "object_id": "O", "view": "V"}}
        c.create_object(space, {"type": "ui_context", "initialProperties": pointer})
    """)
    room.ask("two")
    view = r" \| user's view — space: S, object: O, view: V\]"
    assert re.fullmatch(f"two{clock}{view}", provider.requests[1].texts[-1])
    provider.script(cell("currentUserSpace"))
    room.ask("three", uiContext={"spaceId": "it's"})
    assert provider.requests[2].texts[:4] == ["one", "ok", "two", "ok"]
    assert provider.requests[2].texts[4].endswith("user's view — space: it's]")
    assert provider.requests[3].results[-1] == "Last value: {'spaceId': \"it's\"}"


@pytest.mark.parametrize(
    ("step", "options", "calls", "reason"),
    [
        (cell("1"), {"maxTurns": 2}, 2, "limit on model calls"),
        (cell("1", cache_read=9000), {"maxTokensTotal": 300}, 3, "token limit"),
        (cell("1", tokens_out=30_000), {"maxCostUsd": 0.5}, 1, "cost limit"),
        (cell("1", tokens_out=30_000), {"limits": {"maxCostPerRun": 0.8}}, 1, "cost limit"),
        (cell("1", cache_read=170_000), {}, 1, "window is nearly full"),
        (cell("1", length=True), {}, 1, "output limit"),
        (Answer(calls=(("run_cell", "{"), ("bash", {"code": "ls"}))), {}, 2, "could not be read"),
    ],
)
def test_each_ceiling_ends_in_a_wrap_up(room, provider, step, options, calls, reason):
    provider.default = lambda request: say("Half done.") if "Stop now" in request.text else step
    result = room.ask("go", **options)
    assert (result["stop"], result["turns"]) == ("wrapup", calls + 1)
    assert reason in provider.requests[-1].texts[-1]
    assert provider.requests[-1].body["tools"] == provider.requests[0].body["tools"]
    assert room.bubbles() == [("Half done.", True)]
    assert room.turns()[0]["llm"]["stopReason"] == "wrapup"


def test_a_run_wraps_up_before_its_trace_is_full(room, provider, tier):
    provider.script(*[cell("1", cache_read=5_000_000)] * 4)
    assert room.ask("go", tier=tier(traits={"context_window": 10**7}))["turns"] == 5
    assert "too long to record" in provider.requests[-1].texts[-1]


def test_one_step_past_the_hosts_cost_limit_still_ends_in_a_reply(room, provider):
    provider.script(cell("1", tokens_out=30_000))
    assert room.ask("go", limits={"maxCostPerRun": 0.01})["stop"] == "wrapup"
    assert room.bubbles() == [("I stopped because the cost limit was reached.", True)]
    assert len(provider.requests) == 1


def test_a_model_that_will_not_stop_loses_its_tools(room, provider):
    provider.default = cell("print('ran')")
    room.ask("go", maxTurns=1)
    assert ["tools" in request.body for request in provider.requests] == [True, True, False]
    assert provider.requests[-1].text.count("#0 ran") == 1
    assert room.bubbles() == [("I stopped because the limit on model calls was reached.", True)]


def test_text_cut_by_the_output_limit_is_not_lost(room, provider):
    provider.script(say("The first half", length=True), say("I was cut off."))
    room.ask("go")
    assert room.bubbles() == [(f"The first half{CUT_OFF}", False), ("I was cut off.", True)]


def test_a_wrap_up_that_is_cut_off_says_so_in_the_chat_and_in_history(room, provider):
    provider.script(cell("1"), say("I have done the fir", length=True))
    room.ask("go", maxTurns=1)
    assert room.bubbles() == [(f"I have done the fir{CUT_OFF}", True)]
    assert room.turns()[0]["replies"] == [f"I have done the fir{CUT_OFF}"]


def test_thinking_cut_by_the_output_limit_is_not_sent_back(room, provider):
    provider.script(Answer(thinking="and then", length=True))
    assert room.ask("go")["stop"] == "wrapup"
    assert [message["role"] for message in provider.requests[1].body["messages"]] == ["user"]


def test_repeated_call_ids_are_made_unique(room, provider):
    step = cell("1", "2", ids=("same", "same"))
    provider.script(step, step)
    assert room.ask("go")["stop"] == "done"
    assert len(provider.requests[-1].results) == 4


def test_two_conversations_in_one_run_both_get_their_recall_paired(daemon, room, provider):
    code = """
    c.create_memory({"category": "fact", "context": "Quokkas live on Rottnest"})
    asked = {"space": c.bao_space(), "chatId": args["home"], "userText": "Quokkas?"}
    return [use("agent:toolcaller@v1").main(asked)["injected"] for _ in range(2)]
    """
    assert room.do(code, home=daemon.chat) == [1, 1]
    assert all("Rottnest" in request.results[0] for request in provider.requests)


def test_a_small_window_is_never_exceeded(room, provider, tier):
    name = tier(traits={"context_window": 4096})
    provider.script(say("long " * 6000), *[cell("print('語' * 3999)")] * 6)
    room.ask("first " * 5000, tier=name)
    assert room.ask("second", tier=name)["stop"] == "done"
    for request in provider.requests:
        size = len((request.system + request.text).encode()) / 4
        assert size + request.body["max_tokens"] <= 4096
    assert any(text.startswith("second") for text in provider.requests[-1].texts)


def test_a_window_smaller_than_configured_is_found(room, provider):
    provider.script(say("filler " * 4000))
    room.ask("fill")
    limit = len(provider.requests[0].system) + 5000

    def fussy(request):
        too_long = len(request.system + request.text) > limit
        return status(400, "prompt is too long") if too_long else say("fits")

    provider.default = fussy
    assert room.ask("again")["replies"] == ["fits"]
    assert len(provider.requests) > 2


def test_a_window_that_the_provider_names_is_fitted_at_once(room, provider, tier):
    name = tier("openai-compat")
    provider.script(say("filler " * 4000), say("filler " * 4000))
    room.ask("fill", tier=name)
    room.ask("more", tier=name)
    provider.reset()
    provider.script(status(400, "This model's maximum context length is 4096 tokens."))
    room.ask("again", tier=name)
    refused, fitted = (len(each.system + each.text) / 4 for each in provider.requests)
    assert refused > 12_000
    assert fitted + provider.requests[1].body["max_tokens"] <= 4096


def test_a_window_that_only_the_output_limit_overflowed_is_used_whole(room, provider, tier):
    provider.script(status(400, "This model's maximum context length is 8192 tokens."))
    room.ask("hi", tier=tier("openai-compat"))
    refused, fitted = provider.requests
    assert fitted.system == refused.system
    assert fitted.body["max_tokens"] > 4096


def test_a_failed_model_is_explained_in_the_chat_and_kept_in_history(room, provider):
    provider.script(cell("1", text="Starting."), status(401, "bad key"))
    assert room.run("try this")["error"]["type"] == "LlmError"
    started, explained = room.messages()
    assert (started["text"], explained["agent"]["outcome"]) == ("Starting.", "error")
    assert "`anyrt " in explained["text"]
    assert "LlmError" not in explained["text"]
    room.ask("what happened?")
    asked, answered, _ = provider.requests[-1].texts
    assert asked == "try this"
    assert answered.startswith("Starting.\n\n[The run failed: LlmError")


def test_what_programs_posted_is_logged_once(room, provider):
    post = 'use("agent:remind@v1").main({{"space": {!r}, "chatId": {!r}, "text": {!r}}})'.format
    room.do(post(room.space, room.chat, "early"))
    chatter = [cell("1", text=f"step {n}") for n in range(18)]
    provider.script(cell(post(room.space, room.chat, "meanwhile")), *chatter)
    for text in ("one", "two", "three"):
        room.ask(text)
    assert "early" in provider.requests[0].text
    assert [turn["userText"] or turn["replies"] for turn in room.turns()] == [
        ["[A program posted this:]\n> ⏰ Reminder: early"],
        "one",
        ["[A program posted this:]\n> ⏰ Reminder: meanwhile"],
        "two",
        "three",
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"userText": None},
        {"maxTurns": "3"},
        {"bootTokens": -1},
        {"uiContext": "here"},
        {"overlays": ["mail"]},
        {"agentName": 1},
    ],
)
def test_bad_arguments_are_named(room, options):
    error = room.run("hi", **options)["error"]
    assert error["type"] == "ValueError"
    assert error["message"].startswith(next(iter(options)))


def test_a_message_sent_mid_run_reaches_the_model_and_history(daemon, provider):
    first = held(cell("1"))
    provider.script(first)
    daemon.say("do this")
    provider.wait(1)
    daemon.say("and that", context={"spaceId": "elsewhere"})
    # Nothing shows that the host has queued it, so the model keeps busy until it has.
    provider.reset()
    provider.default = lambda request: (
        say("Both done.") if "and that" in request.text else cell("1")
    )
    first.release()
    (turn,) = until(lambda: daemon.records("agent_turns", filter={"replies": "Both done."}))
    assert turn["userText"] == "do this\n\nand that"
    assert provider.requests[-1].texts[-1].endswith("space: elsewhere]")


def test_the_loop_works_on_a_store_over_http(tmp_path, provider):
    with daemon_in("addr", tmp_path, provider.toml()) as daemon:
        provider.script(cell("6 * 7", text="Working."), say("42"))
        assert daemon.ask("Six sevens?")["text"] == "42"
        until(lambda: daemon.records("agent_turns"))
        daemon.ask("Again?")
    assert provider.requests[1].results == ["Last value: 42"]
    assert provider.requests[2].texts[:2] == ["Six sevens?", "Working.\n\n42"]
    assert provider.requests[2].system == provider.requests[0].system
    assert "# How you work" in provider.requests[0].system


def test_a_soft_break_ends_in_a_wrap_up(daemon, provider):
    busy = cell("import time; time.sleep(0.05)")
    provider.default = lambda request: say("Paused.") if "asked to stop" in request.text else busy
    daemon.say("work for ever")
    provider.wait(1)
    daemon.say(control={"kind": "break"})
    (turn,) = until(lambda: daemon.records("agent_turns", filter={"replies": "Paused."}))
    assert turn["llm"]["stopReason"] == "wrapup"


def test_a_soft_break_reaches_a_helper(daemon, provider):
    provider.script(cell('use("agent:subagent@v1").delegate(baoSpaceConfig, "go on")'))
    busy = cell("import time; time.sleep(0.05)")
    provider.default = lambda request: say("Halted.") if "asked to stop" in request.text else busy
    daemon.say("have a helper work for ever")
    provider.wait(2)
    daemon.say(control={"kind": "break"})
    until(lambda: daemon.records("agent_turns", filter={"replies": "Halted."}))
    told = [each for each in provider.requests if "asked to stop" in each.text]
    assert [each.system.startswith("You are a helper") for each in told] == [True, False]


def test_a_message_is_not_folded_into_the_wrap_up_of_a_ceiling(daemon, provider):
    provider.script(costly := held(cell("import time; time.sleep(0.05)", tokens_out=2_000_000)))
    daemon.say("something costly")
    provider.wait(1)
    daemon.say("and then the plums")
    costly.release()
    until(lambda: daemon.records("agent_turns", filter={"userText": "and then the plums"}))


def test_a_cell_may_print_in_parts_and_end_its_own_span(room, provider):
    provider.script(cell('print(1, 2, sep="-", end="!")\neffect("span.end", {"ok": True})'))
    assert room.ask("go")["stop"] == "done"
    assert "#0 1-2!\n" in provider.requests[-1].results[0]
