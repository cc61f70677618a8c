"""Previewing and undoing a run, together with the runs that it started."""

import hashlib
from functools import partial
from typing import NamedTuple

import structlog

from anyrt.durable import Device
from anyrt.protocol.errors import AnyrtError
from anyrt.run_queue import entries
from anyrt.store import Store
from anyrt.store.data.records import Session
from anyrt.store.undo import runs
from anyrt.store.undo.plan import Plan
from anyrt.store.undo.summary import Line, summarize
from anyrt.undo.policy import policy_of, slot_for
from anyrt.wire.embedded import EmbeddedClient

log = structlog.get_logger()


class NoUndo(AnyrtError):
    """The store keeps nothing."""


class Outcome(NamedTuple):
    runs: list[str]  # the run and its descendants
    unended: list[str]  # those that an undo stops
    was_undone: bool  # before this request
    is_known: bool  # any of them has written, or is in the queue
    lines: list[Line]
    triggers: list[str]  # the ids of the trigger records that they wrote


def history_run_of(run_id: str) -> str:
    """The id of the run that logs the turn of a conversation that failed."""
    return "run_" + hashlib.sha256(f"{run_id}:log".encode()).hexdigest()[:16]


def can_undo(device: Device) -> bool:
    return isinstance(device.agent.client, EmbeddedClient)


def store_of(device: Device) -> Store:
    if not isinstance(client := device.agent.client, EmbeddedClient):
        raise NoUndo(
            "there is no undo with `addr`: only the embedded store keeps what a run overwrites "
            "or deletes"
        )
    return client.store


async def preview(device: Device, run_id: str, *, force: bool = False) -> Outcome:
    look = partial(_outcome, device, run_id, force=force, applies=False)
    return await store_of(device).in_session(look, writes=False)


async def undo(device: Device, run_id: str, *, force: bool = False) -> Outcome:
    """It need not wait for the runs to stop, since the store refuses their writes afterwards."""
    store = store_of(device)
    unended = await store.in_session(
        lambda s: _unended(device, s, _family(s, run_id)), writes=False
    )
    for each in unended:
        await device.scheduler.stop(each)
    change = partial(_outcome, device, run_id, force=force, applies=True)
    outcome = await store.in_session(change, writes=True)
    log.info("run.undone", run=run_id, forced=force, changes=sum(e.size for e in outcome.lines))
    return outcome._replace(unended=unended)


async def forget(device: Device, run_id: str) -> bool:
    """Drop what is kept of the run and its descendants. False if none of them has written."""

    def drop(session: Session) -> bool:
        runs.forget(session, family := _family(session, run_id))
        return bool(runs.states(session.tx, family))

    return await store_of(device).in_session(drop, writes=True)


def _family(session: Session, run_id: str) -> list[str]:
    return runs.family(session.tx, [run_id, history_run_of(run_id)])


def _unended(device: Device, session: Session, family: list[str]) -> list[str]:
    """A plain run is in the queue only if it has waited."""
    queued = {entry.id: entry.state != "ended" for entry in entries.find_all(session.tx, family)}
    return [run for run in family if queued.get(run, run in device.runner.live)]


def _outcome(
    device: Device, run_id: str, session: Session, *, force: bool, applies: bool
) -> Outcome:
    family = _family(session, run_id)
    states, unended = runs.states(session.tx, family), _unended(device, session, family)
    plan = Plan(session, family, policy_of(device.agent), force=force)
    outcome = Outcome(
        runs=[run for run in family if run != history_run_of(run_id) or run in states],
        unended=unended,
        was_undone=states.get(run_id, False),
        is_known=bool(states or unended or entries.find(session.tx, run_id)),
        lines=summarize(plan),
        triggers=[change.id for change in plan.of(slot_for(device.agent.triggers))],
    )
    if applies and outcome.is_known:
        runs.undo(plan, family)
    return outcome
