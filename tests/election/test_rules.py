"""Who should be active, given what a device has seen."""

from dataclasses import replace

import pytest

from anyrt.election.rules import Heartbeats, Verdict, verdict

ALL = Heartbeats(now=100, since=0, silence_s=2, heard={"a": 99.5, "b": 99.5, "c": 99.5})
A_SILENT = replace(ALL, heard={"a": 97.9, "b": 99.5, "c": 99.5})


def judge(me, seen, winner="a", members="abc", leaving=""):
    return verdict(
        me, winner=winner, members=frozenset(members), leaving=frozenset(leaving), seen=seen
    )


def test_the_registrys_winner_is_active_and_the_rest_stand_by():
    assert [judge(me, ALL) for me in "abc"] == [Verdict.ACTIVE, Verdict.STANDBY, Verdict.STANDBY]


@pytest.mark.parametrize(
    "case",
    [
        {"seen": A_SILENT},
        {"seen": replace(ALL, gone=frozenset("a"))},
        {"seen": ALL, "leaving": "a"},
        {"seen": ALL, "members": "bc"},
        {"seen": ALL, "members": "bc", "winner": None},
    ],
)
def test_exactly_one_standby_replaces_a_winner_that_is_not_there(case):
    assert [judge(me, **case) for me in "bc"] == [Verdict.CLAIM, Verdict.STANDBY]


def test_a_dead_standby_is_not_waited_for():
    assert judge("c", replace(ALL, heard={"a": 90, "b": 90})) == Verdict.CLAIM


def look(seen, now):
    return replace(seen, now=now, since=seen.watching_since(now))


@pytest.mark.parametrize("now", [160, 100 + 86400, 100 - 3600])
def test_after_an_outage_or_a_jump_of_the_clock_the_winner_gets_a_full_lease(now):
    seen = look(ALL, now)
    for _ in range(4):
        seen = look(seen, seen.now + 0.5)
        assert judge("b", seen) == Verdict.STANDBY
    assert judge("b", look(seen, seen.now + 0.5)) == Verdict.CLAIM
