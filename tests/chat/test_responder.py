import math
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from anyrt.chat import waits
from anyrt.chat.rules import MAX_AGENT_TURNS
from anyrt.chat.waits import seconds_left
from anyrt.daemon.serve import open_daemon
from anyrt.run_queue import views
from anyrt.settings.load import load_settings
from tests.support.daemon import Process, ok, overlay_settings, write_settings
from tests.support.provider import cell, hang, held, say, status
from tests.support.triggers import finals, parked, settled, signal
from tests.support.wait import eventually, until

HOUR = cell("import time; time.sleep(3600)", text="Later.")
WAIT = cell("use('agent:runs@v1').wait('go')")


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


def runs(daemon):
    return [run for run in ok(daemon.control.get("/status"))["runs"] if run["origin"] == "chat"]


def last_turn(daemon, text):
    return until(lambda: daemon.records("agent_turns", filter={"userText": {"$regex": text}}))[-1]


def test_it_answers_people_and_other_agents_but_never_itself(each_daemon, provider):
    provider.script(say("Hello, person."), say("Hello, job."))
    each_daemon.say("talking to myself", agent={"name": "bao", "done": True})
    link = {"z": {"type": "link", "link": "any://o/S/O"}}
    answer = each_daemon.ask("hi", attachments=link, context={"spaceId": "SPACE1"})
    assert answer["text"] == "Hello, person."
    assert "hi\n[attachment link: any://o/S/O]" in provider.requests[0].text
    assert "SPACE1" in provider.requests[0].text

    assert (
        each_daemon.ask("done", agent={"name": "trigger:j", "done": True})["text"] == "Hello, job."
    )
    assert "[from trigger:j]\ndone" in provider.requests[1].text
    assert len(provider.requests) == 2
    assert until(lambda: each_daemon.records("agent_runs", filter={"triggerId": "chat-watch"}))


def test_a_message_sent_mid_run_is_injected_and_answered_once(each_daemon, provider):
    def keep_going(request):
        if "and the other" in request.text:
            return say("Both done.")
        provider.script(keep_going)
        return cell("import time; time.sleep(0.05)")

    provider.script(keep_going)
    asked = each_daemon.say("do one thing")
    provider.wait(1)
    assert each_daemon.ask("and the other")["text"] == "Both done."
    assert each_daemon.ask("thanks")["text"] == "ok"
    assert finals(each_daemon, asked) == ["Both done.", "ok"]


def test_a_message_that_came_too_late_for_its_run_gets_the_next(daemon, provider):
    provider.script(first := held(say("First.")), say("Second."))
    asked = daemon.say("one")
    provider.wait(1)
    daemon.say("two")
    first.release()
    assert until(lambda: finals(daemon, asked)[1:]) == ["Second."]


def test_a_hard_break_stops_a_run_inside_its_http_call(each_daemon, provider):
    provider.script(hang())
    asked = each_daemon.say("take for ever")
    provider.wait(1)
    each_daemon.say("a thought that the break discards")
    answer = each_daemon.ask(None, control={"kind": "break", "hard": True})
    assert (answer["text"], answer["agent"]["outcome"]) == ("Stopped.", "interrupted")
    turn = last_turn(each_daemon, "take for ever")
    assert (turn["interrupted"], turn["llm"]["stopReason"]) == (True, "break_hard")
    assert each_daemon.ask("still there?")["text"] == "ok"
    assert finals(each_daemon, asked) == ["Stopped.", "ok"]


def test_a_soft_break_asks_for_a_wrap_up(daemon, provider):
    provider.default = lambda r: say("Wrapped.") if "Stop now" in r.texts[-1] else cell("1")
    daemon.say("work")
    provider.wait(1)
    assert daemon.ask(None, control={"kind": "break"})["text"] == "Wrapped."


def test_a_failed_run_ends_with_its_cause_and_is_in_history(daemon, provider):
    provider.script(cell("1", text="Working."), status(400, "the model says no"))
    answer = daemon.ask("fail please")
    assert answer["text"].startswith("The provider refused the request")
    assert answer["agent"]["outcome"] == "error"
    assert last_turn(daemon, "fail please")["llm"]["stopReason"] == "error"


@pytest.mark.parametrize(
    "message",
    [
        {"attachments": {"a": {"type": "credential_set", "link": "any://o///[?key"}}},
        {"text": "💡" * 8192, "context": {"spaceId": "'''\\"}},
        {"text": " ", "control": {"kind": "other"}},
    ],
    ids=["link", "long", "blank"],
)
def test_an_odd_message_is_answered_like_any_other(daemon, provider, message):
    assert daemon.ask(**{"text": None} | message)["text"] == "ok"


def test_a_message_deleted_during_its_run_is_still_answered_once(daemon, provider):
    provider.script(answer := held(say("Answered.")))
    asked = daemon.say("never mind")
    provider.wait(1)
    ok(daemon.store.delete(f"{daemon.base}/objects/{daemon.chat}/chat/messages/{asked}"))
    answer.release()
    last_turn(daemon, "never mind")
    daemon.ask("next")
    assert finals(daemon)[-2:] == ["Answered.", "ok"]


def test_a_clean_stop_lets_the_answer_out_and_the_standby_goes_on(start_daemon, provider, tmp_path):
    toml = f'store.url = "sqlite:///{tmp_path}/shared.db"\n' + provider.toml()
    leader, standby = start_daemon(toml), start_daemon(toml)
    provider.script(answer := held(say("First.")), say("Second."))
    leader.say("one")
    provider.wait(1)
    leader.process.terminate()
    until(lambda: ok(standby.control.get("/election"))["active"])
    standby.say("two")
    answer.release()
    assert until(lambda: finals(standby)[1:] and finals(standby)) == ["First.", "Second."]
    assert leader.process.wait(60) == 0


def test_agents_cannot_keep_it_talking(daemon, provider):
    daemon.ask("a person starts")
    bot = {"name": "other:bot", "done": True}
    answers = [daemon.ask("ping", agent=bot)["text"] for _ in range(MAX_AGENT_TURNS + 1)]
    assert answers[:-1] == ["ok"] * MAX_AGENT_TURNS
    assert "once a person has written" in answers[-1]
    ignored = daemon.say("ping", agent=bot)
    daemon.ask("a person again")
    assert finals(daemon, ignored) == ["ok"]
    assert daemon.ask("ping", agent=bot)["text"] == "ok"


def test_fuel_and_the_deadline_end_with_a_final_message(start_daemon, provider):
    daemon = start_daemon("limits = {fuelPerRun = 2_000_000_000, timeoutS = 6}\n" + provider.toml())
    provider.script(cell("while True: pass", text="Spinning."), hang())
    assert "(FuelExhausted). Ask for less at a time" in daemon.ask("spin")["text"]
    assert last_turn(daemon, "spin")["replies"][0] == "Spinning."
    assert "Timeout" in daemon.ask("wait")["text"]


def test_a_missing_key_is_asked_for_once_and_then_used(start_daemon, provider):
    daemon = start_daemon(provider.toml(api_key_ref="llm.key.test"))
    request = daemon.ask("hello")
    assert "anyrt secret set llm.key.test" in request["text"]
    link = request["attachments"]["credreq"]["link"]
    reminder = daemon.ask("hello?")
    assert "anyrt secret set llm.key.test" in reminder["text"]
    assert reminder["attachments"] == request["attachments"]

    assert daemon.cli("secret", "set", "llm.key.test", input="sk-test-value").returncode == 0
    answered = {"a": {"type": "credential_set", "link": link}}
    assert daemon.ask(None, attachments=answered)["text"] == "ok"
    assert "The key llm.key.test is now set" in provider.requests[0].text
    assert len(finals(daemon)) == 3


def test_a_backlog_behind_a_reminder_is_answered_after_a_restart(start_daemon, provider):
    first = start_daemon(provider.toml())
    first.ask("before")
    first.stop()
    send = ("chat", "send", first.space, first.chat)
    assert first.cli(*send, "sent while it was down").returncode == 0
    assert first.cli(*send, "Reminder", "--agent-name", "bao").returncode == 0
    daemon = start_daemon(provider.toml(), first.folder)
    assert until(lambda: finals(daemon)[2:]) == ["ok"]
    assert "sent while it was down" in provider.requests[1].text


def test_a_long_backlog_is_taken_whole_and_in_order(daemon, provider):
    provider.script(first := held(say("ok")))
    daemon.say("hold")
    provider.wait(1)
    for number in range(150):
        daemon.say(f"<{number}> " + "x" * 1000)
    first.release()
    last_turn(daemon, "<149>")
    heard = "".join(t["userText"] for t in daemon.records("agent_turns", sort=["id"]))
    assert [int(part.partition(">")[0]) for part in heard.split("<")[1:]] == list(range(150))


def test_kill_9_at_any_step_answers_each_message_once(start_daemon, provider):
    def respond(request):
        number = request.text.rpartition("question ")[2].split()[0]
        if request.results and request.texts[-1] == request.results[-1]:
            return say(f"answer {number}")
        return cell("import time; time.sleep(0.02)", text=f"working {number}")

    def said(text):
        return any(message["text"] == text for message in daemon.messages())

    provider.default = respond
    daemon = start_daemon(provider.toml())
    steps = [
        lambda n: True,
        lambda n: runs(daemon) or said(f"answer {n}"),
        lambda n: any(f"question {n}" in request.text for request in provider.requests),
        lambda n: said(f"working {n}"),
        lambda n: said(f"answer {n}"),
    ]
    for number, reached in enumerate(steps):
        daemon.say(f"question {number}")
        until(lambda: reached(number))  # noqa: B023
        daemon.kill()
        daemon = start_daemon(provider.toml(), daemon.folder)
        last_turn(daemon, f"question {number}")
    until(lambda: not runs(daemon))
    expected = [
        f"{word} {n}" for n in range(len(steps)) for word in ("question", "working", "answer")
    ]
    assert [message["text"] for message in daemon.messages()] == expected


@pytest.mark.parametrize("by_route", [False, True], ids=["in the chat", "by the route"])
def test_a_message_after_a_stop_gets_its_own_run(daemon, provider, by_route):
    provider.script(working := held(cell("1")), say("Wrapped up."), say("B is done."))
    asked = daemon.say("do A")
    provider.wait(1)
    if by_route:
        ok(daemon.control.post(f"/break/{runs(daemon)[0]['id']}"))
    else:
        daemon.say(control={"kind": "break"})
    daemon.say("do B instead")
    daemon.run("def main(args): pass")  # a round trip, in which the daemon hears of both
    working.release()
    until(lambda: finals(daemon, asked) == ["Wrapped up.", "B is done."], timeout_s=20)
    assert "do B instead" not in provider.requests[1].texts[-1]
    assert "do B instead" in provider.requests[2].texts[-1]


def test_a_key_request_hides_no_other_failure(start_daemon, provider):
    daemon = start_daemon("limits.fuelPerRun = 2_000_000_000\n" + provider.toml())
    credential = {"header": "X-Key", "about": {"hosts": ["api.example.com"]}}

    def lacking(ref):
        return f"http.get('https://api.example.com/', credential={credential | {'ref': ref}})"

    provider.script(cell(lacking("local.key.a")), cell("while True: pass"))
    provider.script(cell(lacking("local.key.b")), status(400, "the model says no"))
    for ref, cause in [("local.key.a", "FuelExhausted"), ("local.key.b", "provider refused")]:
        asked = daemon.say(f"use {ref}")
        last_turn(daemon, f"use {ref}")
        until(lambda: not runs(daemon) and f"secret set {ref}" in finals(daemon)[-1])  # noqa: B023
        error, _ = finals(daemon, asked)
        assert cause in error


def test_a_conversation_whose_trace_file_is_damaged_goes_on_from_the_store(start_daemon, provider):
    first = start_daemon(provider.toml())
    provider.script(cell("use('agent:any@v1').create_space('made once')"), hang())
    first.say("make a space")
    provider.wait(2)
    trace = first.traces / f"{runs(first)[0]['id']}.jsonl"
    first.kill()
    trace.write_bytes(trace.read_bytes().partition(b"made once")[0])

    daemon = start_daemon(provider.toml(), first.folder)
    assert until(lambda: finals(daemon)) == ["ok"]
    spaces = ok(daemon.store.get("/v1/spaces"))["spaces"]
    assert [space["name"] for space in spaces].count("made once") == 1


def test_with_an_any_server_a_conversation_that_acted_and_is_lost_is_not_run_again(
    start_daemon, provider, tmp_path
):
    with Process(tmp_path / "server") as server:
        first = start_daemon(toml := overlay_settings(server) + provider.toml())
        provider.script(cell("use('agent:any@v1').create_space('made once')"), hang())
        first.say("make a space")
        provider.wait(2)
        first.kill()
        shutil.rmtree(first.folder / ".anyrt")
        shutil.rmtree(first.traces)

        daemon = start_daemon(toml, first.folder)
        assert "cut off" in until(lambda: finals(daemon))[0]
        assert len(provider.requests) == 2
        daemon.kill()


def test_a_conversation_that_posted_is_not_run_again_whatever_else_is_lost(start_daemon, provider):
    first = start_daemon(provider.toml())
    provider.script(cell("1", text="Working."), hang())
    first.say("a long job")
    provider.wait(2)
    trace = first.traces / f"{runs(first)[0]['id']}.jsonl"
    first.kill()
    trace.unlink()
    with closing(sqlite3.connect(first.folder / ".anyrt/store.db")) as db, db:
        db.execute("DELETE FROM runs")

    daemon = start_daemon(provider.toml(), first.folder)
    assert "cut off" in until(lambda: finals(daemon))[0]
    assert len(provider.requests) == 2


def test_the_chat_watch_record_is_the_switch_and_shows_the_last_run(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    ok(daemon.control.post("/triggers/chat-watch/disable"))
    daemon.put("agent_triggers", "due", {"kind": "once", "spec": {"at": 1}, "program": "absent@v1"})
    settled(daemon, "due", lastStatus="error")
    asked = daemon.say("anyone there?")
    daemon.run("def main(args): pass")  # a round trip, in which the daemon hears of the message
    assert not runs(daemon) and not provider.requests
    ok(daemon.control.post("/triggers/chat-watch/enable"))
    shown = settled(daemon, "chat-watch", answeredThrough=asked, lastStatus="ok")
    assert shown["lastRunId"] in daemon.messages()[-1]["agent"]["debugLink"]

    deleted = daemon.address("agent_triggers") | {"recordIds": ["chat-watch"]}
    ok(daemon.store.post(f"{daemon.base}/delete-records", json=deleted))
    assert daemon.ask("and now?")["text"] == "ok"
    assert settled(daemon, "chat-watch-g2", lastStatus="ok")


def waiting(daemon, text):
    """Say `text`, and return the id of its run once the chat shows that it waits."""
    notice = daemon.ask(text)
    assert (notice["agent"]["outcome"], f"`{text}`" in notice["text"]) == ("waiting", True)
    return parked(daemon, "chat-watch")


def turns(daemon, text):
    return daemon.records("agent_turns", filter={"userText": text})


@pytest.mark.parametrize(
    ("kind", "left"), [("sleep", 5), ("signal", math.inf), ("question", math.inf), ("children", 0)]
)
def test_how_long_a_wait_is_taken_to_be(kind, left):
    assert seconds_left({"kind": kind, "until": 105}, 100) == left


def test_later_messages_get_their_own_runs_and_the_parked_one_ends_too(each_daemon, provider):
    daemon = each_daemon
    provider.script(WAIT, second := held(say("Second.")), say("First."), say("Third."))
    first = waiting(daemon, "wait for it")
    asked = daemon.say("meanwhile")
    assert first in provider.wait(2).text, "the next conversation is told of it"
    daemon.say("and this")
    signal(daemon, first)
    until(lambda: turns(daemon, "wait for it"))
    second.release()
    until(lambda: turns(daemon, "and this"))
    settled(daemon, "chat-watch")
    assert finals(daemon, asked) == ["First.", "Second.", "Third."]
    assert "and this" not in provider.requests[2].text


def test_a_stop_ends_the_latest_conversation_and_not_an_older_one(daemon, provider):
    provider.script(HOUR, HOUR)
    older = waiting(daemon, "the older")
    waiting(daemon, "the latest")
    assert daemon.ask(None, control={"kind": "break"})["text"] == "Stopped."
    assert until(lambda: turns(daemon, "the latest"))[0]["interrupted"]
    daemon.say(control={"kind": "break", "hard": True})
    assert daemon.ask("still there?")["text"] == "ok"
    assert not turns(daemon, "the older")

    assert daemon.cli("stop", older).returncode == 0
    assert until(lambda: turns(daemon, "the older"))[0]["replies"] == ["Later."]
    assert finals(daemon)[-1] == "Stopped."


def test_a_pause_before_a_model_is_tried_again_is_part_of_the_work(daemon, provider):
    provider.script(status(429, headers={"retry-after": "2.1"}), cell("1"), say("Both."))
    asked = daemon.say("one thing")
    parked(daemon, "chat-watch")
    assert daemon.ask("and another")["text"] == "Both."
    assert "and another" in provider.requests[2].texts[-1]
    assert finals(daemon, asked) == ["Both."]


def test_a_long_pause_of_a_provider_is_explained(daemon, provider):
    provider.script(status(429, headers={"retry-after": "110"}))
    daemon.say("at five")
    notice = "because the model's provider is busy or down"
    until(lambda: notice in daemon.messages()[-1]["text"])
    assert daemon.ask(None, control={"kind": "break"})["text"] == "Stopped."


@pytest.mark.parametrize(("retry", "patience_s"), [(True, 150), (False, 10)])
def test_a_message_is_kept_longer_for_a_model_than_for_a_cell(retry, patience_s):
    entry = SimpleNamespace(waits_for={"kind": "sleep", "until": 0, "retry": retry})
    assert waits.message_patience_s(entry) == patience_s


def test_a_stop_reaches_a_conversation_that_was_set_aside_and_has_woken(daemon, provider):
    provider.script(WAIT, say("Meanwhile."), hang())
    aside = waiting(daemon, "wait, then hang")
    assert daemon.ask("meanwhile")["text"] == "Meanwhile."
    (asked,) = (m["id"] for m in daemon.messages() if m.get("text") == "wait, then hang")
    assert settled(daemon, "chat-watch", conversations={asked: aside})
    signal(daemon, aside)
    provider.wait(3)
    assert daemon.ask(None, control={"kind": "break", "hard": True})["text"] == "Stopped."
    assert until(lambda: turns(daemon, "wait, then hang"))[0]["interrupted"]


@pytest.mark.anyio
async def test_one_conversation_too_many_is_stopped_and_the_next_is_answered(
    tmp_path, provider, monkeypatch
):
    monkeypatch.setattr(waits, "MAX_ASIDE", 1)
    provider.script(HOUR, HOUR, say("Third."))
    write_settings(tmp_path, provider.toml())
    async with open_daemon(load_settings(tmp_path / "anybao.toml", {}), grace_s=0) as here:

        async def said(words):
            messages = await here.agent.messages.query(sort=["_ver.id"])
            texts = [message["text"] for message in messages]
            return any(words in text for text in texts) and texts

        for text, reply in [("one", "`one`"), ("two", "`two`"), ("three", "Third.")]:
            await here.agent.post({"text": text})
            texts = await eventually(partial(said, reply))
        assert texts[-4:] == ["three", waits.TOO_MANY, "Stopped.", "Third."]
        assert await here.scheduler.queue.read(views.count, here.agent.space, ["waiting"]) == 1
