"""Runs as the API shows them, from three sources.

This device knows the runs that it is making. The queue knows every durable run that has not
ended, and whose child it is. The store has a summary of each run that has ended.
"""

import math
import re
from collections import Counter
from contextlib import nullcontext, suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import compress, islice
from operator import itemgetter
from typing import get_args
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from anyrt.api.http import ApiError
from anyrt.client.requests import ListQuery
from anyrt.durable import Device
from anyrt.election.presence import TITLE_CHARS, describe_run
from anyrt.protocol.values import Object
from anyrt.run_queue import Entry, entries, views
from anyrt.run_queue.entries import State
from anyrt.runs import LiveRun
from anyrt.store.engines.db import Unavailable
from anyrt.traces.files import RUN_ID
from anyrt.traces.records import RESUMABLE

SEARCHED_RUNS = 10_000
_SEARCHED = ("title", "program", "errorType", "errorMessage", "id")
_STORE_WORDS = 4  # a filter has 20 patterns at most, and a word takes one for each field
# The queue's states behind each status of a run that has not ended.
UNENDED: dict[str, tuple[State, ...]] = {
    "running": ("running",),
    "queued": ("queued", "held"),
    "waiting": ("waiting", "stopping"),
}
# An envelope, a trigger and the metrics say `error` where a summary says `FAILED`.
_STATUSES = {"failed": "FAILED", "error": "FAILED"} | {
    same: same for same in ("", "ok", "interrupted", *UNENDED)
}
_BAD_CURSOR = "bad query: before is the `next` of an earlier page"


def checked(query: ListQuery) -> ListQuery:
    """With `status` spelled as in a summary."""
    if query.status.lower() not in _STATUSES:
        statuses = "ok, FAILED, interrupted, running, queued or waiting"
        raise ApiError(400, f"bad query: status is {statuses}")
    if "\0" in query.parent + query.trigger_id + query.before:
        raise ApiError(400, "bad query: an id has no NUL character")
    query = replace(query, status=_STATUSES[query.status.lower()])
    try:
        if query.day and not 1970 <= date.fromisoformat(query.day).year < 9999:
            raise ValueError
    except ValueError:
        raise ApiError(400, "bad query: day is a date such as 2027-03-02") from None
    if query.before and "~" not in query.before:
        raise ApiError(400, _BAD_CURSOR)
    if query.parent or query.status in UNENDED:
        _place(query.before)
    return query


class Listings:
    """Each `query` must have been `checked`."""

    def __init__(self, device: Device) -> None:
        self._device, self._queue = device, device.scheduler.queue
        self._runner, self._summaries = device.runner, device.agent.runs

    async def listing(self, query: ListQuery) -> Object:
        """Finished runs come in the order in which they ended, so a page never shifts."""
        rows, following = await self._from_queue(query)
        if query.parent:
            finished = await self._with_summaries([r for r in rows if r["status"] not in UNENDED])
        elif query.status in UNENDED:
            finished = []
        else:
            page, following = await self._finished(query)
            finished = list(map(_public, page))
        ended = {row["runId"] for row in finished}
        start, end = self._bounds(query)
        live = [
            row for row in rows if row["runId"] not in ended and start <= row["startedAt"] < end
        ]
        return {"live": live, "runs": finished, "next": following}

    async def version(self, query: ListQuery) -> object:
        """Something that changes whenever the listing does, and costs less."""
        newest = await self._summaries.query(sort=["-_ver.id"], limit=1)
        return newest, await self._from_queue(query)

    async def one(self, run_id: str) -> Object | None:
        if live := self._runner.live.get(run_id):
            entry = None
            with suppress(Unavailable):
                entry = await self._queue.read(entries.find, run_id)
            return self._running(live, entry)
        entry = await self._queue.read(entries.find, run_id)
        if entry and entry.state != "ended" and entry.origin in RESUMABLE:
            return _described(entry)
        if row := await self._summaries.get(run_id):
            return _public(row) | ({"parent": entry.parent} if entry and entry.parent else {})
        return _described(entry) if entry else None

    async def children(self, run_id: str) -> dict[str, int]:
        counts = Counter[str]()
        with suppress(Unavailable):  # a run that is under way can be watched through an outage
            for state, status, count in await self._queue.read(views.count_children, run_id):
                counts[_status(state, status)] += count
        return dict(sorted(counts.items()))

    def _bounds(self, query: ListQuery) -> tuple[float, float]:
        if not query.day:
            return -math.inf, math.inf
        start = datetime.combine(
            date.fromisoformat(query.day), time(), ZoneInfo(self._device.timezone)
        )
        return start.timestamp(), (start + timedelta(days=1)).timestamp()

    async def _from_queue(self, query: ListQuery) -> tuple[list[Object], str | None]:
        """A page, if the query is for the queue alone; else the newest of each status."""
        if query.parent or query.status in UNENDED:
            return await self._page(query)
        if query.status or query.before:
            return [], None
        pages = [await self._page(replace(query, status=status)) for status in UNENDED]
        # A run may move on between two reads.
        return list({row["runId"]: row for rows, _ in pages for row in rows}.values()), None

    async def _page(self, query: ListQuery) -> tuple[list[Object], str | None]:
        """The first page of running runs also has those of this device that the queue lacks."""
        before, page = _place(query.before), views.Page([], None)
        with_own = query.status == "running" and not (query.before or query.parent)
        with suppress(Unavailable) if with_own else nullcontext():
            which = _selection(query, self._queue.space)
            page = await self._queue.read(views.page, which, before, query.limit)
        here = dict(self._runner.live)
        rows = [
            self._running(here.pop(entry.id), entry)
            if entry.id in here and entry.state == "running"
            else _described(entry)
            for entry in page.entries
        ]
        if with_own:
            # With a next page, a durable run that is not on this one is on that.
            rest = [r for r in here.values() if not (page.next and r.request.origin in RESUMABLE)]
            own = (self._running(run, None) for run in reversed(rest))
            rows += islice((row for row in own if _matches(row, query)), query.limit)
            rows.sort(key=itemgetter("startedAt"), reverse=True)
        return rows, page.next and f"{page.next.id}~{page.next.created_at!r}"

    async def _with_summaries(self, rows: list[Object]) -> list[Object]:
        ids = [row["runId"] for row in rows]
        found = await self._summaries.query(filter={"id": {"$in": ids}}) if ids else []
        summaries = {row["id"]: _public(row) for row in found}
        return [row | summaries.get(row["runId"], {}) for row in rows]

    async def _finished(self, query: ListQuery) -> tuple[list[Object], str | None]:
        newest_first = partial(self._summaries.query, sort=["-_ver.id", "-id"])
        conditions, searched_to = _conditions(query), None
        if query.day:
            start, end = self._bounds(query)
            conditions["startedAt"] = {"$gte": start, "$lt": end}
        if RUN_ID.fullmatch(query.q.strip()):
            conditions["id"] = query.q.strip()
        elif _words(query):  # no index serves it, so a page looks only so far back
            for oldest in await newest_first(filter=conditions, offset=SEARCHED_RUNS - 1, limit=1):
                searched_to = _cursor(oldest)
                conditions.setdefault("_ver.id", {})["$gte"] = oldest["_ver"]["id"]
            longest = sorted(_words(query), key=len)[-_STORE_WORDS:]
            # RE2 takes an escape only before ASCII punctuation, which `re.escape` goes beyond.
            words = (re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", word) for word in longest)
            conditions["$and"] = [
                {"$or": [{field: {"$regex": word, "$options": "i"}} for field in _SEARCHED]}
                for word in words
            ]
        rows = await newest_first(filter=conditions, limit=query.limit + 1)
        page = rows[: query.limit]
        following = _cursor(page[-1]) if len(rows) > query.limit else searched_to
        if len(_words(query)) > _STORE_WORDS:
            wanted = " ".join(_words(query))
            texts = ([str(row.get(field) or "") for field in _SEARCHED] for row in page)
            page = list(compress(page, (views.has_words(wanted, *each) for each in texts)))
        return page, following

    def _running(self, run: LiveRun, entry: Entry | None) -> Object:
        described = describe_run(run)
        row = {
            "runId": described.pop("id"),
            "program": run.request.program,
            "device": self._device.election.device_id,
            "triggerId": run.request.trigger_id,
            "status": "running",
            **described,
        }
        return row | _described(entry) if entry and entry.state == "running" else row


def _described(entry: Entry) -> Object:
    row = {
        "runId": entry.id,
        "program": entry.program,
        "device": entry.device or "",
        "triggerId": entry.trigger_id,
        "status": _status(entry.state, entry.status),
        "title": (entry.title or entry.program)[:TITLE_CHARS],
        "startedAt": entry.created_at,
    }
    is_due = entry.wake_at == 0  # what it waited for has come, and it lacks only a device
    waits_for = None if is_due else entry.waits_for
    rest = {"endedAt": entry.ended_at, "parent": entry.parent, "waitingFor": waits_for}
    return row | {name: value for name, value in rest.items() if value is not None}


def _status(state: State, ended_as: str | None) -> str:
    if ended_as:
        return _STATUSES[ended_as]
    return next(status for status, states in UNENDED.items() if state in states)


def _selection(query: ListQuery, space: str) -> views.Selection:
    ended_as = "" if query.status in UNENDED else query.status.replace("FAILED", "error")
    return views.Selection(
        space=space,
        states=UNENDED.get(query.status) or get_args(State),
        parent=query.parent,
        trigger_id=query.trigger_id,
        program=query.program,
        text=query.q,
        status=ended_as,
    )


def _place(cursor: str) -> views.Place:
    run_id, _, created_at = cursor.partition("~")
    try:
        return views.Place(float(created_at), run_id) if cursor else views.Place()
    except ValueError:
        raise ApiError(400, _BAD_CURSOR) from None


def _matches(row: Object, query: ListQuery) -> bool:
    return (
        query.program in ("", row["program"])
        and query.trigger_id in ("", row["triggerId"])
        and views.has_words(query.q, row["runId"], row["title"], row["program"])
    )


def _words(query: ListQuery) -> list[str]:
    return query.q.replace(": ", " ").split()  # an error is shown as `type: message`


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
