"""Reading runs: their summaries from the store, and their traces from this device."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt.api.daily import MAX_DAYS, Daily
from anyrt.api.http import ApiError, EventStream, json_reply, read_query
from anyrt.election.presence import describe_run
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import Frame
from anyrt.runs import LiveRun, Runner
from anyrt.settings.zones import no_such_zone, zone_name
from anyrt.traces.reader import Trace, UnknownRun
from anyrt.traces.records import CellRecord
from anyrt.wire.dataset import Dataset

Text = Annotated[str, Meta(max_length=200)]

SEARCHED_RUNS = 10_000
_POLL_S = 0.25
_LAST_RECORD_BYTES = 4 * 2**20  # more than one record can take
# An envelope, a trigger and the metrics say `error` where a summary says `FAILED`.
_STATUSES = {"failed": "FAILED", "error": "FAILED"} | {
    same: same for same in ("", "ok", "interrupted", "running")
}


class ListQuery(Struct, rename="camel"):
    status: Annotated[Text, Meta(description="ok, FAILED, interrupted or running")] = ""
    program: Annotated[Text, Meta(description="the spec, exactly")] = ""
    trigger_id: Text = ""
    q: Annotated[Text, Meta(description="text in the title or program, in any case")] = ""
    before: Annotated[Text, Meta(description="`next` of the page before")] = ""
    limit: Annotated[int, Meta(ge=1, le=500)] = 50

    def __post_init__(self) -> None:
        if self.status.lower() not in _STATUSES:
            raise ValueError("status is ok, FAILED, interrupted or running")
        if self.before and "~" not in self.before:
            raise ValueError("before is the `next` of an earlier page")
        self.status = _STATUSES[self.status.lower()]


class StreamQuery(Struct):
    offset: Annotated[int, Meta(ge=0, le=2**40, description="`next` of the page before")] = 0


class TraceQuery(StreamQuery):
    limit: Annotated[int, Meta(ge=1, le=5000)] = 500


class DailyQuery(Struct):
    days: Annotated[int, Meta(ge=1, le=MAX_DAYS)] = 30
    tz: Annotated[Text, Meta(description="the zone in which days begin; default: the user's")] = ""


class Runs:
    def __init__(self, runner: Runner, summaries: Dataset, traces: Path, device: str) -> None:
        self._runner = runner
        self._summaries = summaries
        self._traces = traces
        self._device = device
        self.reading = asyncio.Semaphore(2)  # an open trace holds its run's args, decoded

    async def listing(self, query: ListQuery) -> Object:
        """Finished runs come in the order in which they ended, so a page never shifts."""
        page, following = ([], None) if query.status == "running" else await self._page(query)
        ended = {row["id"] for row in page}
        return {
            "live": [row for row in self._live(query) if row["runId"] not in ended],
            "runs": list(map(_public, page)),
            "next": following,
        }

    async def listings(self, query: ListQuery) -> AsyncGenerator[Frame, None]:
        """The listing, and again whenever it may differ, until the store or the daemon stops."""
        shown = None
        with suppress(AnyrtError):
            while True:
                began = time.monotonic()
                newest = await self._summaries.query(sort=["-_ver.id"], limit=1)
                if (state := (newest, self._live(query))) != shown:
                    shown = state
                    yield Frame("runs", encode(await self.listing(query)))
                # A costly filter gets a tenth of the time, no more.
                await asyncio.sleep(_POLL_S + min(9 * (time.monotonic() - began), 5))
                if self._runner.draining:
                    return

    async def detail(self, run_id: str, query: TraceQuery) -> Object:
        summary = await self._summary(run_id)
        try:
            trace = self.trace(run_id)
        except ApiError:
            if summary is None:
                raise
            return {"run": summary, "trace": None}  # another device has it, or it has expired
        return await asyncio.to_thread(_read, trace, summary, query)

    async def records(self, trace: Trace, offset: int) -> AsyncGenerator[Frame, None]:
        with suppress(AnyrtError):
            async for page in trace.follow(offset):
                yield Frame("records", encode(page._asdict()))
            if live := self._runner.live.get(trace.run.id):
                await live.result()  # its summary is stored after its last record
            yield Frame("end", encode({"runId": trace.run.id}))

    def trace(self, run_id: str) -> Trace:
        try:
            return Trace.of(self._traces, run_id)
        except UnknownRun as error:
            raise ApiError(404, str(error)) from None

    async def _page(self, query: ListQuery) -> tuple[list[Object], str | None]:
        newest_first = partial(self._summaries.query, sort=["-_ver.id", "-id"])
        conditions, searched_to = _conditions(query), None
        if query.q:  # no index serves it, so a page looks only so far back
            for oldest in await newest_first(filter=conditions, offset=SEARCHED_RUNS - 1, limit=1):
                searched_to = _place(oldest)
                conditions.setdefault("_ver.id", {})["$gte"] = oldest["_ver"]["id"]
            # RE2 takes an escape only before ASCII punctuation, which `re.escape` goes beyond.
            contains = {"$regex": re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", query.q), "$options": "i"}
            conditions["$or"] = [{"title": contains}, {"program": contains}]
        rows = await newest_first(filter=conditions, limit=query.limit + 1)
        page = rows[: query.limit]
        return page, _place(page[-1]) if len(rows) > query.limit else searched_to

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
            "device": self._device,
            "triggerId": run.request.trigger_id,
            "status": "running",
            **described,
        }


def _conditions(query: ListQuery) -> Object:
    equal = {"status": query.status, "program": query.program, "triggerId": query.trigger_id}
    conditions: Object = {field: value for field, value in equal.items() if value}
    if query.before:
        run_id, _, version = query.before.partition("~")
        conditions["_ver.id"] = {"$lte": version}
        conditions["$nor"] = [{"_ver.id": version, "id": {"$gte": run_id}}]
    return conditions


def _place(row: Object) -> str:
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


def routes(runs: Runs, daily: Daily, timezone: str) -> list[Route]:
    async def listing(request: Request) -> Response:
        return json_reply(await runs.listing(read_query(request, ListQuery)))

    async def listings(request: Request) -> Response:
        return EventStream(runs.listings(read_query(request, ListQuery)))

    async def figures(request: Request) -> Response:
        query = read_query(request, DailyQuery)
        if not (name := zone_name(query.tz or timezone)):
            raise ApiError(400, f"tz: {no_such_zone(query.tz)}")
        return json_reply(await daily.figures(query.days, ZoneInfo(name)))

    async def detail(request: Request) -> Response:
        query = read_query(request, TraceQuery)
        async with runs.reading:
            return json_reply(await runs.detail(request.path_params["run_id"], query))

    async def records(request: Request) -> Response:
        offset = read_query(request, StreamQuery).offset
        return EventStream(runs.records(runs.trace(request.path_params["run_id"]), offset))

    async def record(request: Request) -> Response:
        async with runs.reading:
            trace = runs.trace(request.path_params["run_id"])
            if not re.fullmatch(r"[0-9]{1,18}", seq := request.path_params["seq"]):
                raise ApiError(404, "a record is named by its seq, a whole number")
            try:
                return json_reply(await asyncio.to_thread(trace.step, int(seq)))
            except UnknownRun as error:
                raise ApiError(404, str(error)) from None

    return [
        Route("/runs", listing),
        Route("/runs/stream", listings),
        Route("/runs/daily", figures),
        Route("/runs/{run_id}", detail),
        Route("/runs/{run_id}/stream", records),
        Route("/runs/{run_id}/records/{seq}", record),
    ]
