"""Races that a dispatcher must survive, staged on a real store with a stand-in for the daemon."""

import asyncio
from types import SimpleNamespace

import pytest

from anyrt.durable import Coordinator, Dispatcher
from anyrt.store import Store
from anyrt.store.coordination import Coordination
from anyrt.triggers.progress import Progress, TriggerClaim, progress_cursor
from tests.support.wait import eventually


@pytest.fixture
async def db(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    async with Store.open(url, key_file=tmp_path / "key", device_id="me", create=True) as store:
        yield store.db


class Owner(Dispatcher):
    """Thinks that it is active and that every other device is dead."""

    next_input = request_for = finish = None

    async def look_up(self, claim):
        return None, None

    def __init__(self, db):
        device = SimpleNamespace(
            runner=SimpleNamespace(draining=False),
            election=SimpleNamespace(device_id="me", active=True, pruned=False, alive="me".__eq__),
        )
        cursor = progress_cursor(Coordinator(Coordination(db, "me"), "space"), "t")
        super().__init__(device, asyncio.TaskGroup(), cursor)
        self.record = {"id": "t"}


async def test_a_leader_that_was_frozen_takes_no_claim_from_its_successor(db):
    assert await Coordination(db, "successor").lead([])
    frozen, claim = Owner(db), TriggerClaim(device="successor")
    await frozen.cursor.save(Progress(claim=claim))
    async with frozen.tasks:
        frozen.wake()
        await eventually(lambda: frozen.stale or frozen.cursor.value.claim != claim)
        frozen.task.cancel()
    assert (await frozen.cursor.peek()).claim == claim
