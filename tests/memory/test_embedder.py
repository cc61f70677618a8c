"""The daemon's embedder: its download, its process, an endpoint, and recall by meaning."""

import os
import signal
from pathlib import Path

import pytest

from tests.memory.conftest import Agent
from tests.memory.test_memory import PLAN, shown
from tests.support.daemon import cli, ok, write_settings
from tests.support.embedding import TOML, Service, needs_model
from tests.support.wait import until

pytestmark = needs_model


@pytest.fixture
def service():
    with Service() as service:
        yield service


def status(daemon):
    return ok(daemon.control.get("/embedder"))


def search(daemon, query):
    return ok(
        daemon.store.post(f"{daemon.base}/search", json={"query": query, "scopes": ["agent"]})
    )


def helpers(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    pids = [pid for task in tasks for pid in task.read_text().split()]
    return [int(p) for p in pids if b"embedding" in Path(f"/proc/{p}/cmdline").read_bytes()]


def test_the_model_comes_on_first_need_and_leaves_memory_when_idle(start_daemon, service):
    service.flowing.clear()
    daemon = start_daemon('[search]\nunload_after = "2s"', env=service.hub)
    agent = Agent(daemon)
    (item,) = agent.remember("The family dentist is Dr Okafor")
    assert (status(daemon)["state"], service.asked, helpers(daemon)) == ("absent", [], [])

    assert search(daemon, "dentist")["vectorStatus"] == "unavailable"
    until(lambda: status(daemon)["downloadedBytes"])
    assert "of 22 MB" in status(daemon)["summary"] and "embedder.downloading" in daemon.log
    assert search(daemon, "dentist")["hits"][0]["recordId"] == item
    service.flowing.set()
    assert "by meaning" in daemon.cli("embedder").stdout
    assert "Okafor" in shown(agent.do(PLAN, text="Who can fix this toothache?"))
    assert agent.do(PLAN, text="What is the capital of Mongolia?")["messages"] == []
    assert "numpy" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()

    until(lambda: status(daemon)["state"] == "asleep")
    service.asked.clear()
    assert search(daemon, "toothache")["hits"][0]["recordId"] == item
    assert service.asked == []


def test_a_killed_helper_is_replaced_and_none_outlives_the_daemon(start_daemon):
    daemon = start_daemon(TOML)
    Agent(daemon).remember("The beagle is called Biscuit")
    until(lambda: search(daemon, "puppy")["hits"])
    os.kill(*helpers(daemon), signal.SIGKILL)
    until(lambda: "ended with status -9" in status(daemon)["summary"])
    assert search(daemon, "beagle")["hits"]
    until(lambda: search(daemon, "puppy")["hits"])
    (helper,) = helpers(daemon)
    daemon.kill()
    until(lambda: not Path(f"/proc/{helper}/fd/0").exists())


def test_an_endpoint_gets_its_key_and_doctor_says_what_is_missing(start_daemon, service):
    toml = f'[search]\nurl = "{service.url}/v1/"\nmodel = "m"\napi_key_ref = "embed.key"'
    daemon = start_daemon(toml)
    Agent(daemon).remember("The beagle is called Biscuit")
    assert (
        "warn  search  Search is by words alone: its key is not set" in daemon.cli("doctor").stdout
    )
    ok(daemon.control.put("/secrets/embed.key", json={"value": "sk-embed"}))
    assert daemon.cli("embedder").returncode == 0
    assert search(daemon, "puppy")["hits"]
    sent = {(path, headers["authorization"]) for path, headers, _ in service.asked}
    assert sent == {("/v1/embeddings", "Bearer sk-embed")}


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ('model = "a/b"', "cannot download a/b"),
        ('model = "./nothing"', "needs a tokenizer.json"),
        ('model = "what is this"', "search.model: expected"),
        ('api_key_ref = "k"', "search.url names none"),
    ],
)
def test_with_no_daemon_the_command_names_the_cause(tmp_path, service, table, says):
    service.status = 404
    write_settings(tmp_path, f"[search]\n{table}")
    done = cli("embedder", folder=tmp_path, env=service.hub)
    assert (done.returncode, says in done.stderr) == (1, True), done.stderr
