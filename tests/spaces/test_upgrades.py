"""What a boot does with the programs of an earlier release, and with the runs that use them."""

import asyncio
from pathlib import Path

import pytest

from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.repo import Program, Repo
from anyrt.deploy.stored import PROGRAM, RECORD, Objects
from anyrt.wire.connect import open_remote
from tests.support.any_server import AnyServer
from tests.support.daemon import ok
from tests.support.replay import assert_replays
from tests.support.sink import Sink
from tests.support.wait import until

JOB = """
def main(args):
    ui = use("agent:ui@v1")
    http.get(args["url"] + "gate")
    from . import late
    http.post(args["url"], json={"module": late.WORD, "part": ui.main({})})
"""
OLD = {
    "ui@v1": 'WORD = "old"\ndef main(args):\n    return use("ui_part@v1").main({})\n',
    "ui_part@v1": 'def main(args):\n    return use("ui@v1").WORD\n',
}
ALIASES = 'def main(args):\n    return effect("runtime.get", {"key": "overlays.aliases"})["value"]'


def repo(programs, **modules):
    files = {f"{name}.py": text for name, text in modules.items()}
    held = {spec: Program(spec, Path(spec), code, modules=files) for spec, code in programs.items()}
    return Repo(held, {}, None)


@pytest.fixture
async def deployer(daemon):
    """Gives a Deployer of each origin, for a space of the test's own."""
    space = ok(daemon.store.post("/v1/spaces", json={"name": "overlay"}))["id"]
    async with open_remote(daemon.store_url, token=None) as client:
        yield lambda origin: Deployer(client, space, origin)


async def test_a_run_resumes_with_the_versions_it_had_and_then_the_old_ones_go(start_daemon):
    with Sink() as sink:
        daemon = start_daemon(sink.toml)
        async with open_remote(daemon.store_url, token=None) as client:
            await Deployer(client, daemon.value(ALIASES)["agent"], Origin.BOOT).deploy(repo(OLD))
            user = Deployer(client, daemon.space)
            await user.deploy(repo({"job@v1": JOB}, late="WORD = 'old'"))
            job = {"kind": "once", "spec": {"at": 1}, "program": "job@v1"}
            daemon.put("agent_triggers", "job", job | {"args": {"url": sink.url}})
            until(lambda: sink.waiting)
            await user.deploy(repo({"job@v1": JOB}, late="WORD = 'new'"))
        daemon.kill()

        daemon = start_daemon(sink.toml, daemon.folder)
        sink.release("gate")
        [run] = until(lambda: daemon.records("agent_runs", filter={"triggerId": "job"}))
    assert (run["status"], sink.posts) == ("ok", [{"module": "old", "part": "old"}])
    assert daemon.value(program="agent:ui@v1")["ok"] is False
    assert_replays(daemon)

    daemon.stop()
    daemon = start_daemon(folder=daemon.folder)
    assert "program not found" in daemon.run(program="agent:ui_part@v1")["error"]["message"]


async def test_a_redeploy_in_mid_run_shows_on_a_server_that_numbers_no_writes(
    start_daemon, tmp_path
):
    source = """
        def main(args):
            old = use("pair@v1")
            http.get(args["url"] + "gate")
            return use("pair@v1").word(), old.word()
    """
    pair = {"pair@v1": "def word():\n    from .late import WORD\n    return WORD\n"}
    with AnyServer(tmp_path / "server") as server, Sink() as sink:
        daemon = start_daemon(f'addr = "{server.store_url}"\n{sink.toml}')
        async with open_remote(server.store_url, token=None) as client:
            user = Deployer(client, daemon.space)
            await user.deploy(repo(pair, late="WORD = 'old'"))
            run = asyncio.create_task(
                asyncio.to_thread(daemon.value, source, args={"url": sink.url})
            )
            await asyncio.to_thread(until, lambda: sink.waiting)
            await user.deploy(repo(pair, late="WORD = 'new'"))
        sink.release("gate")
        assert await run == ["new", "old"]
        daemon.stop()


async def test_what_a_user_wrote_or_names_is_not_withdrawn(deployer):
    boot, user, new = deployer(Origin.BOOT), deployer(Origin.USER), repo({"ui@v1": "new = True"})
    await boot.deploy(repo(OLD | {"edited@v1": "x = 1"}))
    await user.deploy(repo({"ui@v1": OLD["ui@v1"] + "y = 2", "edited@v1": "x = 2", "own@v1": ""}))
    assert (await boot.deploy(new)).programs == {"ui@v1": "kept"}
    assert await boot.withdraw(new) == []
    await deployer(Origin.RESET).deploy(new)
    assert await boot.withdraw(new) == ["ui_part@v1"]


async def test_an_edit_of_one_module_makes_a_shipped_package_the_users(deployer):
    async def ship(origin, text):
        return (await deployer(origin).deploy(repo({"pair@v1": ""}, a=text))).programs["pair@v1"]

    assert await ship(Origin.BOOT, "x = 1") == "created"
    assert await ship(Origin.BOOT, "x = 2") == "updated"
    boot = deployer(Origin.BOOT)
    programs = await Objects.find(boot.client, boot.space, PROGRAM.xkey)
    source = programs.source(*await programs.rows())
    await source.set(RECORD, {"modules": [{"path": "a.py", "code": "x = 0"}]})
    assert await ship(Origin.BOOT, "x = 3") == "kept"
    assert await ship(Origin.RESET, "x = 3") == "updated"
    before = await source.get(RECORD)
    assert await ship(Origin.BOOT, "x = 3") == "unchanged"
    assert await source.get(RECORD) == before
