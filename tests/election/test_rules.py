"""Who should be active, given what a device has seen."""

from dataclasses import replace

import pytest

from anyrt.election.rules import Heartbeats, should_claim

ALL = Heartbeats(now=100, since=0, silence_s=2, heard={"a": 99.5, "b": 99.5, "c": 99.5})
A_SILENT = replace(ALL, heard={"a": 97.9, "b": 99.5, "c": 99.5})


def claims(me, seen, winner="a", members="abc", leaving=""):
    return should_claim(me, winner, frozenset(members) - set(leaving), seen)


def test_nobody_claims_the_role_from_a_winner_that_is_there():
    assert [claims(me, ALL) for me in "abc"] == [False, False, False]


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
    assert [claims(me, **case) for me in "bc"] == [True, False]


def test_a_dead_standby_is_not_waited_for():
    assert claims("c", replace(ALL, heard={"a": 90, "b": 90}))


def look(seen, now):
    return replace(seen, now=now, since=seen.watching_since(now))


@pytest.mark.parametrize("now", [160, 100 + 86400, 100 - 3600])
def test_after_an_outage_or_a_jump_of_the_clock_the_winner_gets_a_full_lease(now):
    seen = look(ALL, now)
    for _ in range(4):
        seen = look(seen, seen.now + 0.5)
        assert not claims("b", seen)
    assert claims("b", look(seen, seen.now + 0.5))
