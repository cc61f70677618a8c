import json
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.support.daemon import Daemon, Process, cli, ok, overlay_settings, write_settings
from tests.support.processes import descendants, is_running
from tests.support.wait import until

NAP = "import time\ndef main(args):\n    time.sleep(args)\n    return 'woke'\n"


def live_runs(daemon):
    return ok(daemon.control.get("/status"))["runs"]


def inventory(daemon):
    spaces = [row["id"] for row in ok(daemon.store.get("/v1/spaces"))["spaces"]]
    query = {"sort": ["id"], "projection": {"any": 1}}
    objects = [ok(daemon.store.post(f"/v1/spaces/{s}/objects/query", json=query)) for s in spaces]
    ids = [[row["id"] for row in reply["records"]] for reply in objects]
    triggers = [row["id"] for row in daemon.records("agent_triggers", sort=["id"])]
    return spaces, ids, triggers, daemon.records("agent_config", sort=["id"]), daemon.messages()


def test_a_second_boot_creates_nothing(start_daemon):
    first = start_daemon()
    before = inventory(first)
    assert first.stop() == 0
    second = start_daemon(folder=first.folder)
    assert inventory(second) == before
    assert (second.space, second.chat) == (first.space, first.chat)
    assert stat.S_IMODE((first.folder / ".anyrt").stat().st_mode) == 0o700
    lines = [json.loads(line) for line in second.log.splitlines()]
    assert {line["level"] for line in lines} == {"info"}


def test_the_config_table_overwrites_and_defaults_only_fill(start_daemon):
    first = start_daemon('[config]\n"a.b" = 1')
    for key in ("a.b", "llm.tier.codegen"):
        first.put("agent_config", key, {"value": "edited"})
    first.stop()
    values = {
        row["id"]: row["value"]
        for row in start_daemon('[config]\n"a.b" = 2', first.folder).records("agent_config")
    }
    assert (values["a.b"], values["llm.tier.codegen"]) == (2, "edited")
    assert values["llm.tier.classify"]["provider"] == "anthropic"


def test_a_port_in_use_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        write_settings(tmp_path, f"store.port = {port}")
        done = cli("serve", folder=tmp_path)
    assert done.returncode == 1
    assert done.stderr == (
        f"Error: cannot listen on 127.0.0.1:{port}: it is in use; "
        "free the port or change store.port\n"
    )


def test_two_daemons_cannot_share_a_data_folder(daemon):
    done = daemon.cli("serve")
    assert done.returncode == 1
    assert f"another anyrt (pid {daemon.process.pid})" in done.stderr


def test_sigterm_lets_a_run_finish_and_leaves_no_process(start_daemon):
    daemon = start_daemon()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(daemon.run, NAP, args=2)
        until(lambda: live_runs(daemon) or call.done())
        family = descendants(daemon.process.pid)
        daemon.process.terminate()
        assert call.result()["value"] == "woke"
    assert daemon.process.wait(60) == 0
    assert family
    until(lambda: not any(map(is_running, family)))


def test_a_second_signal_ends_runs_at_once(start_daemon):
    daemon = start_daemon()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(daemon.run, NAP, args=300)
        until(lambda: live_runs(daemon))
        daemon.process.terminate()
        until(lambda: daemon.control.get("/healthz").status_code == 503)
        assert daemon.control.post("/run", json={"source": NAP}).status_code == 503
        daemon.process.terminate()
        assert call.result()["status"] == "interrupted"
    assert daemon.process.wait(60) == 0


def test_systemd_hears_ready_watchdog_and_stopping(start_daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"\0anyrt-test-{id(manager)}"
        manager.bind(name)
        manager.settimeout(60)
        env = {"NOTIFY_SOCKET": "@" + name[1:], "WATCHDOG_USEC": "6000000"}
        daemon = start_daemon(env=env)
        heard = set()
        while not heard >= {"READY=1", "WATCHDOG=1"}:
            heard.update(manager.recv(4096).decode().split("\n"))
        assert daemon.stop() == 0
        while "STOPPING=1" not in heard:
            heard.update(manager.recv(4096).decode().split("\n"))


def test_with_addr_it_waits_for_the_server_and_rides_out_an_outage(tmp_path):
    with Process(tmp_path / "server") as server:
        toml, same_port = overlay_settings(server), f"store.port = {server.store.base_url.port}"
    with Daemon(tmp_path, toml, wait=False) as daemon:
        until(lambda: "boot.waiting" in daemon.log)
        assert not (tmp_path / ".anyrt/store.db").exists()
        with Process(tmp_path / "server", same_port):
            daemon.wait_ready()
            assert daemon.value(program="agent:ui@v1")["ok"] is False
        assert daemon.control.get("/healthz").status_code == 200
        with Process(tmp_path / "server", same_port):
            assert "anyrt secret set" in daemon.ask("Are you back?")["text"]


def test_an_overlay_needs_a_good_invite(tmp_path):
    with Process(tmp_path / "server") as server:
        for overlay, cause in (
            ('"nowhere"', "give its invite"),
            ('{space = "x", invite = "no"}', "refused"),
        ):
            write_settings(tmp_path, f'addr = "{server.store_url}"\noverlays.team = {overlay}')
            done = cli("serve", folder=tmp_path)
            assert (done.returncode, "overlays.team" in done.stderr) == (1, True)
            assert cause in done.stderr


async def test_it_can_be_embedded_in_another_program(tmp_path):
    from anyrt.daemon.serve import open_daemon
    from anyrt.runs import RunRequest
    from anyrt.settings.load import load_settings

    write_settings(tmp_path)
    async with open_daemon(load_settings(tmp_path / "anybao.toml")) as daemon:
        request = RunRequest(program="nap@v1", source=NAP, args=0, origin="api")
        assert (await daemon.runner.start(request).result()).value == "woke"
        async with httpx2.AsyncClient(trust_env=False) as http:
            assert (await http.get(f"{daemon.control_url}/healthz")).status_code == 200
