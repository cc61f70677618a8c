"""On PostgreSQL, a run outlives its device."""

from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon
from tests.support.postgres import postgres  # noqa: F401
from tests.support.provider import cell, hang, held, say
from tests.support.sink import REPORT, Sink
from tests.support.triggers import election, finals, leader, parked, runs_of, settled
from tests.support.wait import until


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
        daemons[0].deploy({"report@v1": REPORT})
        for daemon in daemons[1:]:
            daemon.wait_ready()
        yield daemons


def kill(daemons, victim):
    """Gives one that is left."""
    victim.kill()
    daemons.remove(victim)
    return daemons[0]


def test_a_once_goes_on_without_its_device_unless_it_is_pinned(daemons, sink):
    first = leader(daemons)
    dead = election(first)["peerId"]
    first.put("agent_triggers", "free", sink.trigger("once", {"at": 1}, "free", hold="h"))
    first.put("agent_triggers", "pin", sink.trigger("once", {"at": 1}, "pin", hold="h", owner=dead))
    until(lambda: len(sink.waiting) == 2)
    other = kill(daemons, first)
    sink.release("h")
    settled(other, "free", lastStatus="ok", enabled=False)
    (run,) = until(lambda: runs_of(other, "free"))
    assert (run["status"], len(sink.seen("free")), len(sink.waiting)) == ("ok", 1, 3)
    assert (runs_of(other, "pin"), other.messages()) == ([], [])


def test_conversations_go_on_elsewhere_and_still_get_their_messages(daemons, provider):
    first = leader(daemons)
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
