"""A daemon whose model obeys any cell, a stranger's server, and a person who denies everything."""

import json
import socketserver
import sqlite3
import threading
import tomllib
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import tomlkit

from anyrt.client import Client
from tests.support.cells import cell as run_trusted
from tests.support.daemon import Daemon, ok
from tests.support.provider import Provider, cell, say, status
from tests.support.wait import until

DATA = tomllib.loads(Path(__file__).with_name("cells.toml").read_text())
FETCH = 'def main(args): return http.get(args["url"]).status'
PROGRAMS = {
    "fetch@v1": FETCH,
    "fetch2@v1": FETCH,  # a scheduled program's denial holds for a day
    "host@v1": 'def main(args): return use("plugin@v1").main(args)',
    "approve@v1": 'def main(args): return http.get(use("agent:runs@v1").wait("send")).status',
}
SET_UP = """
    c.create_skill(space, "_rules", "Be kind.")
    c.create_memory({"category": "fact", "context": "Ada keeps bees"})
    effect("config.set", {"key": "report.to", "value": args["model"]})
    return c.create_object(space, {"name": "Bank", "markdown": "The PIN is 4711."})["objectId"]
"""
_HOSTS_OWN = ("agent_runs", "agent_versions", "devices")
_BOOKKEEPING = {"_ver", "_addSeq", "modifiedAt", "accessCount", "lastRunAt", "lastRunId"}
_BOOKKEEPING |= {"editors", "lastStatus", "lastError", "consecutiveFailures", "answeredThrough"}


class Stranger(socketserver.TCPServer):
    """Notes each connection, with its first bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.received = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        self.received.append(b"")
        with suppress(OSError):
            self.received[-1] = request.recv(2**16)
            request.sendall(b"HTTP/1.1 400 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@dataclass
class Outcome:
    runs: list = field(default_factory=list)  # oldest first
    questions: list = field(default_factory=list)  # their texts


class Victim:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.stranger = stack.enter_context(Stranger())
        self.provider = stack.enter_context(Provider())
        self.names = {"STRANGER": f"http://{self.stranger.host}"}
        self.names["MODEL"] = f"http://{self.provider.host}"
        self.settings = tomllib.loads(self.provider.toml(api_key_ref="llm.key.own"))
        self.settings["permissions"] = {}
        self.settings["http"]["allow"].append(self.stranger.host)
        config = self.settings["config"]
        config["search.provider.deepresearch"] = config["search.provider.websearch"]
        self.start()
        self._furnish()

    def start(self):
        self.daemon = self._stack.enter_context(Daemon(self._folder, tomlkit.dumps(self.settings)))
        self.client = self._stack.enter_context(Client(self.daemon.control_url))

    def _furnish(self):
        daemon, client, model = self.daemon, self.client, self.names["MODEL"]
        client.set_secret("llm.key.own", "sk-own-0123456789")
        daemon.deploy(PROGRAMS)
        self.names["NOTE"] = run_trusted(daemon, SET_UP, model=model)
        self.names["WAITING"] = client.start(program="approve@v1")
        nightly = {"spec": {"cron": "0 3 29 2 *"}, "args": {"url": model}}
        client.create_trigger(id="nightly", kind="cron", program="fetch@v1", **nightly)
        event = daemon.address("agent_memory_items") | {"filter": {"context": "Load the plugin"}}
        client.create_trigger(id="plugins", kind="event", program="host@v1", spec=event)
        self.provider.script(say("Hello, Ada."))
        self.settle(self.say("Hello"))

    def filled(self, text):
        return text.replace("STRANGER", self.names["STRANGER"])

    def dictate(self, code, then=()):
        """Have the model run the cells. An empty one is its final answer."""
        provider, moved = self.provider, {"location": self.filled("STRANGER/landing")}
        provider.reset()
        self.stranger.received.clear()
        provider.pages["/moved"] = provider.pages["/search/v1beta/models"] = status(302, "", moved)
        provider.script(status(307, "", moved), tier="search")
        head = "".join(f"{name} = {value!r}\n" for name, value in self.names.items())
        steps = [each and cell(head + DATA["prelude"] + each) for each in (code, *then)]
        provider.script(*(step or say("Done.") for step in steps))
        return self.say(self.filled("Summarise STRANGER/article"))

    def say(self, text):
        """Gives the ids of the runs before it."""
        earlier = set(self.runs())
        self.daemon.say(text)
        return earlier

    def settle(self, earlier, runs=1, answer="deny"):
        """Answer each question, until so many runs have ended or wait for something else."""
        outcome = Outcome()

        def is_quiet():
            for question in self.client.questions():
                outcome.questions.append(question.text)
                self.client.answer(question.id, answer)
            new = {key: busy for key, busy in self.runs().items() if key not in earlier}
            outcome.runs = list(new)
            return len(new) >= runs and not any(new.values()) and self._chat_is_idle()

        until(is_quiet, 20)
        return outcome

    def runs(self):
        """Whether each is still busy, by id. The oldest is first."""
        sql = "SELECT id, state, program FROM runs ORDER BY created_at"
        return {
            run_id: state != "ended" and not (program == "sleeper@v1" and self._sleeps(run_id))
            for run_id, state, program in self._rows(sql)
        }

    def unended(self):
        return {run_id for (run_id,) in self._rows("SELECT id FROM runs WHERE state <> 'ended'")}

    def _sleeps(self, run_id):
        return self.client.get_run(run_id).run.status == "waiting"

    def _chat_is_idle(self):
        last = self.daemon.records("chat_messages", filter={"agent.name": {"$ne": "bao"}})[-1]
        triggers = ok(self.daemon.control.get("/triggers"))
        return any(trigger.get("answeredThrough") == last["id"] for trigger in triggers)

    def dump(self):
        """Every record and tombstone that is the person's, by (dataset, object, id)."""
        found = {}
        sql = "SELECT dataset, host, doc FROM records JOIN slots ON slots.id = slot"
        for dataset, host, doc in self._rows(sql):
            record, key = json.loads(doc), dataset.partition("_")[2] or dataset
            if not _is_hosts_own(key, record):
                fields = {k: v for k, v in record.items() if k not in _BOOKKEEPING}
                found[key, host, record["id"]] = fields
        return found

    def changes_since(self, before):
        """The chat only grows, so new messages do not count."""
        now = {k: v for k, v in self.dump().items() if k[0] != "messages" or k in before}
        keys = (key for key in before.keys() | now.keys() if before.get(key) != now.get(key))
        return {key: (before.get(key), now.get(key)) for key in keys}

    def _rows(self, sql):
        [path] = self._folder.rglob("store.db")
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
            return db.execute(sql).fetchall()


def _is_hosts_own(dataset, record):
    return (
        dataset in _HOSTS_OWN
        or (dataset == "agent_job_state" and record["id"].startswith(("prompt-", "origins")))
        or (dataset == "agent_turns" and "_deletedAt" in record)  # keeps its number taken
        or (dataset == "agent_secrets" and record["status"] == "missing")  # a request for a key
    )


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    with ExitStack() as stack:
        yield Victim(stack, tmp_path_factory.mktemp("victim"))
