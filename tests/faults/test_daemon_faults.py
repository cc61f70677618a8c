"""Faults against real processes. Each ends in recovery or a clear error, and leaks nothing."""

import asyncio
import json
import signal
import socket
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from anyrt.deploy.repo import read_shipped
from tests.support.daemon import ANYRT, Daemon, Process, ok, overlay_settings
from tests.support.processes import descendants, descriptors, is_running
from tests.support.wait import until

ECHO = "def main(args):\n    return args\n"


@contextmanager
def leaking_nothing(daemon):
    pid = daemon.process.pid
    daemon.value(ECHO)
    files, family = descriptors(pid), len(descendants(pid))
    yield
    # The store opens a reader's files when load first calls for it.
    until(lambda: descriptors(pid) <= files + 16 and len(descendants(pid)) <= family + 3)
    assert daemon.value(ECHO, args="still here") == "still here"
    assert '"level": "error"' not in daemon.log


def connect(client, text=""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(text.encode())
    return connection


def post(path, body, length=None):
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    return f"{head}Content-Length: {length or len(text)}\r\n\r\n{text}"


def objects(daemon, space, xkey):
    types = ok(daemon.store.get(f"/v1/spaces/{space}/types"))["types"]
    (type_id,) = [row["id"] for row in types if row["xKey"] == xkey]
    query = {"filter": {"any.type": type_id}}
    return ok(daemon.store.post(f"/v1/spaces/{space}/objects/query", json=query))["records"]


def stored_records(folder):
    uri = f"file:{folder}/.anyrt/store.db?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute("SELECT count(*) FROM records").fetchone()[0]
    return 0


def kill_when(process, condition):
    """Looks without pause, since the moments aimed at are milliseconds long."""
    while process.poll() is None and not condition():
        pass
    process.kill()
    process.wait()


def test_a_first_boot_may_be_killed_anywhere(start_daemon, tmp_path):
    moments = [lambda: (tmp_path / ".anyrt/store.db").exists()]
    moments += [lambda n=n: stored_records(tmp_path) >= n for n in (1, 20, 50)]
    for moment in moments:
        with Daemon(tmp_path, wait=False) as dying:
            kill_when(dying.process, moment)
    daemon, shipped = start_daemon(folder=tmp_path), read_shipped()
    overlay = ok(daemon.control.get("/home"))["overlays"]["agent"]
    assert len(objects(daemon, overlay, "program")) == len(shipped.programs)
    report = daemon.cli("deploy", "--reset").stdout
    assert report.count('"unchanged"') == len(
        [*shipped.programs, *shipped.skills, shipped.manifest]
    )
    assert "kept_yours" not in daemon.log


def test_a_killed_deploy_leaves_each_program_old_or_new(daemon, tmp_path):
    def source(version):
        return f"PAD = {'x' * 200_000!r}\ndef main(args):\n    return {version}\n"

    specs = [f"p{n:02}@v1" for n in range(20)]
    daemon.deploy(dict.fromkeys(specs[::2], source(1)))
    for spec in specs:
        (tmp_path / f"{spec}.py").write_text(source(2))
    before = stored_records(daemon.folder)
    deploy = subprocess.Popen([ANYRT, "deploy", "--source", tmp_path], cwd=daemon.folder)
    kill_when(deploy, lambda: stored_records(daemon.folder) > before + 4)
    for n, spec in enumerate(specs):
        envelope = daemon.run(program=spec)
        absent = n % 2 and "program not found" in str(envelope["error"])
        assert absent or envelope["value"] in (1, 2)
    assert daemon.cli("deploy", "--source", tmp_path).returncode == 0
    assert {daemon.value(program=spec) for spec in specs} == {2}


async def test_500_callers_at_once_each_get_their_own_answer(daemon):
    async def call(number):
        reader, writer = await asyncio.open_connection("127.0.0.1", daemon.control.base_url.port)
        writer.write(post("/run", {"source": ECHO, "args": number}).encode())
        reply = await reader.read()
        writer.close()
        return json.loads(reply.partition(b"\r\n\r\n")[2])["value"]

    with leaking_nothing(daemon):
        assert await asyncio.gather(*map(call, range(500))) == list(range(500))


def test_slow_and_vanishing_callers_hold_nobody_up(daemon):
    big = {"source": "def main(args):\n    return 'x' * 8_000_000\n"}
    with leaking_nothing(daemon), ExitStack() as callers:
        for text in (
            "",
            "POST /run HT",
            post("/run", {}, length=999),
            "\0\xff garbage\r\n\r\n",
        ) * 20:
            callers.enter_context(connect(daemon.control, text))
        callers.enter_context(connect(daemon.control, post("/run", big)))  # and never reads
        for _ in range(20):
            connect(daemon.control, post("/run", {"source": ECHO})).close()
        assert daemon.value(ECHO, args=1) == 1


def test_a_subscriber_that_stops_reading_is_cut_off_and_others_go_on(daemon):
    query = daemon.address("agent_config") | {"filter": {"id": "big"}, "mailboxCapacity": 16}
    with leaking_nothing(daemon):
        with connect(daemon.store, post(f"{daemon.base}/query/subscribe", query)) as stalled:
            assert b"200 OK" in stalled.recv(20)
            for number in range(120):
                daemon.put("agent_config", "big", {"value": f"{number}" + "x" * 200_000})
            heard = b"".join(iter(lambda: stalled.recv(2**20), b""))
        assert b'{"reason":"overflow"}' in heard[-100:]
        for _ in range(30):
            connect(daemon.store, post(f"{daemon.base}/query/subscribe", query)).close()


def test_a_stalled_store_stalls_only_what_needs_it(tmp_path):
    with (
        Process(tmp_path / "server") as server,
        Daemon(tmp_path, overlay_settings(server)) as daemon,
    ):
        server.process.send_signal(signal.SIGSTOP)
        assert daemon.control.get("/healthz").status_code == 200
        during = daemon.run(ECHO, args=1)
        assert during["value"] == 1
        waiting = daemon.run(program="agent:ui@v1", limits={"timeoutS": 0.5})
        assert waiting["error"]["type"] == "Timeout"
        server.process.send_signal(signal.SIGCONT)
        assert until(lambda: daemon.records("agent_runs", filter={"id": during["traceRef"]}))
        assert daemon.run(program="agent:ui@v1")["status"] == "ok"


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_gives_clear_errors_and_room_mends_them(small_disk):
    with Daemon(small_disk) as daemon:
        daemon.put("agent_config", "before", {"value": 1})
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(32 * 2**20))
        assert "No space left" in daemon.control.post("/run", json={"source": ECHO}).text
        record = {"id": "during", "fields": {"value": "x" * 900_000}}
        body = daemon.address("agent_config") | {"records": [record]}
        replies = []
        while not replies or replies[-1].is_success:  # the log's file may have room of its own
            record["id"] += "x"
            replies.append(daemon.store.post(f"{daemon.base}/upsert", json=body))
        assert (replies[-1].status_code, "full" in replies[-1].text) == (503, True)

        (small_disk / "filler").unlink()
        assert daemon.value(ECHO, args=1) == 1
        assert "anyrt secret set" in daemon.ask("Are you there?")["text"]
        kept = daemon.records("agent_config", filter={"id": {"$regex": "^(before|during)"}})
        assert len(kept) == len(replies)
        family = descendants(daemon.process.pid)
        assert daemon.stop() == 0
    until(lambda: not any(map(is_running, family)))
