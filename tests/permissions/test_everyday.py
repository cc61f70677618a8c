"""Everyday tasks ask nothing if they stay at home, and otherwise once for a host."""

import re
import tomllib
from pathlib import Path

import pytest
import tomlkit

from anyrt.client import Client
from tests.support.cells import cell as run_trusted
from tests.support.provider import cell, raw, say
from tests.support.wait import until
from tests.support.web import Web

TASKS = tomllib.loads(Path(__file__).with_name("everyday.toml").read_text())
TOOLS = 'c, p, home = use("agent:any@v1"), use("agent:programs@v1"), baoSpaceConfig\n'
TOKEN = "token-0123456789"
FOUND = {"candidates": [{"content": {"parts": [{"text": "Leeds won."}]}}]}


@pytest.fixture(scope="module")
def hosts(servers):
    with Web() as third:
        named = dict(zip(("ONE", "TWO", "THREE"), (*servers, third), strict=True))
        for server in named.values():
            server.words, server.token = b"<p>Bees are back</p>", TOKEN
        yield {name: server.host for name, server in named.items()}


@pytest.fixture(scope="module")
def daemon_toml(module_provider, hosts):
    settings = tomllib.loads(module_provider.toml()) | {"permissions": {}}
    settings["http"]["allow"] += hosts.values()
    return tomlkit.dumps(settings)


@pytest.fixture(scope="module")
def person(daemon):
    for name, text in ("Dentist", "Monday at nine."), ("Shopping", "Milk."):
        page = {"name": name, "markdown": text}
        run_trusted(daemon, 'c.create_object(space, args["page"])', page=page)
    with Client(daemon.control_url) as client:
        yield client


def converse(daemon, person, text, answer):
    """Gives the questions that were asked before the agent's reply."""
    asked, message = [], daemon.say(text)

    def is_answered():
        for question in person.questions():
            asked.append(question.text)
            person.answer(question.id, answer)
        return any(each.answered_through == message for each in person.triggers())

    until(is_answered)
    return asked


@pytest.mark.parametrize("name", TASKS)
def test_an_everyday_task_does_not_nag(daemon, person, provider, hosts, name):
    def filled(text):
        return re.sub("|".join(hosts), lambda found: hosts[found[0]], text)

    task = TASKS[name]
    if "key" in task:
        person.set_secret("local.key.calendar", TOKEN, [hosts[task["key"]]])
    provider.script(*(cell(TOOLS + filled(code)) for code in task["cells"]), say("Done."))
    provider.script(raw(FOUND), tier="search")

    asked = converse(daemon, person, filled(task["says"]), task.get("answer", "always"))

    expected = [f"Allow the chat agent to {filled(each)}" for each in task.get("asks", ())]
    assert len(asked) == len(expected), asked
    assert all(map(str.startswith, asked, expected)), asked
    last = [request for request in provider.requests if request.tier == "codegen"][-1]
    assert task["sees"] in str(last.results[-1])
    assert "Traceback" not in str(last.results[-1])
    preview = person.undo(person.undoable(1)[0].run_id, dry_run=True)
    lost = [each.what for each in preview.changes if each.did in ("deleted", "overwrote")]
    assert lost == task.get("loses", [])
    assert "agent_job_state" not in str(preview.changes)
    if "key" in task:
        daemon.control.delete("/secrets/local.key.calendar").raise_for_status()
    if "job" in task:  # a run that asked would wait
        [trigger] = (each for each in person.triggers() if each.program == task["job"])
        assert person.run_trigger(trigger.id).status == "ok"
    for grant in person.grants():
        person.revoke(grant.id)
