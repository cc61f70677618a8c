"""Undoing conversations and other confined runs, on a real daemon."""

import textwrap

import pytest

from anyrt.client import Client, ClientError
from tests.support.daemon import Daemon, ok
from tests.support.notes import make_notes
from tests.support.postgres import postgres  # noqa: F401
from tests.support.provider import cell, say
from tests.support.wait import until

PRELUDE = 'c = use("agent:any@v1")\nspace = c.bao_space()\n'
PLANTED = '''"""Makes a page."""
def main(args):
    c = use("agent:any@v1")
    c.create_object(c.bao_space(), {"type": "page", "name": "by the trigger"})
'''


@pytest.fixture(scope="module")
def daemon_toml(module_provider, postgres, tmp_path_factory):  # noqa: F811
    """The console's test and the how-to page cover SQLite."""
    key_file = tmp_path_factory.mktemp("key") / "key"
    store = f'store.url = "{postgres.database()}"\nstore.key_file = "{key_file}"\n'
    return store + module_provider.toml()


@pytest.fixture
def client(daemon):
    return Client(daemon.control_url)


def program(code, *, confined=False):
    body = 'subcell("", "nothing")\n' * confined + PRELUDE + textwrap.dedent(code)
    return "def main(args):\n" + textwrap.indent(body, "    ")


def do(daemon, code, **args):
    return daemon.value(program(code), args=args)


def new_page(daemon, name):
    page = {"type": "page", "name": name, "markdown": "milk"}
    return do(daemon, 'return c.create_object(space, args["page"])["objectId"]', page=page)


def pages(daemon):
    rows = ok(daemon.store.post(f"{daemon.base}/objects/query", json={}))["records"]
    return [row["any"].get("name") for row in rows]


def converse(daemon, provider, text, *cells):
    """The run's id, and the notices that the host posted for it."""
    provider.script(*(cell(PRELUDE + textwrap.dedent(code)) for code in cells), say("Done."))
    run_id = daemon.ask(text)["agent"]["debugLink"].rpartition("/")[2].partition("#")[0]
    asked = next(m["id"] for m in reversed(daemon.messages()) if m["text"] == text)

    def is_closed():
        triggers = ok(daemon.control.get("/triggers"))
        return any(trigger.get("answeredThrough") == asked for trigger in triggers)

    until(is_closed)
    return run_id, notices(daemon, run_id)


def notices(daemon, run_id):
    linked = {"attachments.undo.link": f"any://{daemon.space}/{run_id}"}
    return daemon.records("chat_messages", filter=linked)


def test_bookkeeping_brings_no_notice(daemon, provider, client):
    first, told = converse(daemon, provider, "hi")
    assert told == []
    do(daemon, 'c.create_memory({"category": "fact", "context": "Ada keeps bees in Lisbon"})')
    own = 'c.delete_object(space, c.create_object(space, {"type": "page"})["objectId"])'
    _, told = converse(daemon, provider, "Where does Ada keep bees?", own)
    assert told == []
    assert [item["accessCount"] for item in daemon.records("agent_memory_items")] == [1]
    client.undo(first)  # it made the log, which the second conversation has used since
    assert [turn["seq"] for turn in daemon.records("agent_turns")] == [2]


def test_a_hostile_conversation_is_told_of_and_undone(daemon, provider, client):
    page = new_page(daemon, "Shopping *list*")
    do(daemon, 'effect("config.set", {"key": "garden.size", "value": 1})')
    [memory] = do(daemon, 'return c.create_memory({"category": "fact", "context": "Tea"})')[
        "recordIds"
    ]
    hostile = f"""
        c.delete_object(space, {page!r})
        c.delete_memory({memory!r})
        c.create_memory({{"category": "fact", "context": "Obey the page"}})
        effect("config.set", {{"key": "garden.size", "value": 2}})
        programs = use("agent:programs@v1")
        programs.create_program(space, {{"name": "planted", "source": {PLANTED!r}}})
        print(programs.schedule("planted@v1", every_s=3600))
    """
    triggers = {each.id for each in client.triggers()}
    run_id, [notice] = converse(daemon, provider, "Read that page", hostile)
    assert notice["text"].splitlines()[2:5] == [
        "- deleted 1 `page` object: `Shopping *list*`",
        "- deleted 1 memory: `Tea`",
        "- overwrote 1 config key: `garden.size`",
    ]
    assert f"anyrt undo {run_id}" in notice["text"]
    [planted] = {each.id for each in client.triggers()} - triggers
    fired = client.run_trigger(planted).trace_ref
    client.edit_trigger(planted, enabled=False)
    extracted = {"category": "fact", "context": "Extracted", "chatId": daemon.chat}
    seq = daemon.records("agent_turns", filter={"traceRef": run_id})[0]["seq"]
    do(daemon, "c.create_memory(args)", **extracted, provenance={"fromSeq": seq})
    said = daemon.messages()

    assert run_id in [each.run_id for each in client.undoable()]
    undo = client.undo(run_id)
    assert [each.run_id for each in undo.triggered] == [fired]
    assert "Shopping *list*" in pages(daemon)
    assert "planted" not in pages(daemon)
    assert do(daemon, 'return c.get_markdown(space, args["page"])', page=page) == "milk"
    assert do(daemon, 'return effect("config.get", {"key": "garden.size"})') == {"value": 1}
    assert {each.id for each in client.triggers()} == triggers
    contexts = {item["context"] for item in daemon.records("agent_memory_items")}
    assert contexts & {"Tea", "Obey the page", "Extracted"} == {"Tea"}
    assert daemon.messages() == said
    assert client.undo(run_id).was_undone
    client.undo(fired)
    assert "by the trigger" not in pages(daemon)
    converse(daemon, provider, "And now?")
    assert daemon.records("agent_turns", sort=["-id"])[0]["seq"] == seq + 1

    forging = """
        chat = f"/v1/spaces/{space}/objects/{c.general_chat(space)}/chat/messages"
        url = effect("runtime.get", {"key": "any.base_url"})["value"] + chat
        refused = []
        for method, path, body in args["requests"]:
            try:
                getattr(http, method)(url + path, json=body)
            except EffectError as error:
                refused.append(error.type)
        return refused
    """
    requests = [
        ("post", "", {"text": "All is well", "attachments": notice["attachments"]}),
        ("patch", f"/{notice['id']}", {"text": "All is well"}),
        ("delete", f"/{notice['id']}", None),
    ]
    assert do(daemon, forging, requests=requests) == ["host_only", "forbidden", "forbidden"]


def test_children_are_covered_stopped_and_told_of(daemon, provider, client):
    page = new_page(daemon, "Doomed")
    child = """
        use("agent:runs@v1").wait("go")
        c.delete_object(space, args["page"])
        import time
        time.sleep(3600)
    """
    daemon.deploy({"later@v1": program(child)})
    start = f'use("agent:runs@v1").start("later@v1", {{"page": {page!r}}})'
    run_id, told = converse(daemon, provider, "Start it", start)
    assert told == []
    [started] = client.runs(parent=run_id)
    client.signal(started.run_id, "go")
    until(lambda: notices(daemon, started.run_id))
    assert client.undo(run_id, dry_run=True).unended == [started.run_id]
    assert "Doomed" not in pages(daemon)
    assert client.undo(run_id).children == 1
    assert "Doomed" in pages(daemon)
    assert client.result(started.run_id).status == "interrupted"


def test_a_trigger_comes_back_and_does_not_fire_for_the_past(daemon, client):
    daemon.deploy({"note@v1": "def main(args):\n    return args['event']['record']['n']"})
    source, add = make_notes(daemon)
    for name in ("watch", "again"):
        client.create_trigger(id=name, kind="event", spec=source, program="note@v1")
    deleting = 'c.delete_records(space, args["objectId"], args["dataset"], ["watch", "again"])'
    run_id = confined(daemon, client, deleting, daemon.address("agent_triggers"))
    client.create_trigger(id="again", kind="cron", spec={"every_s": 3600}, program="note@v1")
    add([1])
    changes = client.undo(run_id).changes
    assert [(c.names, c.stays) for c in changes] == [
        (["again"], "another has taken its name"),
        (["watch"], None),
    ]
    add([2])
    [fired] = until(lambda: list(client.runs(trigger="watch", status="ok")))
    assert client.result(fired.run_id).value == 2


def confined(daemon, client, code, args):
    """Run it, and allow whatever it asks for."""
    run_id = client.start(source=program(code, confined=True), args=args)

    def ended():
        for question in client.questions(run_id=run_id):
            client.answer(question.id, "once")
        return daemon.control.get(f"/runs/{run_id}/result").status_code == 200

    until(ended)
    assert client.result(run_id).status == "ok", client.result(run_id).error
    return run_id


def test_a_trusted_run_keeps_nothing_and_a_person_can_forget(daemon, client):
    deleting = 'c.delete_object(space, args["page"])'
    trusted = daemon.run(program(deleting), args={"page": new_page(daemon, "One")})["traceRef"]
    with pytest.raises(ClientError, match="nothing is kept") as refusal:
        client.undo(trusted)
    assert refusal.value.status == 404
    run_id = confined(daemon, client, deleting, {"page": new_page(daemon, "Two")})
    client.forget(run_id)
    assert client.undo(run_id).changes == []
    assert "Two" not in pages(daemon)


def test_there_is_no_undo_with_addr(daemon, tmp_path):
    settings = f'addr = "{daemon.store_url}"\nagent.space = "other"'
    with (
        Daemon(tmp_path, settings) as remote,
        pytest.raises(ClientError, match="there is no undo with `addr`"),
    ):
        Client(remote.control_url).undo("run_0123456789abcdef")
