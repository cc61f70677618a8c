"""Sleeps, signals and questions."""

import json
import time

import pytest

from anyrt.run_queue import Journal, Refused, lifecycle, questions
from anyrt.run_queue.entries import DUE
from anyrt.run_queue.lifecycle import Key
from anyrt.runs.local import replay
from anyrt.sandbox import Sandbox
from anyrt.traces.reader import Trace
from tests.support.wait import eventually

pytestmark = pytest.mark.anyio

WAIT = 'def main(args): return runs.wait("go")'


async def test_a_long_sleep_has_no_worker_and_nothing_is_sent_twice(device, sink):
    source = """
    def main(args):
        http.post(args, json={"tag": "slept"})
        began = time.time()
        time.sleep(0.8)
        print("awake")
        return time.time() - began
    """
    before = len(sink.posts)
    run_id = await device.parked(source, sink.url)
    assert (await device.entry(run_id)).waits_for["kind"] == "sleep"
    assert run_id not in device.daemon.runner.live
    result = await device.scheduler.ended(run_id)
    assert result.value >= 0.8
    assert (len(sink.posts), result.recovered) == (before + 1, False)
    totals, _ = Trace.of(device.traces, run_id).survey()
    assert totals.parked_s > 0
    async with Sandbox() as sandbox:
        assert (await replay(sandbox, Trace.of(device.traces, run_id))).value == result.value


async def test_a_run_that_sleeps_for_a_month_can_be_stopped(device):
    run_id = await device.parked("def main(args): time.sleep(30 * 86400)")
    assert (await device.entry(run_id)).wake_at > time.time() + 29 * 86400
    assert await device.scheduler.stop(run_id)
    result = await device.scheduler.ended(run_id)
    assert (result.status, result.error["message"]) == ("interrupted", "the run was stopped")
    assert (await device.daemon.agent.runs.get(run_id))["status"] == "interrupted"
    assert not await device.scheduler.stop(run_id)


async def test_signals_come_once_each_in_order_whether_sent_before_or_after(device):
    source = 'def main(args): return [runs.wait(name) for name in ("go", "a", "a", "a")]'
    run_id = await device.parked(source)
    for payload, key in (b"1", "k"), (b"1", "k"), (b"null", None), (b'{"b":[3]}', None):
        await device.scheduler.signal(run_id, "a", payload, key)
    assert (await device.entry(run_id)).wake_at is None  # it waits for another
    await device.scheduler.signal(run_id, "go", b'"\\u0000"')
    assert await device.value(run_id) == ["\0", 1, None, {"b": [3]}]

    await device.scheduler.signal(run_id, "a", b"1", "k")
    refused = {
        "run_ended": (run_id, "a", b"1"),
        "key_reused": (run_id, "a", b"2", "k"),
        "unknown_run": ("run_\0", "a", b"1"),
        "invalid": (run_id, "", b"1"),
        "too_large": (run_id, "a", json.dumps("x" * 2**20).encode()),
    }
    for code, signal in refused.items():
        with pytest.raises(Refused) as error:
            await device.scheduler.signal(*signal)
        assert error.value.code == code


async def test_a_wait_times_out_and_a_later_one_gets_the_signal(device):
    source = """
    def main(args):
        errors = []
        for timeout in 0, -1, 0.7:
            try:
                runs.wait("go", timeout)
            except TimeoutError as error:
                errors.append(str(error))
        runs.signal(runs.id(), "go", errors)
        return runs.wait("go", 0)
    """
    errors = await device.value(await device.parked(source))
    assert errors == [f"no signal 'go' came within {timeout} s" for timeout in (0, 0, 0.7)]


async def test_a_plain_run_waits_in_place_and_within_its_timeout(device):
    runner = device.daemon.runner
    live = runner.start(device.request(WAIT, origin="api", limits={}))
    await device.scheduler.signal(live.id, "go", b"7")
    assert await device.value(live.id) == 7
    late = runner.start(device.request(WAIT, origin="api", limits={"timeoutS": 0.6}))
    assert (await late.result()).error["type"] == "Timeout"


async def test_a_question_is_answered_once_with_one_of_its_choices(device):
    run_id = await device.parked('def main(args): return runs.ask("Send it?", ["Yes", "No"])')
    question_id = (await device.entry(run_id)).waits_for["id"]
    question = await device.queue.read(questions.find, question_id)
    assert (question.run_id, question.text, question.state) == (run_id, "Send it?", "open")
    await device.scheduler.signal(run_id, question_id, b'"Yes"')  # which is no answer
    with pytest.raises(Refused, match="one of: Yes, No"):
        await device.queue.write(questions.answer, question_id, "maybe")
    await device.queue.write(questions.answer, question_id, " no ")
    with pytest.raises(Refused, match="answered already"):
        await device.queue.write(questions.answer, question_id, "Yes")
    assert await device.value(run_id) == "No"


async def test_a_question_closes_when_its_time_is_up_or_its_run_ends(device):
    source = """
    def main(args):
        try:
            runs.ask("Quick?", timeout=0.01)
        except TimeoutError:
            runs.ask("Slow?")
    """
    run_id = await device.parked(source)

    def states(tx):
        sql = "SELECT state FROM questions WHERE run = ? ORDER BY asked_at"
        return [state for (state,) in tx.rows(sql, (run_id,))]

    assert await device.queue.read(states) == ["closed", "open"]
    await device.scheduler.stop(run_id, hard=False)
    await device.scheduler.ended(run_id)
    assert await device.queue.read(states) == ["closed", "closed"]


async def test_parked_runs_hold_no_place_in_their_lane(device):
    width = device.daemon.runner.width("background")
    waiting = [await device.submit(WAIT) for _ in range(width + 2)]
    assert await device.run("def main(args): return 1") == 1
    await eventually(lambda: not device.daemon.runner.live)
    for number, run_id in enumerate(waiting):
        await device.scheduler.signal(run_id, "go", b"%d" % number)
    assert [await device.value(run_id) for run_id in waiting] == list(range(width + 2))


@pytest.mark.parametrize("origin", ["background", "api"])
async def test_a_key_begins_one_run(device, origin):
    def submit(digest):
        request = device.request("def main(args): return runs.id()", origin=origin)
        return device.scheduler.submit(request, key=Key(origin, digest))

    run_id = await submit("same")
    assert await device.value(run_id) == await submit("same") == run_id
    with pytest.raises(Refused, match="another request"):
        await submit("other")


async def test_bad_arguments_are_refused_by_name(device):
    source = """
    def main(args):
        errors = []
        for call in (
            lambda: runs.wait("a", timeout="soon"),
            lambda: runs.ask(" "),
            lambda: runs.ask("Which?", "yes"),
            lambda: runs.signal("run_none", "a"),
            lambda: runs.result(runs.id()),
            lambda: runs.start("nowhere@v1"),
            lambda: runs.map("job@v1", [1], concurrency=0),
            lambda: runs.map("job@v1", range(10_001)),
            lambda: effect("batch", {"name": "runs.wait", "payloads": [{"name": "a"}]}),
            lambda: time.sleep(1e300),
        ):
            try:
                call()
            except Exception as error:
                errors.append(str(error))
        return errors
    """
    named = "timeout text choices run_none own nowhere concurrency 10000 batched seconds"
    for word, error in zip(named.split(), await device.run(source), strict=True):
        assert word in error


async def test_short_waits_do_not_add_up_to_a_timeout(device):
    source = """
        def main(args):
            for _ in range(6):
                try:
                    runs.wait("never", 0.2)
                except TimeoutError:
                    pass
            return "outlasted"
    """
    assert await device.value(await device.submit(source, limits={"timeoutS": 1})) == "outlasted"


async def test_a_stop_reaches_a_run_that_is_being_woken(device, sink, monkeypatch):
    source = 'def main(url): http.post(url, json={"tag": runs.wait("go")})'
    run_id = await device.parked(source, sink.url, limits={"timeoutS": 0.8})
    restore, wakes = Journal.restore, device.scheduler.wakes

    async def stopped_meanwhile(journal, **options):
        await device.queue.write(lifecycle.stop, run_id, hard=True)  # as another device would
        await device.scheduler._look()
        await restore(journal, **options)

    monkeypatch.setattr(Journal, "restore", stopped_meanwhile)
    await device.scheduler.signal(run_id, "go", json.dumps(run_id).encode())
    assert (await device.scheduler.ended(run_id)).status == "interrupted"
    assert (sink.seen(run_id), device.scheduler.wakes) == ([], wakes + 1)


async def test_a_full_queue_refuses_a_new_run_and_knows_a_repeated_one(device, monkeypatch):
    def submit(key):
        request = device.request("def main(args): return 1")
        return device.scheduler.submit(request, key=Key(key, ""))

    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 2)
    with monkeypatch.context() as busy:
        busy.setattr(device.daemon.runner, "width", lambda origin: 0)
        queued = [await submit("first"), await submit("second")]
        with pytest.raises(Refused, match="2 background runs are queued"):
            await submit("third")
        assert await submit("first") == queued[0]
    device.queue.db.wake([DUE])
    assert [await device.value(run_id) for run_id in queued] == [1, 1]
    assert await device.value(await submit("third")) == 1
