"""Child runs."""

import pytest

from anyrt.run_queue import children
from tests.support.wait import eventually

pytestmark = pytest.mark.anyio


async def test_a_child_is_started_once_though_its_parent_is_replayed(device):
    source = """
    def main(args):
        if args == "child":
            return runs.wait("go") + 1
        child = runs.start("job@v1", "child")
        try:
            runs.result(child, timeout=0)
        except TimeoutError:
            return runs.result(child)
    """
    parent = await device.parked(source)
    [child] = await device.children(parent, 1)
    await device.scheduler.signal(child, "go", b"1")
    envelope = await device.value(parent)
    assert (envelope["status"], envelope["value"], envelope["traceRef"]) == ("ok", 2, child)
    assert await device.children(parent, 1) == [child]


async def test_a_map_gives_every_envelope_in_order(device, monkeypatch):
    source = """
    def main(args):
        if args is not None:
            return 12 // args
        return runs.map("job@v1", []), runs.map("job@v1", range(5), concurrency=3)
    """
    monkeypatch.setattr(children, "PAGE_BYTES", 200)
    none, envelopes = await device.run(source)
    assert (none, [each["value"] for each in envelopes]) == ([], [None, 12, 6, 4, 3])
    assert envelopes[0]["error"]["type"] == "ZeroDivisionError"


async def test_a_map_keeps_to_its_concurrency_also_when_a_child_is_stopped(device):
    source = """
    def main(args):
        if args is not None:
            return runs.wait("go")
        return [each["status"] for each in runs.map("job@v1", range(5), concurrency=2)]
    """
    parent = await device.submit(source)
    made = await device.children(parent, 5)

    async def held():
        return [(await device.entry(child)).state == "held" for child in made]

    assert await held() == [False, False, True, True, True]
    await device.scheduler.stop(made[2])
    assert await held() == [False, False, False, True, True]
    await device.scheduler.stop(made[0])
    await device.scheduler.ended(made[0])
    assert await held() == [False, False, False, False, True]
    for child in made[4], made[3], made[1]:
        await device.scheduler.signal(child, "go", b"0")
    assert await device.value(parent) == ["interrupted", "ok", "interrupted", "ok", "ok"]


async def test_stopping_a_parent_stops_all_that_descend_from_it(device):
    source = """
    def main(args):
        if args == "passes on":
            return runs.start("job@v1", "sleeps")
        if args == "sleeps":
            time.sleep(86400)
        runs.result(runs.start("job@v1", "passes on"))
        runs.map("job@v1", ["sleeps"] * 3, concurrency=1)
    """
    parent = await device.submit(source)
    made = await device.children(parent, 4)
    grandchildren = [
        result.value
        for child in made
        if not (await device.entry(child)).batch and (result := await device.scheduler.ended(child))
    ]
    await device.scheduler.stop(parent)
    ended = [await device.scheduler.ended(each) for each in (parent, *made, *grandchildren)]
    assert sorted(result.status for result in ended) == ["interrupted"] * 5 + ["ok"]


async def test_a_started_child_outlives_its_parent_and_a_mapped_one_does_not(device):
    source = """
    def main(args):
        if args:
            return runs.wait("go")
        runs.start("job@v1", "started")
        runs.map("job@v1", ["mapped"])
    """
    parent = device.daemon.runner.start(
        device.request(source, origin="api", limits={"timeoutS": 3})
    )
    assert (await parent.result()).error["type"] == "Timeout"
    entries = [await device.entry(child) for child in await device.children(parent.id, 2)]
    started, mapped = sorted(entries, key=lambda entry: bool(entry.batch))
    assert (await device.scheduler.ended(mapped.id)).status == "interrupted"
    await device.scheduler.signal(started.id, "go", b"1")
    assert await device.value(started.id) == 1


async def test_depth_and_number_are_bounded(device, monkeypatch):
    source = """
    def main(depth):
        try:
            return runs.result(runs.start("job@v1", depth + 1))["value"]
        except EffectError as error:
            return depth, error.type
    """
    assert await device.run(source, 0) == [children.MAX_DEPTH, "too_deep"]
    monkeypatch.setattr(children, "MAX_DESCENDANTS", 2)
    assert await device.run(source, 0) == [2, "too_many"]
    await eventually(lambda: not device.daemon.runner.live)
