"""On PostgreSQL, a run outlives its device."""

from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon, ok
from tests.support.notes import make_notes
from tests.support.postgres import postgres  # noqa: F401
from tests.support.provider import cell, hang, held, say
from tests.support.sink import REPORT, Sink
from tests.support.triggers import election, finals, leader, parked, runs_of, settled
from tests.support.wait import until

WIDE = """
import time
def main(args):
    if "event" in args:
        time.sleep(1.1)
        runs = use("agent:runs@v1")
        return runs.result(runs.start("wide@v1", {"into": args["into"], "base": args["base"]}))
    base = effect("runtime.get", {"key": "any.base_url"})["value"] + args["base"]
    for tag in uuid4(), uuid4(), uuid4():
        records = [{"id": f"{tag}-{n}", "fields": {}} for n in range(700)]
        assert http.post(f"{base}/upsert", json={**args["into"], "records": records}).status == 200
"""


@pytest.fixture(scope="module")
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def url(postgres):  # noqa: F811
    return postgres.database()


@pytest.fixture(scope="module")
def daemons(url, sink, module_provider, tmp_path_factory):
    """Enough for each test to kill the active one."""
    folder = tmp_path_factory.mktemp("devices")
    toml = f'store.url = "{url}"\nstore.key_file = "{folder}/store.key"\n'
    toml += module_provider.toml().replace("allow = [", f'allow = ["{sink.host}", ')
    with ExitStack() as stack:
        daemons = [stack.enter_context(Daemon(folder / "0", toml))]
        daemons += [stack.enter_context(Daemon(folder / n, toml, wait=False)) for n in "123"]
        daemons[0].deploy({"report@v1": REPORT, "wide@v1": WIDE})
        for daemon in daemons[1:]:
            daemon.wait_ready()
        yield daemons


def kill(daemons, victim):
    """Gives one that is left."""
    victim.kill()
    daemons.remove(victim)
    return daemons[0]


def test_a_loop_is_found_through_a_wait_a_child_run_and_another_device(daemons):
    first = leader(daemons)
    standby = next(daemon for daemon in daemons if daemon is not first)
    source, _ = make_notes(first)
    host = ok(first.store.get(f"{first.base}/objects/{source['objectId']}"))["record"]
    into = source | {"dataset": f"{host['any']['type']}_notes"}
    record = {"id": "wide", "kind": "event", "spec": source, "program": "wide@v1"}
    record |= {"args": {"into": into, "base": first.base}, "limits": {"timeoutS": 4}}
    ok(first.control.post("/triggers", json=record))
    settled(first, "wide", owner=election(first)["peerId"])
    ok(standby.control.post("/triggers/wide/run", json={"event": into, "wait": False}))
    assert "feeds itself" in settled(first, "wide", lastStatus="auto_disabled")["lastError"]
    assert len(runs_of(first, "wide")) == 2


def test_a_once_goes_on_without_its_device_unless_it_is_pinned(daemons, sink):
    first = leader(daemons)
    dead = election(first)["peerId"]
    first.put("agent_triggers", "free", sink.trigger("once", {"at": 1}, "free", hold="h"))
    first.put("agent_triggers", "pin", sink.trigger("once", {"at": 1}, "pin", hold="h", owner=dead))
    failing = {"kind": "once", "spec": {"at": 1}, "program": "absent@v1"}
    first.put("agent_triggers", "retry", failing | {"retry": {"attempts": 2, "backoffS": 3600}})
    settled(first, "retry", attempt=2)
    until(lambda: len(sink.waiting) == 2)
    other = kill(daemons, first)
    sink.release("h")
    settled(other, "free", lastStatus="ok", enabled=False)
    (run,) = until(lambda: runs_of(other, "free"))
    assert (run["status"], len(sink.seen("free")), len(sink.waiting)) == ("ok", 1, 3)
    assert runs_of(other, "pin") == []
    ok(other.control.patch("/triggers/pin", json={"owner": ""}))
    settled(other, "pin", lastStatus="ok")
    assert len(sink.seen("pin")) == 1

    ok(other.control.patch("/triggers/retry", json={"retry": {"attempts": 2, "backoffS": 0}}))
    settled(other, "retry", enabled=False, consecutiveFailures=1)
    assert sum("`retry` failed in all 2 attempts" in text for text in finals(other)) == 1


def test_conversations_go_on_elsewhere_and_still_get_their_messages(daemons, provider):
    first = leader(daemons)
    first.put(
        "agent_triggers", "chat-watch", {"owner": election(first)["peerId"], "claimedBy": None}
    )
    provider.script(cell("import time; time.sleep(3600)"), cell("1", text="Working."), hang())
    asked = first.say("a long wait")
    aside = parked(first, "chat-watch")
    first.say("a long job")
    provider.wait(3)

    def go_on(request):
        provider.script(go_on)
        return say("Both done.") if "one more thing" in request.text else cell("1")

    provider.script(go_on)
    other = kill(daemons, first)
    assert other.ask("one more thing")["text"] == "Both done."
    assert other.cli("stop", aside).returncode == 0
    until(lambda: len(other.records("agent_turns", filter={"userText": {"$gt": ""}})) == 2)
    assert finals(other, asked)[-2:] == ["Both done.", "Stopped."]
    assert [message["text"] for message in other.messages()].count("Working.") == 1


def test_a_message_that_a_dead_device_has_answered_is_not_answered_again(daemons, provider, url):
    first = leader(daemons)

    def go_on(request):
        if "and the other" in request.text:
            return answer
        provider.script(go_on)
        return cell("1")

    answer = held(say("Answered."))
    provider.script(go_on)
    asked = first.say("do one thing")
    provider.wait(1)
    first.say("and the other")
    until(lambda: "and the other" in provider.requests[-1].text)
    with pytest.importorskip("psycopg").connect(url) as db:  # so that it cannot release its claim
        db.execute("SELECT 1 FROM cursors WHERE name LIKE '%/chat/%' FOR UPDATE")
        answer.release()
        until(lambda: finals(first, asked))
        other = kill(daemons, first)
    assert other.ask("thanks")["text"] == "ok"
    assert finals(other, asked) == ["Answered.", "ok"]
    assert provider.requests[-1].texts[-1].startswith("thanks")
