"""Reading runs: their summaries from the store, and their traces from this device."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from anyrt.api.daily import Daily
from anyrt.api.handlers import Handlers
from anyrt.api.http import ApiError, EventStream
from anyrt.client import routes
from anyrt.client.requests import DailyQuery, ListQuery, StreamQuery, TraceQuery
from anyrt.durable import Device
from anyrt.election.presence import describe_run
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.protocol.wire import Frame
from anyrt.runs import LiveRun
from anyrt.settings.zones import no_such_zone, zone_name
from anyrt.traces.reader import Trace, UnknownRun
from anyrt.traces.records import CellRecord

SEARCHED_RUNS = 10_000
_POLL_S = 0.25
_LAST_RECORD_BYTES = 4 * 2**20  # more than one record can take
# An envelope, a trigger and the metrics say `error` where a summary says `FAILED`.
_STATUSES = {"failed": "FAILED", "error": "FAILED"} | {
    same: same for same in ("", "ok", "interrupted", "running")
}


def bind(handle: Handlers, device: Device, daily: Daily) -> None:
    runs = _Runs(device)
    handle(routes.list_runs)(runs.listing)
    handle(routes.stream_runs)(runs.stream_listings)
    handle(routes.get_run)(runs.detail)
    handle(routes.stream_run)(runs.stream_records)
    handle(routes.get_record)(runs.record)

    @handle(routes.daily_figures)
    async def figures(query: DailyQuery) -> list[Object]:
        if not (name := zone_name(query.tz or device.timezone)):
            raise ApiError(400, f"tz: {no_such_zone(query.tz)}")
        return await daily.figures(query.days, ZoneInfo(name))


class _Runs:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._runner, self._summaries = device.runner, device.agent.runs
        self._reading = asyncio.Semaphore(2)  # an open trace holds its run's args, decoded

    async def listing(self, query: ListQuery) -> Object:
        """Finished runs come in the order in which they ended, so a page never shifts."""
        query = _checked(query)
        page, following = ([], None) if query.status == "running" else await self._page(query)
        ended = {row["id"] for row in page}
        return {
            "live": [row for row in self._live(query) if row["runId"] not in ended],
            "runs": list(map(_public, page)),
            "next": following,
        }

    def stream_listings(self, query: ListQuery) -> EventStream:
        return EventStream(self._listings(_checked(query)))

    async def detail(self, run_id: str, query: TraceQuery) -> Object:
        async with self._reading:
            summary = await self._summary(run_id)
            try:
                trace = Trace.of(self._device.traces, run_id)
            except UnknownRun:
                if summary is None:
                    raise
                return {"run": summary, "trace": None}  # another device has it, or it has expired
            return await asyncio.to_thread(_read, trace, summary, query)

    def stream_records(self, run_id: str, query: StreamQuery) -> EventStream:
        return EventStream(self._records(Trace.of(self._device.traces, run_id), query.offset))

    async def record(self, run_id: str, seq: int) -> Json:
        async with self._reading:
            return await asyncio.to_thread(Trace.of(self._device.traces, run_id).step, seq)

    async def _listings(self, query: ListQuery) -> AsyncGenerator[Frame, None]:
        """The listing, and again whenever it may differ, until the store or the daemon stops."""
        shown = None
        with suppress(AnyrtError):
            while True:
                began = time.monotonic()
                newest = await self._summaries.query(sort=["-_ver.id"], limit=1)
                if (state := (newest, self._live(query))) != shown:
                    shown = state
                    yield Frame("runs", encode(await self.listing(query)))
                # A slow query may take a tenth of the daemon's time at most.
                await asyncio.sleep(_POLL_S + min(9 * (time.monotonic() - began), 5))
                if self._runner.draining:
                    return

    async def _records(self, trace: Trace, offset: int) -> AsyncGenerator[Frame, None]:
        with suppress(AnyrtError):
            async for page in trace.follow(offset):
                yield Frame("records", encode(page._asdict()))
            if live := self._runner.live.get(trace.run.id):
                await live.result()  # its summary is stored after its last record
            yield Frame("end", encode({"runId": trace.run.id}))

    async def _page(self, query: ListQuery) -> tuple[list[Object], str | None]:
        newest_first = partial(self._summaries.query, sort=["-_ver.id", "-id"])
        conditions, searched_to = _conditions(query), None
        if query.q:  # no index serves it, so a page looks only so far back
            for oldest in await newest_first(filter=conditions, offset=SEARCHED_RUNS - 1, limit=1):
                searched_to = _cursor(oldest)
                conditions.setdefault("_ver.id", {})["$gte"] = oldest["_ver"]["id"]
            # RE2 takes an escape only before ASCII punctuation, which `re.escape` goes beyond.
            contains = {"$regex": re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", query.q), "$options": "i"}
            conditions["$or"] = [{"title": contains}, {"program": contains}]
        rows = await newest_first(filter=conditions, limit=query.limit + 1)
        page = rows[: query.limit]
        return page, _cursor(page[-1]) if len(rows) > query.limit else searched_to

    async def _summary(self, run_id: str) -> Object | None:
        if live := self._runner.live.get(run_id):
            return self._running(live)
        row = await self._summaries.get(run_id)
        return row and _public(row)

    def _live(self, query: ListQuery) -> list[Object]:
        if query.before or query.status not in ("", "running"):
            return []
        rows = [
            row
            for row in map(self._running, reversed(list(self._runner.live.values())))
            if query.program in ("", row["program"])
            and query.trigger_id in ("", row["triggerId"])
            and any(query.q.lower() in row[field].lower() for field in ("title", "program"))
        ]
        return rows[: query.limit]

    def _running(self, run: LiveRun) -> Object:
        described = describe_run(run)
        return {
            "runId": described.pop("id"),
            "program": run.request.program,
            "device": self._device.election.device_id,
            "triggerId": run.request.trigger_id,
            "status": "running",
            **described,
        }


def _checked(query: ListQuery) -> ListQuery:
    """With `status` spelled as in a summary."""
    if query.status.lower() not in _STATUSES:
        raise ApiError(400, "bad query: status is ok, FAILED, interrupted or running")
    if query.before and "~" not in query.before:
        raise ApiError(400, "bad query: before is the `next` of an earlier page")
    return replace(query, status=_STATUSES[query.status.lower()])


def _conditions(query: ListQuery) -> Object:
    equal = {"status": query.status, "program": query.program, "triggerId": query.trigger_id}
    conditions: Object = {field: value for field, value in equal.items() if value}
    if query.before:
        run_id, _, version = query.before.partition("~")
        conditions["_ver.id"] = {"$lte": version}
        conditions["$nor"] = [{"_ver.id": version, "id": {"$gte": run_id}}]
    return conditions


def _cursor(row: Object) -> str:
    """On an `any` server the rows of one write share a version, so it takes the id too."""
    return f"{row['id']}~{row['_ver']['id']}"


def _public(row: Object) -> Object:
    return {"runId": row["id"]} | {k: v for k, v in row.items() if k != "id" and k[0] != "_"}


def _read(trace: Trace, summary: Object | None, query: TraceQuery) -> Object:
    size = trace.path.stat().st_size
    page = trace.page(query.offset, query.limit)
    more = bool(page.records) and page.next < size
    last = page.records[-1:]
    if more or not last:
        last = [record for record, _ in deque(trace.scan(size - _LAST_RECORD_BYTES), maxlen=1)]
    ending = next((record for record in last if isinstance(record, CellRecord)), None)
    return {
        "run": summary or trace.summary(),
        "trace": {"header": trace.run, "ending": ending, **page._asdict(), "more": more},
    }
