"""A woken run keeps the programs that it has loaded, and outlasts a fault of its machine."""

from pathlib import Path

import pytest

from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.repo import Program, Repo
from anyrt.deploy.stored import PROGRAM, Objects
from anyrt.runs.local import replay
from anyrt.sandbox import Outcome, Sandbox
from anyrt.traces.reader import Trace

pytestmark = pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)


async def deploy(device, sources, origin=Origin.USER):
    agent = device.daemon.agent
    programs = {spec: Program(spec, Path(spec), code) for spec, code in sources.items()}
    await Deployer(agent.client, agent.space, origin).deploy(Repo(programs, {}, None))


async def woken(device, run_id):
    await device.scheduler.signal(run_id, "go", b"null")
    return await device.value(run_id)


async def replayed(device, run_id):
    async with Sandbox() as sandbox:
        return (await replay(sandbox, Trace.of(device.traces, run_id))).value


async def rewrite(device, run_id, old, new):
    sql = "UPDATE run_files SET data = CAST(replace(data, ?, ?) AS BLOB) WHERE run = ?"
    await device.queue.write(lambda tx: tx.execute(sql, (old, new, run_id)))


async def test_a_run_of_the_first_release_loads_todays_programs(device):
    source = """
        def has_zoneinfo():
            try:
                import zoneinfo
            except ImportError:
                return False
            return True
        def main(args):
            before = has_zoneinfo()
            runs.wait("go")
            loaded = use("agent:programs@v1").__name__
            runs.wait("go")
            return before, loaded, has_zoneinfo()
    """
    run_id = await device.parked(source)
    await rewrite(device, run_id, b'"timezone":', b'"timeless":')  # which that release lacked
    await device.scheduler.signal(run_id, "go", b"null")
    assert await woken(device, run_id) == [False, "programs", True]
    assert await replayed(device, run_id) == [False, "programs", True]


async def test_a_run_keeps_a_program_that_is_redeployed_or_deleted(device):
    source = """
        def main(args):
            before = [use(spec) for spec in args]
            runs.wait("go")
            same = [use(spec) for spec in args] == before
            return same, [each.WORD for each in before], use("helper@v1").WORD
    """
    specs, agent = ["edited@v1", "deleted@v1", "remade@v1"], device.daemon.agent
    await deploy(device, dict.fromkeys(specs, "WORD = 'old'"))
    run_id = await device.parked(source, specs)
    stored = await (await Objects.find(agent.client, agent.space, PROGRAM.xkey)).by_name()
    for spec in specs[1:]:
        await agent.client.call(
            "DELETE", f"/v1/spaces/{agent.space}/objects/{stored[spec][0]['id']}"
        )
    helper = "WORD = use('edited@v1').WORD + use('deleted@v1').WORD"
    await deploy(device, dict.fromkeys(specs[::2], "WORD = 'new'") | {"helper@v1": helper})
    assert await woken(device, run_id) == [True, ["old"] * 3, "oldold"]
    assert await device.run("def main(args): return use('edited@v1').WORD") == "new"


async def test_a_run_gets_its_own_edit_of_a_program(device):
    source = """
        def main(args):
            programs, before = use("agent:programs@v1"), use("own@v1").WORD
            runs.wait("go")
            programs.edit_program(args, "own@v1", [{"oldText": "old", "newText": "own"}])
            return before, use("own@v1").WORD
    """
    await deploy(device, {"own@v1": '"""A word."""\nWORD = "old"'})
    run_id = await device.parked(source, device.daemon.agent.space)
    assert await woken(device, run_id) == ["old", "own"]


async def test_a_program_of_a_later_release_gets_the_programs_of_its_release(device):
    source = """
        def main(args):
            base = use("base@v1")
            runs.wait("go")
            tool = use("tool@v1")
            runs.wait("go")
            return tool.word(), use("base@v1").OLD, use("base@v1") is base
    """
    await deploy(device, {"base@v1": "OLD = 'old'"}, Origin.BOOT)
    run_id = await device.parked(source)
    trace = Trace.of(device.traces, run_id)
    began = f'"startedAt":{trace.run.started_at!r}'.encode()
    await rewrite(device, run_id, began, began.replace(b":1", b": "))  # the store counts seconds
    tool = "use('base@v1')\ndef word(): return use('base@v1').NEW"
    await deploy(device, {"base@v1": "NEW = 'new'", "tool@v1": tool}, Origin.BOOT)
    await device.scheduler.signal(run_id, "go", b"null")
    assert await woken(device, run_id) == ["new", "old", True]
    assert await replayed(device, run_id) == ["new", "old", True]


@pytest.mark.parametrize(("faults", "error"), [(2, None), (3, "SandboxUnavailable")])
async def test_a_wake_that_the_machine_fails_is_tried_three_times(
    device, monkeypatch, faults, error
):
    run_id, execute = await device.parked('def main(args): runs.wait("go")'), Sandbox.execute
    failures = [Outcome(None, {"type": "SandboxUnavailable", "message": ""}, 0, True)] * faults

    async def failing(*args, **options):
        return failures.pop() if failures else await execute(*args, **options)

    monkeypatch.setattr(Sandbox, "execute", failing)
    await device.scheduler.signal(run_id, "go", b"null")
    result = await device.scheduler.ended(run_id)
    assert (result.error and result.error["type"], failures) == (error, [])
