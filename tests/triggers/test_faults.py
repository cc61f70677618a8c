"""A daemon in this process, while its clock is moved or its store fails."""

import asyncio
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest
import time_machine

from anyrt.daemon.serve import open_daemon
from anyrt.durable import Coordinator
from anyrt.protocol.values import encode
from anyrt.protocol.wire import WireError
from anyrt.settings.load import load_settings
from anyrt.store.engines.db import Unavailable
from anyrt.triggers import sources
from tests.support.daemon import write_settings
from tests.support.wait import eventually

NOON = 1893499200  # 2030-01-01T12:00:00Z
HOUR = 3600


@pytest.fixture
def clock():
    with time_machine.travel(NOON + 60) as clock:
        yield clock


@pytest.fixture
async def daemon(tmp_path, clock):
    write_settings(tmp_path)
    async with open_daemon(load_settings(tmp_path / "anybao.toml")) as daemon:
        for job in "rollup", "extraction", "linkgen":
            await daemon.agent.triggers.set(job, {"enabled": False})
        yield daemon


@pytest.fixture
def slots(daemon):
    """(trigger, due time) of each run, as it ends."""
    ended = []

    def note(run, result):
        if result:
            ended.append((run.request.trigger_id, run.request.context["slot"]))

    daemon.runner.watch(note)
    return ended


async def add(daemon, trigger_id, kind, spec, **fields):
    """Add a trigger that posts to the chat, and wait until it is armed."""
    agent = daemon.agent
    args = {"space": agent.space, "chatId": agent.chat, "text": trigger_id}
    record = {"kind": kind, "spec": spec, "program": "agent:remind@v1", "args": args}
    await agent.triggers.set(trigger_id, record | fields)
    await armed(daemon, trigger_id)


async def armed(daemon, trigger_id):
    key = f"SELECT json_extract(value, '$.key') FROM cursors WHERE name LIKE '%/{trigger_id}'"
    await eventually(lambda: daemon.agent.client.store.db.read(lambda tx: tx.value(key)))


async def shows(daemon, trigger_id, **wanted):
    async def matches():
        return wanted.items() <= (await daemon.agent.triggers.get(trigger_id)).items()

    await eventually(matches)


async def test_a_suspend_skips_and_counts_but_a_once_fires_late(daemon, clock, slots):
    await add(daemon, "hourly", "cron", {"cron": "@hourly"})
    await add(daemon, "patient", "cron", {"cron": "@hourly", "catchUpS": HOUR})
    await add(daemon, "once", "once", {"at": NOON + HOUR})
    clock.move_to(NOON + 8.5 * HOUR)
    await shows(daemon, "hourly", missedSlots=8)
    await shows(daemon, "patient", missedSlots=7, lastStatus="ok")
    await shows(daemon, "once", enabled=False, lastStatus="ok")
    assert sorted(slots) == [("once", NOON + HOUR), ("patient", NOON + 8 * HOUR)]


async def test_a_clock_set_back_repeats_nothing_and_a_wrong_one_is_forgotten(daemon, clock, slots):
    await add(daemon, "hourly", "cron", {"cron": "@hourly"})
    await add(daemon, "once", "once", {"at": NOON + HOUR})
    clock.move_to(NOON + HOUR)
    await eventually(lambda: len(slots) == 2)
    clock.move_to(NOON + HOUR - 0.5)
    await eventually(lambda: time.time() > NOON + HOUR + 0.2)
    clock.move_to(NOON + 2 * HOUR)
    await eventually(lambda: ("hourly", NOON + 2 * HOUR) in slots)
    assert len(slots) == 3

    await add(daemon, "often", "cron", {"every_s": 0.2})
    clock.move_to(NOON - 365 * 24 * HOUR)
    await eventually(lambda: slots[-1][1] < NOON)


async def test_off_and_on_again_before_the_owner_looks_loses_no_slot(daemon, clock, slots):
    await add(daemon, "hourly", "cron", {"cron": "@hourly"})
    triggers, store = daemon.agent.triggers, daemon.agent.client.store
    named = "name LIKE '%/hourly'"

    def as_another_device_does(tx):
        for enabled in False, True:
            body = {"objectId": triggers.object_id, "dataset": triggers.collection}
            body["records"] = [{"id": "hourly", "fields": {"enabled": enabled}}]
            store.call(tx, "POST", f"/v1/spaces/{triggers.space}/upsert", encode(body))
        tx.execute(f"UPDATE cursors SET value = json_remove(value, '$.key') WHERE {named}")

    await store.db.write(as_another_device_does)
    await armed(daemon, "hourly")
    clock.move_to(NOON + HOUR)
    await eventually(lambda: slots == [("hourly", NOON + HOUR)])


async def test_a_claim_that_a_stop_overtakes_is_left_for_a_standby(tmp_path, monkeypatch):
    advance, claiming = Coordinator.advance, asyncio.Event()

    async def slow_to_claim(self, name, old, new, **options):
        if "claim" in (new or ""):
            claiming.set()
            await eventually(lambda: daemon.runner.draining)
        return await advance(self, name, old, new, **options)

    monkeypatch.setattr(Coordinator, "advance", slow_to_claim)
    write_settings(tmp_path)
    async with open_daemon(load_settings(tmp_path / "anybao.toml")) as daemon:
        await add(daemon, "due", "once", {"at": 1})
        await eventually(claiming.is_set)
    with closing(sqlite3.connect(tmp_path / ".anyrt/store.db")) as db:
        (progress,) = db.execute("SELECT value FROM cursors WHERE name LIKE '%/due'").fetchone()
    assert ("claim" in progress, "spent" in progress) == (False, False)


async def test_a_source_that_breaks_is_only_its_triggers_trouble(daemon, monkeypatch):
    async def misread(*_):
        raise KeyError("record")

    spec = {"dataset": "chat_messages", "objectId": daemon.agent.chat}
    record = {"kind": "event", "spec": spec, "program": "agent:remind@v1"}
    with monkeypatch.context() as patch:
        patch.setattr(sources, "find_dataset", misread)
        await daemon.agent.triggers.set("ear", record)
        await shows(daemon, "ear", lastStatus="unsupported_source")
    await shows(daemon, "ear", lastStatus=None)


@contextmanager
def outage(db):
    async def refuse(*_, **__):
        raise Unavailable("the database is down")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(db, "read", refuse)
        patch.setattr(db, "write", refuse)
        yield


@pytest.mark.parametrize("first", ["hourly", "once"])
async def test_an_outage_trips_nothing_and_loses_no_once(daemon, clock, slots, first):
    """The store goes down just as the `first` trigger's run starts, so that run waits."""
    await add(daemon, "hourly", "cron", {"cron": "@hourly"}, maxConsecutiveFailures=1)
    at = NOON + (0.5 if first == "once" else 1.5) * HOUR
    await add(daemon, "once", "once", {"at": at})
    down = outage(daemon.agent.client.store.db)

    started = []

    def fail_as_the_first_run_starts(run, _):
        if not started:
            started.append(down.__enter__())

    daemon.runner.watch(fail_as_the_first_run_starts)
    clock.move_to(min(at, NOON + HOUR))
    await eventually(lambda: started)
    clock.move_to(NOON + 2.5 * HOUR)
    await eventually(lambda: time.time() > NOON + 2.5 * HOUR + 1.2)  # the alarms have rung
    down.__exit__(None, None, None)

    await shows(daemon, "once", lastStatus="ok")
    await shows(daemon, "hourly", missedSlots=2 if first == "once" else 1)
    said = [row["text"].split()[-1] for row in await daemon.agent.messages.query()]
    assert sorted(said) == sorted({first, "once"})
    clock.move_to(NOON + 3 * HOUR)
    await shows(daemon, "hourly", lastStatus="ok", consecutiveFailures=0)


async def test_a_slot_that_the_store_cannot_claim_runs_when_it_can(
    daemon, clock, slots, monkeypatch
):
    await add(daemon, "hourly", "cron", {"cron": "@hourly"})
    refused = []

    async def refuse(*_, **__):
        refused.append(time.time())
        raise WireError(503, "server.unavailable", "the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Coordinator, "advance", refuse)
        clock.move_to(NOON + HOUR)
        await eventually(lambda: refused)
        clock.move_to(NOON + 1.5 * HOUR)
    await shows(daemon, "hourly", lastStatus="ok")
    assert slots == [("hourly", NOON + HOUR)]
