"""The runner with the real sandbox. A shutdown with no grace leaves a trace as a crash would."""

import asyncio
import errno
import os
import resource
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from anyrt.deploy.resolve import FolderResolver
from anyrt.effects import blobs
from anyrt.effects.base import IDEMPOTENT_WRITE, READ, WRITE, Effect, EffectError
from anyrt.effects.basic import STANDALONE
from anyrt.effects.modules import module_effect
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import Reply, WireError
from anyrt.runs import Busy, Draining, Runner, RunRequest, Suspended
from anyrt.runs.chain.batches import BATCH_WIDTH
from anyrt.runs.local import replay
from anyrt.runs.request import Caps
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.traces.files import RunFiles
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from anyrt.wire.client import Client
from anyrt.wire.dataset import Dataset
from tests.support.wait import eventually

BASIC = STANDALONE | blobs.EFFECTS | {"module.resolve": module_effect(FolderResolver())}
STEPS = """
def main(args):
    seen = []
    for name, payload in args:
        print(name)
        try:
            seen.append(effect(name, payload))
        except EffectError as error:
            seen.append(error.type)
    return seen
"""


@pytest.fixture(scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


class World:
    """Effects that note their calls, and wait while their `n` is held."""

    def __init__(self, sandbox, traces):
        self.sandbox, self.traces = sandbox, traces
        self.calls, self.onces = [], []
        self.held = set()
        self.reached, self.released = defaultdict(asyncio.Event), defaultdict(asyncio.Event)

    async def perform(self, call):
        n = call.payload["n"]
        self.calls.append(n)
        self.onces.append(call.once)
        self.reached[n].set()
        if n in self.held:
            await self.released[n].wait()
        return n

    def boot(self, device="here", summaries=None, caps=None, **limits):
        accesses = {"read": READ, "send": WRITE, "store": IDEMPOTENT_WRITE}
        self.reached.clear()
        return Runner(
            sandbox=self.sandbox,
            effects=BASIC | {name: Effect(self.perform, n) for name, n in accesses.items()},
            traces=self.traces,
            limits=Limits(**limits),
            device=device,
            summaries=summaries,
            caps=caps or Caps(),
        )

    async def cut(self, runner, run, *at):
        for n in at:
            await self.reached[n].wait()
        await runner.drain(0)
        with pytest.raises(Suspended):
            await run.result()

    async def cut_short(self, *steps, at):
        self.held = set(at)
        runner = self.boot()
        await self.cut(runner, run := runner.start(request(*steps)), *at)
        self.held = set()
        return self.traces / f"{run.id}.jsonl"

    def resume(self):
        runner = self.boot()
        [unfinished] = runner.unfinished()
        return runner, runner.resume(unfinished)

    async def finish(self):
        runner, run = self.resume()
        result = await run.result()
        assert runner.unfinished() == []
        return result


@pytest.fixture
def world(sandbox, tmp_path):
    return World(sandbox, tmp_path)


def request(*steps, origin="trigger", **fields):
    args = [(name, n if isinstance(n, dict) else {"n": n}) for name, n in steps]
    return RunRequest(program="steps@v1", source=STEPS, args=args, origin=origin, **fields)


def batch(name, numbers):
    return "batch", {"name": name, "payloads": [{"n": n} for n in numbers]}


async def test_a_full_api_lane_queues_then_refuses_and_holds_up_no_trigger(world):
    world.held, runner = {1}, world.boot(concurrent_runs=1, queued_runs=1)
    first, second = (runner.start(request(("read", n), origin="api")) for n in (1, 2))
    with pytest.raises(Busy):
        runner.start(request(origin="api"))
    await world.reached[1].wait()
    assert (await runner.start(request(("read", 3))).result()).value == [3]
    assert world.calls == [1, 3]
    first.interrupt(hard=True)
    assert (await first.result()).error["type"] == "Interrupted"
    assert not (await first.result()).unresumable
    assert (await second.result()).value == [2]
    await runner.drain(0)
    with pytest.raises(Draining):
        runner.start(request())


async def test_limits_may_only_be_lowered(world):
    runner = world.boot(fuel_per_run=10**6)
    for asked, budget in [(1e5, 10**5), (10**9, 10**6), (None, 10**6)]:
        run = runner.start(request(("fuel.state", {}), limits={"fuelPerRun": asked}))
        assert (await run.result()).value[0]["budget"] == budget
    for bad in ({"fuel": 1}, {"timeoutS": 0}, {"memoryMb": "1"}, {"concurrentRuns": 1}):
        with pytest.raises(AnyrtError, match="limits"):
            runner.start(request(limits=bad))


async def test_a_soft_interrupt_stops_a_run_that_does_not_read_it(world):
    world.held, runner = {1}, world.boot()
    polite = runner.start(request(("mailbox.drain", {})))
    polite.inject({"kind": "inject", "text": "hi"})
    polite.interrupt(hard=False)
    assert [i["kind"] for i in (await polite.result()).value[0]["items"]] == ["inject", "break"]
    deaf = runner.start(request(("read", 1)))
    await world.reached[1].wait()
    deaf.interrupt(hard=False, grace_s=0)
    assert (await deaf.result()).summary["status"] == "interrupted"
    assert Trace.of(world.traces, deaf.id).step(4).error.type == "cancelled"


async def test_a_batch_is_concurrent_bounded_and_recorded_in_order(world):
    world.held = set(range(40))
    run = world.boot().start(request(batch("send", range(40)), origin="api"))
    await world.reached[BATCH_WIDTH - 1].wait()
    assert len(world.calls) == BATCH_WIDTH
    for n in reversed(range(40)):
        world.released[n].set()
    assert (await run.result()).value == [{"results": list(range(40))}]
    steps = list(Trace.of(world.traces, run.id).steps())[3:43]
    assert [(step.seq, int(bytes(step.output))) for step in steps] == list(enumerate(range(40), 4))
    assert len(set(world.onces)) == 40


@pytest.mark.parametrize(
    ("caps", "call"),
    [
        (Caps(records=500), "now()"),
        (Caps(trace_bytes=100_000), "effect('no.such', {'pad': 'x' * 1000})"),
        (Caps(trace_bytes=100_000), "blob.from_bytes(str(rand()) * 1000)"),
    ],
)
async def test_endless_effects_end_at_a_cap(world, caps, call):
    source = f"def main(args):\n while True:\n  try: {call}\n  except BaseException: pass"
    run = world.boot(caps=caps).start(replace(request(origin="cli"), source=source))
    assert (await run.result()).error["type"] == "TraceLimit"
    assert sum(path.stat().st_size for path in world.traces.rglob("*")) < 200_000


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with capture_logs() as logged:  # pytest's own capture is a file too
            yield logged
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def test_a_full_disk_ends_the_run_with_its_cause(world):
    world.held = {0}
    run = world.boot().start(request(*(("send", n) for n in range(50))))
    await world.reached[0].wait()
    path = world.traces / f"{run.id}.jsonl"
    with files_limited_to(path.stat().st_size + 2000):
        world.released[0].set()
        result = await run.result()
    assert result.error["message"].startswith("trace.unpersisted: ")
    assert (result.machine_fault, 0 in world.calls, result.changed) == (True, True, True)
    assert len(world.calls) < 10
    assert path.read_bytes().endswith(b"}\n")


@pytest.mark.parametrize("origin", ["api", "trigger"])
async def test_a_run_does_nothing_if_its_trace_cannot_begin(world, origin):
    with files_limited_to(10):
        result = await world.boot().start(request(("send", 1), origin=origin)).result()
    assert result.error["message"].endswith("File too large")
    assert not result.has_trace
    assert (result.machine_fault, result.fuel_used, result.changed) == (True, 0, False)
    assert (world.calls, list(world.traces.glob("*.jsonl"))) == ([], [])


class Flaky:
    def __init__(self):
        self.bodies, self.is_up, self.written = [], False, asyncio.Event()

    async def request(self, method, target, body=b"", *, once=None):
        if not self.is_up:
            return WireError(503, "server.unavailable", "down").reply()
        self.bodies.append(body)
        self.written.set()
        return Reply(200, b"{}")


@pytest.mark.parametrize("store_is_up", [False, True])
async def test_more_summaries_than_the_backlog_outlast_a_full_disk(world, store_is_up):
    store, log = Flaky(), world.traces / ".index/finished"
    store.is_up = store_is_up
    dataset = Dataset(Client(store), "space", "object", "agent_runs")
    runner = world.boot(summaries=dataset, caps=Caps(summaries=2))
    log.unlink()
    log.mkdir()
    run_ids = {(await runner.start(request()).result()).run_id for _ in range(7)}
    log.rmdir()
    store.is_up = True
    await eventually(lambda: not runner.unfinished(), timeout_s=10)
    await runner.drain(0)
    assert {each for each in run_ids if each.encode() in b"".join(store.bodies)} == run_ids
    assert {row.run_id for row in Index(world.traces).newest(None, bool)} == run_ids


async def test_a_resume_waits_for_room_on_the_disk(world):
    await world.cut_short(("send", 1), ("read", 2), at=[2])
    with files_limited_to(10) as logged:
        _, run = world.resume()
        await eventually(lambda: logged)
    assert ((await run.result()).value, world.calls) == ([1, 2], [1, 2, 2])


async def test_a_summary_outlasts_a_store_outage(world):
    store = Flaky()
    runner = world.boot(summaries=Dataset(Client(store), "space", "object", "agent_runs"))
    result = await runner.start(request(("send", 1))).result()
    assert [run.request.run_id for run in runner.unfinished()] == [result.run_id]
    store.is_up = True
    await store.written.wait()
    await runner.drain(0)
    assert (result.run_id.encode() in store.bodies[0], runner.unfinished()) == (True, [])


@pytest.mark.parametrize(
    ("name", "seen", "calls"),
    [("send", "in_doubt", [1, 2, 3]), ("read", 2, [1, 2, 2, 3]), ("store", 2, [1, 2, 2, 3])],
)
async def test_a_resume_repeats_only_what_was_in_flight_and_is_safe(world, name, seen, calls):
    path = await world.cut_short(("send", 1), (name, 2), ("send", 3), at=[2])
    with path.open("ab") as file:
        file.write(b'{"cell":"main","effect":"se')
    result = await world.finish()
    assert (result.value, world.calls) == ([1, seen, 3], calls)
    assert len(set(world.onces)) == 3
    trace = Trace(path)
    assert "".join(step.printed for step in trace.steps()).split() == ["send", name, "send"]
    assert [step.seq for step in trace.steps()] == list(range(1, 8))
    again = await replay(world.sandbox, trace)
    assert (again.value, again.fuel_used) == (result.value, result.fuel_used)


@pytest.mark.parametrize(("name", "seen", "again"), [("send", "in_doubt", []), ("read", 1, [1])])
async def test_a_batch_resumes_with_the_items_that_had_finished(world, name, seen, again):
    world.held, runner = {1}, world.boot()
    run = runner.start(request(batch(name, range(4))))
    await world.cut(runner, run, 0, 1, 2, 3)
    world.held, world.calls = set(), []
    results = (await world.finish()).value[0]["results"]
    assert [r["error"]["type"] if isinstance(r, dict) else r for r in results] == [0, seen, 2, 3]
    assert world.calls == again


async def test_spans_that_are_open_at_a_crash_keep_their_kinds(world):
    a, b, c = (("span.begin", {"name": "tool", "kind": kind}) for kind in "abc")
    end = "span.end", {"ok": True}
    path = await world.cut_short(a, b, end, c, ("read", 1), end, end, at=[1])
    await world.finish()
    ends = [step for step in Trace(path).steps() if getattr(step, "phase", "") == "end"]
    assert [step.meta.kind for step in ends] == ["b", "c", "a"]


async def test_three_resumes_without_progress_end_it(world):
    await world.cut_short(("read", 1), at=[1])
    world.held = {1}
    for _ in range(3):
        await world.cut(*world.resume(), 1)
    result = await world.finish()
    assert (result.status, world.calls) == ("interrupted", [1] * 4)
    assert "no progress" in result.error["message"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["send",{"n":1}]', '["send",{"n":7}]', "divergence: expected #4"),
        ('["send",{"n":2}]', '["send",{"n":7}]', "did not repeat the call"),
        ('"effect":"runtime.get"', '"effect":', "damaged"),
    ],
)
async def test_a_run_that_cannot_be_resumed_is_closed(world, old, new, cause):
    path = await world.cut_short(("send", 1), ("send", 2), at=[2])
    path.write_text(path.read_text().replace(old, new))
    result = await world.finish()
    assert (result.status, world.calls) == ("interrupted", [1, 2])
    assert cause in result.error["message"]
    assert Trace(path).summary().status == "interrupted"
    assert result.unresumable
    assert Trace(path).survey()[0].ending.unresumable


@pytest.mark.parametrize(
    ("cause", "outage"),
    [
        (OSError(errno.ENOSPC, "full"), True),
        (WireError(503, "server.unavailable", "down"), True),
        (OSError(errno.EACCES, "No space left on device"), False),
        (WireError(400, "request.bad_json", "server.unavailable"), False),
    ],
)
async def test_a_failed_run_says_whether_it_had_met_an_outage(world, cause, outage):
    async def perform(call):
        try:
            raise cause
        except Exception as error:
            raise EffectError("IOError", str(error)) from None

    world.perform, fails = perform, "def main(args): effect('read')"
    failed = await world.boot().start(replace(request(), source=fails)).result()
    ending = Trace.of(world.traces, failed.run_id).survey()[0].ending
    assert (failed.status, failed.outage, ending.outage) == ("error", outage, outage)
    assert not (await world.boot().start(request(("read", 1))).result()).outage


async def test_only_changes_are_noted_and_one_that_cannot_be_is_not_made(world):
    noted = []

    async def note():
        if noted:
            raise AnyrtError("the store is down")
        noted.append(len(world.calls))

    run = world.boot().start(request(("read", 1), ("store", 2), ("read", 3), ("send", 4)))
    run.before_change = note
    result = await run.result()
    assert (noted, world.calls, result.machine_fault) == ([1], [1, 2, 3], True)
    assert result.error["message"].endswith("the store is down")


async def test_a_run_that_is_abandoned_is_not_resumed(world):
    await world.cut_short(("read", 1), at=[1])
    runner = world.boot()
    result = await runner.abandon(*runner.unfinished(), "taken over")
    assert (result.error["message"], world.calls) == ("taken over", [1])


async def test_a_run_that_began_on_another_python_is_resumed(world):
    path = await world.cut_short(("send", 1), ("read", 2), at=[2])
    path.write_text(path.read_text().replace('"python":"3.', '"python":"2.'))
    assert ((await world.finish()).value, world.calls) == ([1, 2], [1, 2, 2])


async def test_a_crash_after_the_last_record_does_not_run_it_again(world):
    ended = await world.boot().start(request(("send", 1))).result()
    files = RunFiles(world.traces, ended.run_id)
    os.link(files.trace, files.live)
    assert ((await world.finish()).value, world.calls) == ([1], [1])
    assert len(Index(world.traces).newest(None, bool)) == 1


async def test_only_this_device_s_dead_runs_are_unfinished(world):
    await world.cut_short(("read", 1), at=[1])
    assert world.boot(device="elsewhere").unfinished() == []
    world.held, other = {2, 3}, world.boot()
    for n, origin in [(2, "cli"), (3, "trigger")]:
        other.start(request(("read", n), origin=origin))
        await world.reached[n].wait()
    assert [run.request.args for run in world.boot().unfinished()] == [[["read", {"n": 1}]]]
    await other.drain(0)


async def test_a_batch_that_is_stopped_records_what_it_had_sent(world):
    world.held = {1}
    run = world.boot().start(request(batch("send", range(3)), origin="api"))
    await world.reached[2].wait()
    run.interrupt(hard=True)
    result = await run.result()
    trace = Trace.of(world.traces, run.id)
    errors = [step.error and step.error.type for step in trace.steps()][3:-1]
    assert (errors, result.summary["mutations"]) == ([None, "cancelled", None, "cancelled"], 3)
    assert (await replay(world.sandbox, trace)).error == result.error
