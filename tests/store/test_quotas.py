"""A dataset with a quota takes only so many records, of so many characters together."""

from anyrt.settings.load import load_settings
from anyrt.store.limits import Quota
from anyrt.wire.connect import open_embedded
from tests.support.daemon import write_settings
from tests.support.wire import Wire, with_limits


async def refusal(table, record_id, value):
    change = table.change(record_id, ("$set", "args", value))
    return await table.space.refused("POST", "/modify", change)


@with_limits(quotas={"agent_triggers": Quota("triggers", 3, 30_000, "")})
async def test_one_trigger_too_many_is_refused_until_another_is_deleted(space):
    table = await space.new_table("agent_triggers", idRule="user", dynamic=True, deleteBy="anyone")
    await table.upsert({name: {} for name in "abc"})
    assert await refusal(table, "d", 1) == "400 dataset.full"
    await table.delete("a")
    await table.upsert({"d": {}})
    assert (await (await space.new_table()).upsert({name: {} for name in "abcd"}))["created"] == 4


@with_limits(quotas={"agent_triggers": Quota("triggers", 3, 30_000, "")})
async def test_full_triggers_take_a_status_but_no_large_args(space):
    table = await space.new_table("agent_triggers")
    await table.upsert({"large": {"args": "x" * 29_000}, "small": {}})
    await table.upsert({name: {"lastError": "x" * 1000} for name in ("large", "small")})
    for name in "small", "new":
        assert await refusal(table, name, "x" * 9000) == "400 dataset.full"


async def test_the_store_that_settings_name_has_a_quota_of_triggers(tmp_path):
    write_settings(tmp_path)
    async with open_embedded(load_settings(tmp_path / "anybao.toml"), create=True) as client:
        table = await (await Wire(client.store).new_space()).new_table("agent_triggers")
        records = [{"id": str(n)} for n in range(20_001)]
        body = table.body(records=records, pageSize=len(records))
        assert await table.space.refused("POST", "/upsert", body) == "400 dataset.full"
