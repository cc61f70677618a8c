"""On a server that numbers records as a real `any` server does, each is still acted on once."""

import pytest

from tests.support.any_server import AnyServer
from tests.support.daemon import Daemon, ok, overlay_settings
from tests.support.provider import held, say
from tests.support.triggers import headers_of
from tests.support.wait import until

SET_UP = """
def main(args):
    c = use("agent:any@v1")
    space = c.bao_space()
    c.create_type(space, {"xKey": "inbox", "datasets": [{"key": "items", "idRule": "user", "dynamic": True}]})
    inbox = c.create_object(space, {"type": "inbox", "name": "Inbox"})["objectId"]
    return {"objectId": inbox, "dataset": c.collection(space, "inbox", "items")}
"""  # noqa: E501


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with AnyServer(tmp_path_factory.mktemp("any")) as server:
        yield server


@pytest.fixture(scope="module")
def toml(server, module_provider):
    return overlay_settings(server) + module_provider.toml()


@pytest.fixture
def daemon(toml, tmp_path, request):
    space = f'agent.space = "{request.node.name[-40:]}"\n'
    with Daemon(tmp_path / "first", space + toml) as daemon:
        daemon.toml = space + toml
        yield daemon


def say_late(server, daemon, text):
    target = f"{daemon.base}/objects/{daemon.chat}/chat/messages"
    oldest = {"objectId": daemon.chat, "dataset": "chat_messages", "sort": ["_ver.id"], "limit": 1}
    (first,) = ok(server.store.post(f"{daemon.base}/query", json=oldest))["records"]
    server.late(target, {"text": text}, before=first)


def heard(daemon):
    return [turn["userText"] for turn in daemon.records("agent_turns", sort=["id"])]


def test_each_record_of_one_upsert_fires_and_so_does_a_late_one(server, daemon):
    daemon.deploy({"note@v1": "def main(args): pass"})
    inbox = daemon.value(SET_UP)
    old = inbox | {"records": [{"id": "old", "fields": {}}]}
    ok(server.store.post(f"{daemon.base}/upsert", json=old))
    trigger = {"id": "each", "kind": "event", "spec": inbox, "program": "note@v1"}
    ok(daemon.control.post("/triggers", json=trigger))

    def upsert(ids):
        return inbox | {"records": [{"id": name, "fields": {"n": 1}} for name in ids]}

    def fired():
        return [run.args["event"]["recordId"] for run in headers_of(daemon.folder, "each")]

    ids = [f"r{number:03}" for number in range(250)]
    ok(server.store.post(f"{daemon.base}/upsert", json=upsert(ids)))
    rows = ok(server.store.post(f"{daemon.base}/query", json=inbox | {"sort": ["_ver.id"]}))
    assert len({row["_ver"]["id"] for row in rows["records"] if row["id"] in ids}) == 1

    until(lambda: len(list(daemon.traces.glob("*.jsonl"))) > 250, timeout_s=40)
    server.late(f"{daemon.base}/upsert", upsert(["r-late"]), before=rows["records"][0])
    until(lambda: "r-late" in fired())
    assert fired() == [*ids, "r-late"]


def test_a_message_that_syncs_late_is_answered_once(server, daemon, provider, start_daemon):
    daemon.ask("first")
    say_late(server, daemon, "from the train")
    until(lambda: "from the train" in heard(daemon), timeout_s=20)
    assert daemon.messages()[0]["text"] == "from the train"

    provider.script(answer := held(say("ok")))
    daemon.say("slow")
    provider.wait(3)
    say_late(server, daemon, "during a run")
    answer.release()
    until(lambda: "during a run" in heard(daemon))

    daemon.stop()
    say_late(server, daemon, "while it was down")
    again = start_daemon(daemon.toml, daemon.folder)
    until(lambda: "while it was down" in heard(again))
    again.stop()

    elsewhere = start_daemon(daemon.toml)  # with no log of arrivals
    elsewhere.ask("last")
    until(lambda: "last" in heard(elsewhere))
    expected = ["first", "from the train", "slow", "during a run", "while it was down", "last"]
    assert heard(elsewhere) == expected
    assert len(provider.requests) == len(expected)
