"""The handlers that read runs: listings, traces and results, of any device."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from zoneinfo import ZoneInfo

import msgspec

from anyrt.api.daily import Daily
from anyrt.api.handlers import Handlers
from anyrt.api.http import ApiError, EventStream
from anyrt.api.listings import UNENDED, Listings, checked
from anyrt.client import routes
from anyrt.client.replies import Accepted
from anyrt.client.requests import DailyQuery, ListQuery, ResultQuery, StreamQuery, TraceQuery
from anyrt.durable import Device
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.protocol.wire import Frame
from anyrt.run_queue import entries
from anyrt.run_queue.copies import fetch_trace
from anyrt.runs import LiveRun
from anyrt.settings.zones import no_such_zone, zone_name
from anyrt.traces.reader import Trace, UnknownRun
from anyrt.traces.records import NULL, RESUMABLE, CellRecord

_POLL_S = 0.25
_COUNTED = ("turns", "cells", "effects", "mutations", "tokens", "costUsd", "estimatedUsd", "model")


def bind(handle: Handlers, device: Device, daily: Daily) -> None:
    runs = _Runs(device)
    handle(routes.list_runs)(runs.listing)
    handle(routes.stream_runs)(runs.stream_listings)
    handle(routes.get_run)(runs.detail)
    handle(routes.stream_run)(runs.stream_records)
    handle(routes.get_record)(runs.record)
    handle(routes.get_result)(runs.result)

    @handle(routes.daily_figures)
    async def figures(query: DailyQuery) -> list[Object]:
        if not (name := zone_name(query.tz or device.timezone)):
            raise ApiError(400, f"tz: {no_such_zone(query.tz)}")
        return await daily.figures(query.days, ZoneInfo(name))


class _Runs:
    def __init__(self, device: Device) -> None:
        self._device, self._runner, self._queue = device, device.runner, device.scheduler.queue
        self._listings = Listings(device)
        self._reading = asyncio.Semaphore(2)  # an open trace holds its run's args, decoded

    async def listing(self, query: ListQuery) -> Object:
        return await self._listings.listing(checked(query))

    def stream_listings(self, query: ListQuery) -> EventStream:
        return EventStream(self._changed_listings(checked(query)))

    async def detail(self, run_id: str, query: TraceQuery) -> Object:
        async with self._reading:
            summary = await self._listings.one(run_id)
            try:
                trace = await self._trace(run_id)
            except UnknownRun:
                if summary is None:
                    raise
                found = {"run": summary, "trace": None}
            else:
                found = await asyncio.to_thread(_read, trace, summary, query)
        if summary and (live := self._runner.live.get(run_id)):
            found |= _so_far(live, summary)
        return found | {"children": await self._listings.children(run_id)}

    async def stream_records(self, run_id: str, query: StreamQuery) -> EventStream:
        if not await self._is_unended(run_id):
            await self._trace(run_id)  # or there is nothing to stream
        return EventStream(self._records(run_id, query.offset))

    async def record(self, run_id: str, seq: int) -> Json:
        async with self._reading:
            return await asyncio.to_thread((await self._trace(run_id)).step, seq)

    async def result(self, run_id: str, query: ResultQuery) -> Object | Accepted:
        live = self._runner.live.get(run_id)
        if live and live.request.origin not in RESUMABLE:
            ending, has_ended = live.result(), False
        elif live and live.request.journal:  # which spares a look at its row
            ending, has_ended = self._device.scheduler.ended(run_id), False
        elif entry := await self._queue.read(entries.find, run_id):
            ending, has_ended = self._device.scheduler.ended(run_id), entry.state == "ended"
        else:
            async with self._reading:
                return await asyncio.to_thread(_envelope, await self._trace(run_id))
        try:
            async with asyncio.timeout(None if has_ended else query.wait_s):
                return (await ending).envelope()
        except TimeoutError:
            return Accepted(trace_ref=run_id)

    async def _trace(self, run_id: str) -> Trace:
        return await fetch_trace(self._queue, self._device.traces, run_id)

    async def _is_unended(self, run_id: str) -> bool:
        if run_id in self._runner.live:
            return True
        summary = await self._listings.one(run_id)
        return summary is not None and summary["status"] in UNENDED

    async def _changed_listings(self, query: ListQuery) -> AsyncGenerator[Frame, None]:
        """The listing, and again whenever it may differ, until the store or the daemon stops."""
        shown = None
        with suppress(AnyrtError):
            while True:
                began = time.monotonic()
                if (version := await self._listings.version(query)) != shown:
                    shown = version
                    yield Frame("runs", encode(await self._listings.listing(query)))
                # A slow query may take a tenth of the daemon's time at most.
                await asyncio.sleep(_POLL_S + min(9 * (time.monotonic() - began), 5))
                if self._runner.draining:
                    return

    async def _records(self, run_id: str, offset: int) -> AsyncGenerator[Frame, None]:
        """A run may be parked and go on elsewhere, so its trace is looked up again and again."""
        with suppress(AnyrtError):
            while True:
                going = await self._is_unended(run_id)  # first, so that the last records are read
                with suppress(UnknownRun):  # it has not begun
                    async for page in (await self._trace(run_id)).follow(offset):
                        offset = page.next
                        yield Frame("records", encode(page._asdict()))
                if not going:
                    yield Frame("end", encode({"runId": run_id}))
                    return
                if live := self._runner.live.get(run_id):  # its summary follows its last record
                    await asyncio.wait([live.task], timeout=_POLL_S)
                elif self._runner.draining:
                    return
                else:
                    await asyncio.sleep(_POLL_S)


def _so_far(run: LiveRun, summary: Object) -> Object:
    totals = run.recorder.totals
    counted = msgspec.to_builtins(totals.summary(run.header, ended_at=None))
    used = {key: counted[key] for key in _COUNTED}
    used["durationMs"] = int((time.time() - run.started_at - totals.parked_s) * 1000)
    now = run.recorder.unwritten() | {"fuelUsed": run.fuel_used}
    return {"run": summary | used, "now": now | (run.activity.now() if run.activity else {})}


def _read(trace: Trace, summary: Object | None, query: TraceQuery) -> Object:
    size = trace.path.stat().st_size
    page = trace.page(query.offset, query.limit)
    more = bool(page.records) and page.next < size
    last = page.records[-1] if page.records and not more else trace.last()
    ending = last if isinstance(last, CellRecord) else None
    return {
        "run": summary or trace.summary(),
        "trace": {"header": trace.run, "ending": ending, **page._asdict(), "more": more},
    }


def _envelope(trace: Trace) -> Object:
    if not isinstance(last := trace.last(), CellRecord):
        raise ApiError(409, f"the trace of {trace.run.id} has no end, and no daemon is making it")
    return {
        "status": last.status,
        "value": trace.whole(last).value or NULL,
        "error": last.error,
        "traceRef": trace.run.id,
        "durationMs": last.metrics.duration_ms,
        "fuelUsed": last.metrics.fuel_used,
    }
