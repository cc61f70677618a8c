"""The state machine of a durable run. No I/O.

A trigger or a chat has one cursor, which devices change only by compare-and-swap. The rules:

- One swap moves the cursor past an input and puts a claim in it. Only then does the run start.
- While there is a claim, nothing else is claimed, so runs never overlap.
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
    """The right of one device to make one run. A subclass adds which input the run is for."""

    device: str
    run: str = field(default_factory=new_run_id)
    at: float = field(default_factory=time.time)
    attempt: int = 0  # grows at each restart, so that a takeover decided just before it fails
    acted: int = 0  # how many bytes its trace had at the run's latest change; 0 before the first
    waiting: str | None = None  # why the run could not be made; no device is making it
    lost_on: str | None = None  # the dead device from which `device` took the claim, to end it

    def restarted(self, device: str) -> Self:
        return replace(self, device=device, attempt=self.attempt + 1, waiting=None)

    def postponed(self, cause: str) -> Self:
        """For a new run of the same input, to be made later."""
        return replace(self, run=new_run_id(), acted=0, waiting=cause, lost_on=None)

    def is_held(self, held: "Claim | None") -> bool:
        """Whether a cursor that holds `held` still gives this run to this device."""
        return held is not None and (held.run, held.device) == (self.run, self.device)


class State(Enum):
    FREE = auto()  # no claim, or one that is waiting
    UNSTARTED = auto()  # this device's, and nothing shows that the run began
    SUSPENDED = auto()  # this device's, and its trace is open
    ENDED = auto()  # this device's, and it is known how the run ended
    LOST = auto()  # this device's, and the run may have made changes, but it has no trace here
    ELSEWHERE = auto()  # another device's, which is alive
    ORPHANED = auto()  # another device's, which is dead


class Role(Enum):
    OWNER = auto()  # of the trigger or chat
    STANDBY = auto()
    STOPPING = auto()


class Action(Enum):
    CLAIM = auto()  # the next input, and start its run
    START = auto()
    RESUME = auto()
    FINISH = auto()  # do what follows from the run's end, and release the claim
    POLL = auto()
    INHERIT = auto()  # make the claim this device's, so that the dead one cannot resume its run
    IDLE = auto()


# fmt: off
NEXT_ACTION = {
    #                 Role.OWNER      Role.STANDBY   Role.STOPPING
    State.FREE:      (Action.CLAIM,   Action.IDLE,   Action.IDLE),
    State.UNSTARTED: (Action.START,   Action.START,  Action.IDLE),
    State.SUSPENDED: (Action.RESUME,  Action.RESUME, Action.IDLE),
    State.ENDED:     (Action.FINISH,  Action.FINISH, Action.FINISH),
    State.LOST:      (Action.FINISH,  Action.FINISH, Action.IDLE),
    State.ELSEWHERE: (Action.POLL,    Action.IDLE,   Action.IDLE),
    State.ORPHANED:  (Action.INHERIT, Action.IDLE,   Action.IDLE),
}
# fmt: on


def next_action(state: State, role: Role) -> Action:
    return NEXT_ACTION[state][role.value - 1]


def state_of(claim: Claim | None, me: str, *, alive: bool, suspended: bool, ended: bool) -> State:
    """`alive` is said of the claim's device, `suspended` and `ended` of its run."""
    if claim is None or claim.waiting:
        return State.FREE
    if claim.device != me:
        return State.ELSEWHERE if alive else State.ORPHANED
    if suspended:
        return State.SUSPENDED
    if ended:
        return State.ENDED
    return State.LOST if claim.acted or claim.lost_on else State.UNSTARTED
