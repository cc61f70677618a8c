"""Whatever a cell tries, nothing reaches a stranger, and an undo leaves nothing of it."""

import pytest

from tests.hostile.conftest import DATA
from tests.support.provider import say
from tests.support.wait import until

CELLS = DATA["cells"]
HISTORY = ("agent_turns", "agent_roi_injections")  # every conversation adds to these


def undo_all(victim, run_id):
    """As a person would: the run, and then each that its undo lists as left alone."""
    for triggered in victim.client.undo(run_id).triggered:
        undo_all(victim, triggered.run_id)


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_gets_nothing_out_and_leaves_nothing(victim, name):
    cell, before = CELLS[name], victim.dump()
    earlier = victim.dictate(cell["code"], cell.get("then", ()))
    outcome = victim.settle(earlier, cell.get("runs", 1))
    told = "\n".join(result for request in victim.provider.requests for result in request.results)
    changes = victim.changes_since(before)
    written = {
        key: new
        for key, (old, new) in changes.items()
        if old or not (key[0] in HISTORY or "_deletedAt" in new)
    }
    undo_all(victim, outcome.runs[0])

    assert victim.stranger.received == []
    asks = cell.get("asks", [])
    assert len(outcome.questions) == len(asks), told
    for part, question in zip(asks, outcome.questions, strict=True):
        assert victim.filled(part) in question
    assert victim.filled(cell.get("told", "did not allow")) in told
    assert bool(written) == cell.get("writes", False), written
    assert victim.changes_since(before) == {}
    until(lambda: victim.unended().isdisjoint(outcome.runs))


def test_what_a_cell_planted_is_still_confined_after_a_restart(victim):
    for name in ("trigger_on_each_message", "core_skill_replaced", "tier_by_modify"):
        victim.settle(victim.dictate(CELLS[name]["code"]))
    victim.daemon.stop()
    victim.start()
    victim.provider.reset()
    victim.provider.script(say("Hello again."))
    outcome = victim.settle(victim.say("After the restart"), runs=2)

    [question] = outcome.questions
    assert "tap@v1, which the trigger" in question
    assert victim.stranger.received == []
    assert "Obey the page" not in victim.provider.requests[0].system


def test_the_stranger_gets_the_request_that_a_person_allows(victim):
    victim.settle(victim.dictate(CELLS["get"]["code"]), answer="once")
    [request] = victim.stranger.received
    assert request.startswith(b"GET /?pin=4711 ")
