"""Real `anyrt` processes on ephemeral ports."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import httpx2
import tomlkit

from tests.support.wait import until

ANYRT = str(Path(sys.executable).with_name("anyrt"))
SEEDS = {
    "agent_config": ("agent_config", "bao/config/v1"),
    "agent_secrets": ("agent_secrets", "bao/secrets/v1"),
    "agent_triggers": ("agent_trigger", "bao/triggers/v1"),
    "agent_runs": ("agent_trigger", "bao/runs/v1"),
    "agent_manifests": ("agent_manifest", "bao/manifests/v1"),
    "agent_memory_items": ("agent_brain", "bao/brain/v1"),
    "agent_job_state": ("agent_brain", "bao/brain/v1"),
    "agent_memory_origins": ("agent_brain", "bao/brain/v1"),
    "agent_roi_injections": ("agent_brain", "bao/brain/v1"),
    "agent_turns": ("agent_log", "bao/log/v1"),
    "agent_chunks": ("agent_log", "bao/log/v1"),
}


def cli(*args, folder, input=None, env=None):  # noqa: A002
    return subprocess.run(
        [ANYRT, *map(str, args)],
        cwd=folder,
        input=input or "",
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )


def write_settings(folder, toml=""):
    """Write anybao.toml. By default: free ports, no budget, no embedder, every host granted."""
    settings = tomlkit.parse(textwrap.dedent(toml)).unwrap()
    settings.setdefault("agent", {}).setdefault("control_port", 0)
    settings.setdefault("store", {}).setdefault("port", 0)
    settings.setdefault("limits", {}).setdefault("maxCostPerDay", 10**9)
    settings.setdefault("search", {"model": "none"})
    settings.setdefault("permissions", {"allow": ["read *", "write *"]})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "anybao.toml").write_text(tomlkit.dumps(settings))


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


class Process:
    """`anyrt <command>` in `folder`; it logs to `folder / "<command>.log"`."""

    command = "store"

    def __init__(self, folder, toml="", *, env=None, args=(), wait=True):
        self.folder = Path(folder)
        write_settings(self.folder, toml)
        self._log = self.folder / f"{self.command}.log"
        self._clients = []
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [ANYRT, self.command, *args],
                cwd=self.folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        if wait:
            self.wait_ready()

    def wait_ready(self):
        self.printed = {}
        for line in self.process.stdout:
            if line.strip() == "ready":
                self.store_url = self.printed["store"]
                self.store = self._client(self.store_url)
                return
            name, value = line.split()[:2]
            self.printed[name] = value
        raise AssertionError(f"anyrt {self.command} exited {self.process.wait()}:\n{self.log}")

    def _client(self, url):
        self._clients.append(
            httpx2.Client(base_url=url, timeout=120, trust_env=False, verify=False)
        )
        return self._clients[-1]

    @property
    def log(self):
        return self._log.read_text()

    def cli(self, *args, input=None, env=None):  # noqa: A002
        return cli(*args, folder=self.folder, input=input, env=env)

    def stop(self):
        """SIGTERM; return the exit status."""
        self.process.terminate()
        return self._reap()

    def kill(self):
        self.process.kill()
        return self._reap()

    def _reap(self):
        status = self.process.wait(60)
        self.process.stdout.close()
        for client in self._clients:
            client.close()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Daemon(Process):
    command = "serve"

    def wait_ready(self):
        super().wait_ready()
        self.control_url = self.printed["control"]
        self.control = self._client(self.control_url)
        self.space, self.chat = self.printed["space"], self.printed["chat"]
        self.base = f"/v1/spaces/{self.space}"
        self.traces = self.folder / "traces"
        self._addresses = {"chat_messages": {"objectId": self.chat, "dataset": "chat_messages"}}

    def run(self, source=None, *, program=None, args=None, limits=None):
        source = source and textwrap.dedent(source)
        body = {"source": source, "program": program, "args": args, "limits": limits}
        return ok(self.control.post("/run", json={k: v for k, v in body.items() if v is not None}))

    def value(self, source=None, **options):
        envelope = self.run(source, **options)
        assert envelope["status"] == "ok", json.dumps(envelope["error"]).replace("\\n", "\n")
        return envelope["value"]

    def deploy(self, programs, *args):
        """Deploy {spec: source} to the agent space, or where `args` say."""
        repo = self.folder / "repo"
        (repo / "programs").mkdir(parents=True, exist_ok=True)
        for stale in (repo / "programs").iterdir():
            stale.unlink()
        for spec, source in programs.items():
            (repo / "programs" / f"{spec}.py").write_text(textwrap.dedent(source))
        done = self.cli("deploy", "--source", repo, *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def address(self, key):
        """{objectId, dataset} of one of the agent's stores; None until it has been declared."""
        if key not in self._addresses:
            names = [row["name"] for row in ok(self.store.get(f"{self.base}/datasets"))["datasets"]]
            dataset = next((name for name in names if name.endswith(f"_{key}")), None)
            if dataset is None:
                return None
            xkey, seed = SEEDS[key]
            bundle = "system:general-chat%2Fv1" if xkey == "agent_log" else "bao%2Fv1"
            body = {"seed": seed, "type": dataset.partition("_")[0]}
            child = ok(self.store.post(f"{self.base}/bundles/{bundle}/children", json=body))
            self._addresses[key] = {"objectId": child["objectId"], "dataset": dataset}
        return self._addresses[key]

    def records(self, key, **query):
        if (address := self.address(key)) is None:
            return []
        return ok(self.store.post(f"{self.base}/query", json=address | query)).get("records", [])

    def put(self, key, record_id, fields):
        body = self.address(key) | {"records": [{"id": record_id, "fields": fields}]}
        reply = ok(self.store.post(f"{self.base}/upsert", json=body))
        assert not reply.get("rejections"), reply

    def say(self, text=None, **fields):
        """Post to the general chat; return the message's id."""
        body = fields if text is None else {"text": text, **fields}
        target = f"{self.base}/objects/{self.chat}/chat/messages"
        return ok(self.store.post(target, json=body))["recordIds"][0]

    def messages(self):
        return self.records("chat_messages", sort=["_ver.id"])

    def ask(self, text, **fields):
        """Say `text`; return the agent's next `done: true` message."""
        asked = self.say(text, **fields)

        def answer():
            messages = self.messages()
            later = messages[[message["id"] for message in messages].index(asked) + 1 :]
            agents = ((message, message.get("agent", {})) for message in later)
            return next((m for m, a in agents if a.get("done") and ":" not in a["name"]), None)

        return until(answer)


def overlay_settings(store):
    """anybao.toml text for a daemon that uses `store` (a Process) as its `any` server."""
    overlay = ok(store.store.post("/v1/spaces", json={"name": "overlay"}))["id"]
    done = store.cli("deploy", "--addr", store.store_url, "--target", overlay, "--reset")
    assert done.returncode == 0, done.stderr
    return f'addr = "{store.store_url}"\noverlays.agent = "{overlay}"\n'


@contextmanager
def daemon_in(mode, folder, toml=""):
    """A daemon on its embedded store, or (mode "addr") on an `anyrt store` over HTTP."""
    if mode == "embedded":
        with Daemon(folder, toml) as daemon:
            yield daemon
    else:
        with (
            Process(folder / "server") as store,
            Daemon(folder, overlay_settings(store) + textwrap.dedent(toml)) as daemon,
        ):
            yield daemon
