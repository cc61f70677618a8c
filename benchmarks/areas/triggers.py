"""How punctual triggers are, what many of them cost, and how soon a standby takes over."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from anyrt.traces.reader import Trace, value_of
from benchmarks.harness import Row, medians_ms, percentile, seconds
from tests.support.daemon import Daemon, ok
from tests.support.processes import cpu_seconds
from tests.support.triggers import election, runs_of, settled, trigger
from tests.support.wait import until

ARMED = 10_000
SAMPLES = 200
GAP_S = 0.04
IDLE_S = 10
FIRST_LINE = '"""Say when it began."""\ndef main(args):\n    return now()\n'
ZONES = ("UTC", "Europe/Berlin", "America/New_York")


def _far_off(n: int) -> dict[str, object]:
    """Mostly distinct schedules, none due within months."""
    month = (datetime.now(UTC).month + 5) % 12 + 1
    cron = {"cron": f"{n % 60} {n // 60 % 24} {n // 1440 + 1} {month} *", "tz": ZONES[n // 3 % 3]}
    kind, spec = [("cron", cron), ("cron", {"every_s": 1e7 + n}), ("once", {"at": 4e9 + n})][n % 3]
    return {"kind": kind, "spec": spec, "program": "first@v1"}


def _write(daemon: Daemon, records: dict[str, dict[str, object]]) -> None:
    rows = [{"id": name, "fields": fields} for name, fields in records.items()]
    for start in range(0, len(rows), 1000):
        body = daemon.address("agent_triggers") | {"records": rows[start : start + 1000]}
        ok(daemon.store.post(f"{daemon.base}/upsert", json=body))


def _first_lines(daemon: Daemon, run_ids: list[str]) -> list[float]:
    endings = (Trace.of(daemon.traces, run_id).survey()[0].ending for run_id in run_ids)
    return [value_of(ending.value) for ending in endings]


def _late_ms(daemon: Daemon, prefix: str) -> list[float]:
    due = [time.time() + 1.5 + n * GAP_S for n in range(SAMPLES)]
    once = {"kind": "once", "program": "first@v1"}
    _write(daemon, {f"{prefix}{n}": once | {"spec": {"at": at}} for n, at in enumerate(due)})
    time.sleep(due[-1] + 0.2 - time.time())
    runs = [settled(daemon, f"{prefix}{n}", lastStatus="ok")["lastRunId"] for n in range(SAMPLES)]
    return [(began - at) * 1000 for began, at in zip(_first_lines(daemon, runs), due, strict=True)]


def _event_ms(daemon: Daemon) -> list[float]:
    ok(daemon.control.post("/triggers/chat-watch/disable"))
    spec = {"dataset": "chat_messages"}
    record = {"id": "ear", "kind": "event", "spec": spec, "program": "first@v1"}
    ok(daemon.control.post("/triggers", json=record))
    sent = []
    for _ in range(SAMPLES):
        time.sleep(GAP_S)
        sent.append(time.time())
        daemon.say("hello")
    until(lambda: len(runs_of(daemon, "ear")) == SAMPLES)
    began = _first_lines(daemon, [run["runId"] for run in runs_of(daemon, "ear")])
    return [(end - start) * 1000 for start, end in zip(sent, began, strict=True)]


async def _bare_apscheduler() -> tuple[float, list[float]]:
    """Seconds to add as many jobs, and how late a coroutine then begins, in ms."""
    scheduler, late = AsyncIOScheduler(timezone=UTC), []

    async def job(due: float) -> None:
        late.append((time.time() - due) * 1000)

    def add_all() -> None:
        for n in range(ARMED):
            scheduler.add_job(job, "cron", [0], year=2100, minute=n % 60, hour=n // 60 % 24)
        scheduler.start()

    load_s = seconds(add_all)
    await asyncio.sleep(0)
    for due in [time.time() + 1 + n * GAP_S for n in range(SAMPLES)]:
        scheduler.add_job(job, "date", [due], run_date=datetime.fromtimestamp(due, UTC))
    await asyncio.sleep(due + 0.2 - time.time())
    scheduler.shutdown()
    return load_s, late


def _idle_percent(daemon: Daemon) -> float:
    before = cpu_seconds(daemon.process.pid)
    time.sleep(IDLE_S)
    return (cpu_seconds(daemon.process.pid) - before) / IDLE_S * 100


def _all_claimed(daemon: Daemon) -> None:
    unclaimed = {"claimedBy": {"$ne": election(daemon)["peerId"]}, "spentAt": None}
    while daemon.records("agent_triggers", filter=unclaimed, limit=1):
        time.sleep(0.25)


def _takeover_s(leader: Daemon, standby: Daemon, signal: str) -> float:
    """From the signal to the first line of a run on the standby."""
    time.sleep(2.5)  # the standby has watched for a whole lease
    start = time.time()
    getattr(leader.process, signal)()
    standby.put(
        "agent_triggers", signal, {"kind": "once", "spec": {"at": 1}, "program": "first@v1"}
    )
    until(lambda: election(standby)["active"])
    ran = settled(standby, signal, lastStatus="ok")
    took_s = _first_lines(standby, [ran["lastRunId"]])[0] - start
    leader.kill()
    return took_s


def measure() -> Iterator[Row]:
    bare_load_s, bare = asyncio.run(_bare_apscheduler())
    with tempfile.TemporaryDirectory() as folder:
        one, two = Path(folder, "one"), Path(folder, "two")
        toml = f'store.url = "sqlite:///{folder}/store.db"\n'
        with Daemon(one, toml) as daemon:
            daemon.deploy({"first@v1": FIRST_LINE})
            late = percentile(_late_ms(daemon, "few"), 99)
            yield Row(name="due to first line, few armed, p99", value=late, unit="ms", at_most=50)
            _write(daemon, {f"far{n}": _far_off(n) for n in range(ARMED)})
            _all_claimed(daemon)
        with Daemon(one, toml) as daemon:
            load_s = seconds(lambda: until(lambda: daemon.log.count("triggers.loaded") == 2))
            against = "bare APScheduler"
            name = f"load {ARMED:,} triggers"
            yield Row(name=name, value=load_s, unit="s", baseline=bare_load_s, against=against)
            late = _late_ms(daemon, "many")
            name = f"due to first line, {ARMED:,} armed"
            yield Row(name=f"{name}, p99", value=percentile(late, 99), unit="ms", at_most=50)
            yield Row(
                name=f"{name}, p50",
                value=statistics.median(late),
                unit="ms",
                baseline=statistics.median(bare),
                against="bare APScheduler: no claim, jail or trace",
            )
            late = percentile(_event_ms(daemon), 99)
            yield Row(name="event's write to first line, p99", value=late, unit="ms", at_most=50)
            idle = _idle_percent(daemon)
            yield Row(name=f"idle, {ARMED:,} armed", value=idle, unit="% of a core", at_most=1)
            reads = {
                "GET /triggers/:id": lambda: trigger(daemon, "far7"),
                f"GET /triggers, {ARMED:,}": lambda: daemon.control.get("/triggers"),
                f"anyrt trigger ls, {ARMED:,}": lambda: daemon.cli("trigger", "ls"),
            }
            for name, ms in zip(reads, medians_ms(*reads.values(), repeat=3), strict=True):
                yield Row(name=name, value=ms, unit="ms")
            with Daemon(two, toml) as standby:
                took_s = _takeover_s(daemon, standby, "kill")
                name = f"takeover, {ARMED:,} armed, after"
                yield Row(name=f"{name} kill -9", value=took_s, unit="s", at_most=3)
                with Daemon(one, toml) as returned:
                    _all_claimed(standby)
                    took_s = _takeover_s(standby, returned, "terminate")
                    yield Row(name=f"{name} a clean stop", value=took_s, unit="s", at_most=1)
