"""Runs start and are stopped by the memory that there is."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from anyrt.deploy.resolve import FolderResolver
from anyrt.effects.base import Effect
from anyrt.effects.modules import module_effect
from anyrt.runs import Runner, RunRequest
from anyrt.runs.machine import Machine
from anyrt.runs.pressure import Usage, to_pause
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from tests.support.processes import descendants, memory_mb
from tests.support.wait import eventually

MIB = 2**20
HOLD = "def main(args):\n    held = b'x' * (args << 20)\n    effect('wait')\n"


@pytest.fixture(scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


def runner_on(machine, sandbox, traces, effects):
    return Runner(
        sandbox=sandbox,
        effects=effects | {"module.resolve": module_effect(FolderResolver())},
        traces=traces,
        limits=Limits(),
        device="here",
        summaries=None,
        machine=machine,
    )


class Small(Machine):
    """A machine whose memory the test sets, with runs that wait once they have taken theirs."""

    def __init__(self, sandbox, traces):
        self.spare_mb, self.kills, self.readings, self.waiting = 200, 0, 0, set()
        self.released = asyncio.Event()
        self.runner = runner_on(self, sandbox, traces, {"wait": Effect(self.wait)})

    def spare_bytes(self):
        self.readings += 1
        return self.spare_mb * MIB

    def oom_kills(self):
        return self.kills

    async def wait(self, call):
        self.waiting.add(call.scope.run_id)
        await self.released.wait()

    def start(self, mb=0, origin="trigger"):
        request = RunRequest(program=f"hold{mb}@v1", source=HOLD, args=mb, origin=origin)
        return self.runner.start(request)

    async def started(self, *runs):
        await eventually(lambda: self.waiting >= {run.id for run in runs})
        return runs

    async def becomes(self, spare_mb):
        self.spare_mb, readings = spare_mb, self.readings
        await eventually(lambda: self.readings > readings)


@pytest.fixture
async def machine(sandbox, tmp_path):
    machine = Small(sandbox, tmp_path)
    yield machine
    await machine.runner.drain(0)


async def test_64_small_jobs_wait_side_by_side_on_a_small_machine(machine):
    await machine.started(*(machine.start() for _ in range(64)))
    assert machine.start().slot.waiting


async def test_without_memory_each_lane_has_one_run_and_the_rest_start_later(machine):
    machine.spare_mb = -10
    job, next_job, chat = machine.start(), machine.start(), machine.start(origin="chat")
    await machine.started(job, chat)
    await machine.becomes(-20)
    assert (next_job.slot.waiting, job.stopping, chat.stopping) == (True, None, None)
    machine.spare_mb = 100
    await machine.started(next_job)


async def test_a_large_job_is_stopped_before_a_conversation_or_a_small_job(machine):
    runs = machine.start(), machine.start(60, "chat"), machine.start(40)
    small, chat, large = await machine.started(*runs)
    await machine.becomes(-10)
    result = await large.result()
    assert (result.error["type"], result.machine_fault) == ("OutOfMemory", True)
    assert result.error["message"].startswith("the machine ran short of memory")
    await machine.becomes(50)
    machine.released.set()
    assert [(await run.result()).status for run in (small, chat)] == ["ok", "ok"]


async def test_a_program_that_took_much_waits_for_that_much_and_holds_up_no_other(machine):
    await machine.started(machine.start(60))
    await machine.becomes(40)
    again, small = machine.start(60), machine.start()
    await machine.started(small)
    assert again.slot.waiting
    machine.spare_mb = 100
    await machine.started(again)


class Limited(Machine):
    """So much memory for the workers of these runs, whose real use counts against it."""

    def __init__(self, mb):
        super().__init__()
        self.mb, self.slots = mb, []

    def spare_bytes(self):
        return self.mb * MIB - sum(slot.worker.own_bytes() for slot in self.slots if slot.worker)


GROW = """
def main(args):
    held = []
    for _ in range(args // 4):
        held.append(b"x" * (4 << 20))
        effect("step")
"""


async def test_runs_that_would_not_fit_together_take_turns(sandbox, tmp_path):
    machine, seen = Limited(400), asyncio.Event()
    spare_bytes, least = machine.spare_bytes, []

    def look():
        seen.set()
        least.append(spare_bytes())
        return least[-1]

    async def step(call):
        """Grow no faster than the watch looks, however busy the test's machine is."""
        seen.clear()
        await seen.wait()

    machine.spare_bytes = look
    runner = runner_on(machine, sandbox, tmp_path, {"step": Effect(step)})
    sources = (GROW + "#" * n for n in range(5))
    runs = [
        runner.start(RunRequest(program="g@v1", source=s, args=100, origin="api")) for s in sources
    ]
    machine.slots = [run.slot for run in runs]
    assert [(await run.result()).error for run in runs] == [None] * 5
    assert min(least) > 0


@pytest.mark.parametrize(
    ("spare_mb", "runs", "paused"),
    [
        (2000, ["growing 900", "growing 900", "paused 900"], []),
        (300, ["growing 100", "growing 100"], []),
        (200, ["growing 200", "growing 100", "growing 5", "still 300"], [1]),
        (200, ["growing 100", "paused 200"], [1]),
        (200, ["still 300", "paused 100", "paused 200"], [1]),
        (10, ["still 300", "growing 200", "paused 100"], [1, 2]),
        (10, ["paused 200", "paused 100"], [1]),
        (10, ["chat 100", "growing 200"], [1]),
    ],
)
def test_who_is_paused(spare_mb, runs, paused):
    usages = [
        Usage(
            origin="chat" if state == "chat" else "api",
            limit=1024 * MIB,
            size=int(mb) * MIB,
            growing=state in ("growing", "chat"),
            paused=state == "paused",
        )
        for state, mb in map(str.split, runs)
    ]
    assert [usages.index(each) for each in to_pause(usages, spare_mb * MIB)] == paused


@pytest.mark.parametrize(("kills", "error"), [(1, "OutOfMemory"), (0, "SandboxViolation")])
async def test_the_kernel_kills_a_worker_first_and_that_is_the_machines_fault(
    machine, kills, error
):
    (run,) = await machine.started(machine.start(150))
    worker = max(descendants(os.getpid()), key=lambda pid: memory_mb(pid, "Anonymous"))
    assert oom_score_adj(worker) == 1000
    machine.kills += kills
    os.kill(worker, signal.SIGKILL)
    result = await run.result()
    assert (result.error["type"], result.machine_fault) == (error, bool(kills))


def oom_score_adj(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


MEMINFO = {"proc/meminfo": "MemTotal: 4096000 kB\nMemFree: 1 kB\nMemAvailable: 2048000 kB\n"}
UNIT = "sys/fs/cgroup/system.slice/anyrt.service"
IN_UNIT = {
    "proc/self/cgroup": "0::/system.slice/anyrt.service\n",
    f"{UNIT}/memory.max": "max\n",
    f"{UNIT}/memory.stat": f"anon {90 * MIB}\nfile {800 * MIB}\nshmem {10 * MIB}\n",
}


@pytest.mark.parametrize(
    ("files", "spare_mb"),
    [
        ({}, 1600),
        (IN_UNIT, 1600),
        (IN_UNIT | {f"{UNIT}/memory.max": f"{1000 * MIB}\n"}, 800),
        (IN_UNIT | {f"{UNIT}/memory.high": f"{128 * MIB}\n"}, -20),
        (
            IN_UNIT
            | {
                "sys/fs/cgroup/system.slice/memory.max": f"{1000 * MIB}\n",
                "sys/fs/cgroup/system.slice/memory.stat": f"anon {700 * MIB}\n",
            },
            200,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/0a\n0::/\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{500 * MIB}\n",
                "sys/fs/cgroup/memory/memory.stat": f"rss 0\ntotal_rss {150 * MIB}\n",
            },
            300,
        ),
    ],
)
def test_spare_memory_is_the_least_of_the_machines_and_each_cgroups(tmp_path, files, spare_mb):
    for name, text in (MEMINFO | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Machine(tmp_path).spare_bytes() == spare_mb * MIB
