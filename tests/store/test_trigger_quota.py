"""The store refuses more triggers than a daemon can follow."""

from anyrt.store.data import trigger_quota


async def refusal(table, record_id, value):
    change = table.change(record_id, ("$set", "args", value))
    return await table.space.refused("POST", "/modify", change)


async def test_one_trigger_too_many_is_refused_until_another_is_deleted(space, monkeypatch):
    monkeypatch.setattr(trigger_quota, "MAX_TRIGGERS", 3)
    table = await space.new_table("agent_triggers", idRule="user", dynamic=True, deleteBy="anyone")
    await table.upsert({name: {} for name in "abc"})
    assert await refusal(table, "d", 1) == "400 dataset.full"
    await table.delete("a")
    await table.upsert({"d": {}})


async def test_full_triggers_take_stamps_but_no_large_args(space, monkeypatch):
    monkeypatch.setattr(trigger_quota, "MAX_CHARS", 30_000)
    table = await space.new_table("agent_triggers")
    await table.upsert({"large": {"args": "x" * 29_000}, "small": {}})
    await table.upsert({name: {"lastError": "x" * 1000} for name in ("large", "small")})
    for name in "small", "new":
        assert await refusal(table, name, "x" * 9000) == "400 dataset.full"
