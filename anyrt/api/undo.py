"""The handlers of `/undo` and `/runs/:id/undo`."""

from functools import partial

from anyrt.api.handlers import Handlers
from anyrt.api.http import ApiError
from anyrt.client import requests, routes
from anyrt.client.replies import Undo, Undoable, UndoLine
from anyrt.durable import Device
from anyrt.run_queue import entries
from anyrt.store.data.keeping import KEPT_DAYS
from anyrt.store.data.records import Session
from anyrt.store.undo import runs
from anyrt.triggers.ids import trigger_id_of
from anyrt.undo import undoer

MAX_LINES = 200
MAX_RUNS = 100


def bind(handle: Handlers, device: Device) -> None:
    @handle(routes.list_undoable)
    async def listing(query: requests.UndoableQuery) -> list[Undoable]:
        def read(session: Session) -> list[Undoable]:
            return _described(session, runs.listing(session.tx, query.limit, query.run_id))

        return await undoer.store_of(device).in_session(read, writes=False)

    @handle(routes.preview_undo)
    async def preview(run_id: str, query: requests.UndoOptions) -> Undo:
        outcome = await undoer.preview(device, _checked(run_id), force=query.force)
        return await _reply(device, run_id, outcome)

    @handle(routes.undo_run)
    async def undo(run_id: str, body: requests.UndoOptions) -> Undo:
        outcome = await undoer.undo(device, _checked(run_id), force=body.force)
        return await _reply(device, run_id, outcome)

    @handle(routes.forget_run)
    async def forget(run_id: str) -> None:
        if not await undoer.forget(device, _checked(run_id)):
            raise _nothing_kept(run_id)


def _checked(run_id: str) -> str:
    if not run_id.isprintable():
        raise _nothing_kept(run_id)
    return run_id


def _nothing_kept(run_id: str) -> ApiError:
    return ApiError(
        404,
        f"nothing is kept of a run {run_id[:80]!r}. Only what a confined run wrote to the store "
        f"can be undone, for {KEPT_DAYS} days; `anyrt undo` lists those runs",
    )


async def _reply(device: Device, run_id: str, outcome: undoer.Outcome) -> Undo:
    if not outcome.is_known:
        raise _nothing_kept(run_id)
    triggered = partial(_triggered, run_id, list(map(trigger_id_of, outcome.triggers)))
    store = undoer.store_of(device)
    return Undo(
        run_id=run_id,
        was_undone=outcome.was_undone,
        changes=[
            UndoLine(did=did, count=count, what=what, names=names, stays=obstacle)
            for did, count, what, names, obstacle in outcome.lines[:MAX_LINES]
        ],
        more_changes=len(outcome.lines[MAX_LINES:]),
        children=len(outcome.runs) - 1,
        unended=outcome.unended[:MAX_RUNS],
        triggered=await store.in_session(triggered, writes=False) if outcome.triggers else [],
    )


def _triggered(run_id: str, triggers: list[str], session: Session) -> list[Undoable]:
    entry = entries.find(session.tx, run_id)
    found = runs.triggered_by(session.tx, triggers, entry.created_at if entry else 0, MAX_RUNS)
    return _described(session, [each for each in found if each.run != run_id])


def _described(session: Session, found: list[runs.Kept]) -> list[Undoable]:
    queued = {entry.id: entry for entry in entries.find_all(session.tx, [k.run for k in found])}
    return [
        Undoable(
            run_id=each.run,
            program=entry.program if (entry := queued.get(each.run)) else each.program,
            title=entry.title if entry else None,
            at=each.at,
            writes=each.writes,
            kept_bytes=each.chars,
        )
        for each in found
    ]
