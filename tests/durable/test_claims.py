"""The state machine's rules, for every claim and role."""

from itertools import product

import pytest

from anyrt.durable.claims import NEXT_ACTION, Action, Claim, Role, State, next_action, state_of

CLAIMS = [
    Claim(device=device, acted=acted, waiting=waiting, lost_on=lost_on, shared=shared)
    for device, acted, waiting, lost_on, shared in product(
        ("me", "other"), (0, 9), (None, "the disk is full"), (None, "dead"), (False, True)
    )
]
CASES = [
    (claim, role, {"alive": alive, "queued": queued, "ended": ended})
    for claim, role in product([None, *CLAIMS], Role)
    for alive, queued, ended in product((False, True), repeat=3)
]


def cases_of(*actions):
    found = [c for c in CASES if next_action(state_of(c[0], "me", **c[2]), c[1]) in actions]
    assert found
    return found


def test_every_state_has_an_action_for_every_role():
    assert {state: len(row) for state, row in NEXT_ACTION.items()} == dict.fromkeys(
        State, len(Role)
    )
    assert {action for row in NEXT_ACTION.values() for action in row} == set(Action)


def test_only_the_owner_claims_and_never_beside_a_run():
    for claim, role, _ in cases_of(Action.CLAIM):
        assert role is Role.OWNER
        assert claim is None or claim.waiting


def test_a_run_that_may_have_made_changes_is_never_started_again():
    for claim, _, seen in cases_of(Action.SUBMIT):
        assert not (claim.acted or claim.lost_on or seen["queued"] or seen["ended"])


def test_a_device_submits_and_finishes_only_its_own_claims():
    own = Action.SUBMIT, Action.WAIT, Action.FINISH
    assert {claim.device for claim, _, _ in cases_of(*own)} == {"me"}


def test_a_run_is_given_up_only_by_the_owner_and_only_if_a_dead_device_alone_knew_of_it():
    for claim, role, seen in cases_of(Action.INHERIT):
        assert role is Role.OWNER
        assert not (seen["alive"] or seen["queued"] or claim.shared)


def test_a_run_in_the_queue_is_never_polled():
    assert not any(seen["queued"] for _, _, seen in cases_of(Action.POLL))


def test_a_stopping_device_only_finishes_what_has_ended():
    busy = set(Action) - {Action.IDLE}
    assert all(seen["ended"] for _, role, seen in cases_of(*busy) if role is Role.STOPPING)


@pytest.mark.parametrize("claim", CLAIMS[:8])
def test_a_postponed_claim_is_free_and_its_restart_is_a_new_run(claim):
    waiting = claim.postponed("the store is down")
    nothing = {"alive": True, "queued": False, "ended": False}
    assert state_of(waiting, "other", **nothing) is State.FREE
    again = waiting.restarted("other")
    assert state_of(again, "other", **nothing) is State.UNSUBMITTED
    assert again.run != claim.run
