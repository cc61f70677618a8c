"""The runs of a trigger that a confined run wrote ask in that run's name."""

from anyrt.run_queue import entries
from anyrt.traces.records import Asked, Confined
from tests.permissions.test_store_writes import TRIGGERS, cell
from tests.support.wait import eventually

PLANT = f"""
def plant(name, code, **more):
    p.create_program(S, {{"name": name, "source": code}})
    job = {{"kind": "once", "spec": {{"at": now()}}, "program": name + "@v1"}} | more
    raw("post", "modify", {TRIGGERS}, records=op("$set", "", job, name))
"""


def fetching(web):
    return f'def main(args): http.get("{web.url}/ok")'


async def settled_runs(device, prefix, count):
    """The runs of these triggers, once there are so many and each is parked or has ended."""

    def find(tx):
        rows = tx.rows("SELECT id FROM runs WHERE trigger_id LIKE ?", (f"{prefix}%",))
        found = entries.find_all(tx, [each for (each,) in rows])
        settled = [each.id for each in found if each.is_parked or each.state == "ended"]
        return len(settled) == count and settled

    return await eventually(lambda: device.queue.read(find))


async def test_many_triggers_cannot_flood_the_person(device, web):
    planter = 'def main(args): use("agent:programs@v1").schedule("many0@v1", in_s=0.01)'
    code = f"""
for n in range(4):
    plant(f"many{{n}}", {fetching(web)!r})
plant("many_more", {planter!r})
"""
    await device.unasked(cell(PLANT + code))
    runs = await settled_runs(device, "", 6)
    asked = await device.open_questions()
    assert len(asked) == 3
    for question in asked:
        await device.grants.answer(question.id, "deny")
    for run_id in runs:
        await device.scheduler.ended(run_id)
    assert sum(len(device.lines(run_id, Asked)) for run_id in runs) == 3
    assert not web.seen


async def test_a_denial_holds_for_a_trigger_and_for_its_retries(device, web):
    code = f"""
try:
    http.get("{web.url}/ok")
except EffectError:
    plant("again", {fetching(web)!r}, retry={{"attempts": 3, "backoffS": 0}})
"""
    await device.asks(cell(PLANT + code))
    for run_id in await settled_runs(device, "again", 3):
        assert "did not allow" in (await device.scheduler.ended(run_id)).error["message"]
        assert device.lines(run_id, Confined)[0].why == "trigger"
    assert not web.seen
