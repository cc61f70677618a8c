"""Wait for a run to end or be parked, on whichever device that happens."""

import asyncio
from collections.abc import Container
from functools import partial
from typing import NoReturn

import msgspec

from anyrt.protocol.values import Object, decode
from anyrt.run_queue import RunQueue, entries, files, lifecycle
from anyrt.runs import RunResult, Suspended
from anyrt.runs.runner import SHUTDOWN
from anyrt.store.engines.db import Tx

_LATE_COMMIT_S = 60  # a run's end may be seen this long after the time that it is given
_UNBEGUN = dict.fromkeys(("has_trace", "machine_fault", "outage", "unresumable", "changed"), False)


def outcome_of(result: RunResult) -> Object:
    """What the envelope leaves out."""
    return {name: getattr(result, name) for name in (*_UNBEGUN, "recovered", "summary")}


def _result(tx: Tx, entry: entries.Entry) -> RunResult:
    envelope = decode(files.envelope(tx, entry.id))
    summary = {"status": entry.status, "endedAt": entry.ended_at, "mutations": 0, "turns": 0}
    outcome = files.read(tx, entry.id, files.OUTCOME)
    fields = decode(outcome) if outcome else _UNBEGUN | {"summary": summary}
    fields |= {name: envelope[name] for name in ("status", "value", "error")}
    spent = {"duration_ms": envelope["durationMs"], "fuel_used": envelope["fuelUsed"]}
    return msgspec.convert(fields | spent | {"run_id": entry.id}, RunResult)


class Watchers:
    """A wait costs nothing until some watched run ends."""

    def __init__(self, queue: RunQueue, held: Container[str]) -> None:
        """Of the runs that are `held`, this device says `changed` by itself."""
        self._queue, self._held = queue, held
        self._changes: dict[str, asyncio.Future[RunResult | None]] = {}
        self._wanted_parked: set[str] = set()
        self._since = 0.0  # by the database's clock

    async def until(self, run_id: str, *, parked: bool) -> RunResult | None:
        """Its result; with `parked`, None if it is parked first."""
        queue = self._queue
        while not queue.closing or run_id in self._held:
            if run_id not in self._changes:
                self._changes[run_id] = asyncio.get_running_loop().create_future()
            change = self._changes[run_id]
            if parked:
                self._wanted_parked.add(run_id)
            if run_id not in self._held:
                watch = partial(lifecycle.watch, run_id=run_id)
                entry = await queue.persist(partial(queue.commit, watch))
                if entry is None:
                    self.changed(run_id)
                    raise entries.unknown_run(run_id)
                if entry.state == "ended":
                    self.changed(run_id, await queue.persist(partial(queue.read, _result, entry)))
                elif parked and entry.is_parked:
                    self._wanted_parked.discard(run_id)
                    return None
            if result := await asyncio.shield(change):
                return result
        raise Suspended(SHUTDOWN)

    def changed(self, run_id: str, result: RunResult | None = None) -> None:
        self._wanted_parked.discard(run_id)
        if change := self._changes.pop(run_id, None):
            change.set_result(result)

    def close(self) -> None:
        for run_id in list(self._changes):
            self.changed(run_id)

    async def serve(self) -> NoReturn:
        await self._queue.db.follow(entries.ENDED, self._look)

    async def _look(self) -> None:
        if not self._changes:
            return
        now, ended = await self._queue.read(lifecycle.ended_since, self._since)
        others = [run_id for run_id in self._wanted_parked if run_id not in self._held]
        found = await self._queue.read(entries.find_all, others) if others else ()
        self._since = now - _LATE_COMMIT_S
        for run_id in (*ended, *(entry.id for entry in found if entry.is_parked)):
            if run_id not in self._held:
                self.changed(run_id)
