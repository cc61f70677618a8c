"""The state machine of a claim. No I/O.

A trigger or a chat has one cursor, which devices change only by compare-and-swap. The rules:

- One swap moves the cursor past an input and puts a claim in it. Only then is the run submitted.
- While there is a claim, nothing else is claimed, so runs never overlap.
- The scheduler takes the run to its end, through any crash and on whichever device.
- The claim is released only when all that follows from the run's end has been done.

So whoever reads the cursor after a crash, a takeover or a lost reply finds one of these states.
"""

import time
from enum import Enum, auto
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from anyrt.traces.files import new_run_id


class Claim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The duty of one device to submit one run and finish it. A subclass adds the run's input."""

    device: str
    run: str = field(default_factory=new_run_id)
    at: float = field(default_factory=time.time)
    attempt: int = 0  # grows each time that it is taken up, so that a swap decided before fails
    waiting: str | None = None  # why the run is to be made later; no device is making it
    # Its run goes in a queue that all devices see, so one that is not there has done nothing.
    shared: bool = False
    # For the others, whose runs only their own device can know of:
    acted: int = 0  # not 0 once the run has changed something
    lost_on: str | None = None  # the dead device from which `device` took the claim, to end it

    def restarted(self, device: str) -> Self:
        return replace(self, device=device, attempt=self.attempt + 1, waiting=None)

    def postponed(self, cause: str) -> Self:
        """For a new run of the same input, to be made later."""
        return replace(self, run=new_run_id(), acted=0, waiting=cause, lost_on=None)

    def is_for(self, run_id: str, device: str) -> bool:
        return (self.run, self.device) == (run_id, device)


class State(Enum):
    FREE = auto()  # no claim, or one that is waiting
    UNSUBMITTED = auto()  # this device's, and nothing shows that the run began
    OPEN = auto()  # this device's, and its run is queued, under way or parked
    ENDED = auto()  # this device's, and it is known how the run ended
    LOST = auto()  # this device's, and the run may have made changes, but is in no queue here
    IN_REACH = auto()  # another device's, whose run this one can see to its end
    ELSEWHERE = auto()  # another device's, which is alive and alone knows of the run
    ORPHANED = auto()  # the same, but that device is dead


class Role(Enum):
    OWNER = auto()  # of the trigger or chat
    STANDBY = auto()
    STOPPING = auto()


class Action(Enum):
    CLAIM = auto()  # the next input, and submit its run
    SUBMIT = auto()
    WAIT = auto()  # to be told of the run's end
    FINISH = auto()  # do what follows from the run's end, and release the claim
    ADOPT = auto()  # make the claim this device's
    POLL = auto()
    INHERIT = auto()  # adopt it as lost, so that the dead device cannot resume its run
    IDLE = auto()


# fmt: off
NEXT_ACTION = {
    #                   Role.OWNER      Role.STANDBY   Role.STOPPING
    State.FREE:        (Action.CLAIM,   Action.IDLE,   Action.IDLE),
    State.UNSUBMITTED: (Action.SUBMIT,  Action.SUBMIT, Action.IDLE),
    State.OPEN:        (Action.WAIT,    Action.WAIT,   Action.IDLE),
    State.ENDED:       (Action.FINISH,  Action.FINISH, Action.FINISH),
    State.LOST:        (Action.FINISH,  Action.FINISH, Action.IDLE),
    State.IN_REACH:    (Action.ADOPT,   Action.IDLE,   Action.IDLE),
    State.ELSEWHERE:   (Action.POLL,    Action.IDLE,   Action.IDLE),
    State.ORPHANED:    (Action.INHERIT, Action.IDLE,   Action.IDLE),
}
# fmt: on


def next_action(state: State, role: Role) -> Action:
    return NEXT_ACTION[state][role.value - 1]


def state_of(claim: Claim | None, me: str, *, alive: bool, queued: bool, ended: bool) -> State:
    """`alive` is said of the claim's device, `queued` (in this device's queue) of its run."""
    if claim is None or claim.waiting:
        return State.FREE
    if claim.device != me:
        if queued or (claim.shared and not alive):
            return State.IN_REACH
        return State.ELSEWHERE if alive else State.ORPHANED
    if ended:
        return State.ENDED
    if claim.lost_on:
        return State.LOST
    if queued:
        return State.OPEN
    return State.LOST if claim.acted else State.UNSUBMITTED
