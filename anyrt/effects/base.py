"""What an effect is: a function from a `Call` to an output. `daemon/wiring.py` lists them all."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from anyrt.effects.loaded import Loaded
from anyrt.permissions.needs import PROGRAM, Need
from anyrt.protocol.keys import convert
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.traces.blobs import Blobs
from anyrt.traces.records import Confined, EffectMeta, Origin, new_meta

T = TypeVar("T")
Listener = Callable[[bytes], None]
_NO_NEEDS: Mapping[Need, float] = MappingProxyType({})


class EffectError(Exception):
    """An effect failed. The program gets an `EffectError` with the same type and message."""

    def __init__(self, type_: str, message: str) -> None:
        super().__init__(f"{type_}: {message}")
        self.type = type_
        self.message = message


class CutShort(EffectError):
    """A request failed after its server may have begun to work on it."""


class Pending(Exception):
    """An effect that `waits` has no answer yet.

    It is performed again at `waits_for["until"]`, or when the run has `news`. Meanwhile the run may
    be parked. People are shown `waits_for`.
    """

    def __init__(self, waits_for: Object) -> None:
        self.waits_for = waits_for


@dataclass(frozen=True, slots=True)
class Access:
    """What a call may change, which decides how it is recorded and resumed."""

    mutates: bool  # the trace's `class`
    repeatable: bool  # may be performed again if a crash hid its outcome


READ = Access(mutates=False, repeatable=True)
WRITE = Access(mutates=True, repeatable=False)
IDEMPOTENT_WRITE = Access(mutates=True, repeatable=True)


@dataclass(kw_only=True, slots=True)
class Scope:
    """What effects share within one run."""

    run_id: str
    blobs: Blobs
    origin: Origin = "api"
    program: str = ""
    trigger_id: str | None = None
    device: str = ""
    limits: Object = field(default_factory=dict)  # as they were asked for; children inherit them
    context: Object = field(default_factory=dict)  # the same
    token: str | None = None  # with which this device holds its row in the queue
    has_row: bool = False  # a plain run has none until it needs one
    news: asyncio.Event | None = None  # while it waits in place; set it to have it look again
    started_at: float = 0
    mailbox: list[Object] = field(default_factory=list)
    fuel_budget: int = 0
    fuel_used: int = 0
    inline: tuple[str, str] | None = None  # the spec and source that came with the request
    modules: Loaded = field(default_factory=Loaded)
    # Secret refs that this run found missing or rejected, for the chat to ask for.
    wanted_secrets: set[str] = field(default_factory=set)
    # Told of each write that the store took: the route's ids, the request's body, the reply's.
    on_write: Callable[[Mapping[str, str], Object | None, bytes], None] | None = None
    # With `addr`, hashes of the lines and values that it added, and so may overwrite unasked.
    added: set[bytes] = field(default_factory=set)
    # Given what masks secrets in a reply's bytes; may give what is to hear them as they arrive.
    on_reply: Callable[[Callable[[bytes], bytes]], Listener | None] | None = None
    processes: set[str] = field(default_factory=set)  # the bars that it has left running
    confined: Confined | None = None  # None while the run is trusted
    ran_cell: bool = False  # it has called `subcell`, or may have before a resume
    on_confined: Callable[[Confined], None] = lambda confined: None  # records it

    def confine(self, why: str, *, holders: tuple[str, ...] = (), written_at: float = 0) -> None:
        """Confine the run for good. Of one that is confined, only `written_at` can still rise."""
        holders = holders or (PROGRAM + self.program,)
        confined = self.confined or Confined(why=why, holders=holders, since=self.run_id)
        self._set(replace(confined, written_at=max(confined.written_at, written_at)))

    def inherit(self, passed: Confined) -> None:
        """Begin confined, with the grants of whoever started it and those of its own program."""
        holders = tuple(dict.fromkeys((*passed.holders, PROGRAM + self.program)))
        self._set(replace(passed, holders=holders, since=passed.since or self.run_id))

    def _set(self, confined: Confined) -> None:
        if confined != self.confined:
            self.confined = confined
            self.on_confined(confined)


class Call(msgspec.Struct):
    """One call of an effect. The stages of `runs.chain` fill in the fields after `seq`."""

    payload: Object
    scope: Scope
    name: str = ""
    seq: int = 0  # the number of its record
    key: str = ""  # the hash of its name and payload
    access: Access = READ
    meta: EffectMeta = msgspec.field(default_factory=new_meta)  # goes into its record
    begun_at: float = 0  # of an effect that `waits`: when any attempt first made this call
    replayed: Sequence[Json] = ()  # of a batch: the results that an earlier attempt recorded
    in_batch: bool = False  # others may be under way beside it, so it must not park the run
    approved: Mapping[Need, float] = _NO_NEEDS  # by a person, with when they were asked
    refusal: WireError | None = None  # why its needs are unknown; the reply to a store write

    @property
    def once(self) -> str:
        """Names this call of this run, and stays the same after a resume."""
        return f"{self.scope.run_id}:{self.seq}"


Perform = Callable[[Call], Awaitable[Json]]


@dataclass(frozen=True, slots=True)
class Effect:
    """`perform` may be cancelled at any await, and fails only with `EffectError`."""

    perform: Perform
    access: Access | Callable[[Object], Awaitable[Access]] = READ
    waits: bool = False  # it may raise `Pending`
    # What a person must have allowed before a confined run's call is performed.
    needs: Callable[[Call], Awaitable[Sequence[Need]]] | None = None


def is_due_to_outage(error: EffectError) -> bool:
    """Whether it was raised in answer to a store that is down or a disk that is full."""
    if isinstance(cause := error.__context__, WireError):
        return cause.status == 503
    return isinstance(cause, OSError) and cause.errno == errno.ENOSPC


def parse(payload: Object, shape: type[T]) -> T:
    """A payload as a typed value, or the `TypeError` effect failure that says what is wrong."""
    try:
        return convert(payload, shape)
    except msgspec.ValidationError as error:
        raise EffectError("TypeError", str(error)) from None
