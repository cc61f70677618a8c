"""A cursor's handle, on a real store."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from anyrt.chat.responder import ChatProgress
from anyrt.durable import Coordinator, Cursor
from anyrt.durable.cursors import Moved
from anyrt.store import Store
from anyrt.store.coordination import Coordination
from anyrt.triggers.progress import Progress

MARK = {"version": "v1", "id": "m1"}
CHAT_CLAIM = {"run": "run_1", "device": "a", "message": MARK, "inherited": False, "boots": 1}
TRIGGER_CLAIM = {"run": "run_1", "device": "a", "at": 1.5, "slot": 1.0, "attempt": 2}


@pytest.fixture
async def coordinator(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    async with Store.open(url, key_file=tmp_path / "key", device_id="a", create=True) as store:
        yield Coordinator(Coordination(store.db, "a"), "space")


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (ChatProgress, {"after": MARK, "claim": CHAT_CLAIM, "agent_turns": 0}),
        (Progress, {"key": "k", "origin": 1, "through": 1, "claim": TRIGGER_CLAIM}),
    ],
)
async def test_a_claim_that_a_released_version_stored_is_read_and_released(
    coordinator, kind, stored
):
    await coordinator.advance("c", None, json.dumps(stored))
    cursor = Cursor(coordinator, "c", kind)
    held = await cursor.load()
    assert (held.claim.run, held.claim.device, held.claim.acted) == ("run_1", "a", 0)
    await cursor.save(replace(held, claim=None))
    assert await cursor.peek() == replace(held, claim=None)


async def test_a_save_fails_once_another_handle_has_written_and_an_update_does_not(coordinator):
    ours, theirs = (Cursor(coordinator, "c", list[int]) for _ in range(2))
    await ours.save([1])
    await theirs.update(lambda old: [*old, 2])
    with pytest.raises(Moved):
        await ours.save([9])
    await asyncio.gather(*(each.update(lambda old: [*old, 3]) for each in (ours, theirs)))
    assert await ours.load() == [1, 2, 3, 3]
    await ours.save([])
    assert await coordinator.read_all("") == {}
