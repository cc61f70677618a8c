"""The lines of a trace. Recorded values stay encoded until someone asks for them."""

import hashlib
from contextlib import suppress
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Raw, Struct

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.frames import PACKAGE_PIN, Package
from anyrt.protocol.values import Json, Object

SCHEMA = 2
NULL = Raw(b"null")
MODEL_SPAN = "llm.chat"
CELL_SPAN = "cell"
CONFINED = "confined"  # the key of a run's context under which it inherits a `Confined`
OPENING_RECORDS = 2  # kernel.boot and runtime.get, which the host records by itself

Origin: TypeAlias = Literal["api", "cli", "trigger", "chat", "background", "child"]
RESUMABLE: tuple[Origin, ...] = ("chat", "trigger", "child", "background")  # the durable ones

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=2**37)]  # within what `datetime` can show

# What msgspec raises on text that is not JSON of the wanted shape.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class TraceError(AnyrtError):
    """A trace is missing, or damaged where it was needed."""


class Part(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Failure(Part, kw_only=True):
    type: str
    message: str
    traceback: str | None = None


class Tokens(Struct, frozen=True, rename="camel"):
    in_: Count = msgspec.field(default=0, name="in")
    out: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        mine, theirs = msgspec.structs.astuple(self), msgspec.structs.astuple(other)
        # The store refuses larger integers, and with one the other summaries of the same write.
        return Tokens(*(min(a + b, 2**53) for a, b in zip(mine, theirs, strict=True)))


class Charge(Part, kw_only=True):
    """What one call to a model used and cost, as the host read it."""

    usd: float
    estimated: bool = False  # the price or the usage is not known
    model: str | None = None
    tokens: Tokens = Tokens()


class Run(Part, kw_only=True):
    """All that it takes to start the run again."""

    id: str
    program: str
    host: str
    started_at: Seconds
    seed: str
    args: Json | msgspec.UnsetType = msgspec.UNSET
    args_text: str | None = None  # `args` as given, where sorting its keys changed it
    source: str | None = None
    origin: Origin | None = None
    device: str = ""
    python: str = ""
    timezone: str = ""  # the user's; traces from before zones have none
    limits: Object = {}
    trigger_id: str | None = None
    title: str | None = None
    context: Object = {}
    mock: Json = None
    replay_of: str | None = None


class Line(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


class Header(Line, kw_only=True, tag="header"):
    schema: int
    run: Run


class Step(Line, kw_only=True):
    """A numbered record."""

    seq: Count
    cell: str | None
    printed: str = ""  # what the program printed since the step before
    spilled: tuple[Literal["input", "output", "value"], ...] = ()  # fields that hold a blob ref
    blobs: tuple[str, ...] = ()


class EffectMeta(Part, kw_only=True):
    dur_ms: Count
    mocked: bool
    class_: Literal["read", "mutate"] = msgspec.field(name="class")
    hosted: bool = False  # written by the host as the run ended; the program never saw it
    mock: Object | None = None
    outage: bool = False  # it failed because the store was down or the disk was full
    charge: Charge | None = None


def new_meta() -> EffectMeta:
    """Its fields have no defaults, since a field at its default is left out of a record."""
    return EffectMeta(dur_ms=0, mocked=False, class_="read")


class Performed(Step, kw_only=True):
    effect: str
    input: Raw
    key: str
    output: Raw
    error: Failure | None
    meta: EffectMeta
    span: str | None = None


class EffectRecord(Performed, kw_only=True, tag="effect"):
    pass


class Early(Performed, kw_only=True, tag="early"):
    """An item of a batch that finished before its turn, kept so that a resume has its answer."""


class Pin(Step, kw_only=True, tag="pin"):
    """A value that depends on the interpreter, as the program had it before record `seq`."""

    name: str
    key: str
    output: Raw  # a string of JSON text, in which keys keep their order
    input: Raw = Raw()

    def package(self) -> Package | None:
        """The installed package that it tells of, if it does."""
        if self.name == PACKAGE_PIN:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(msgspec.json.decode(self.output, type=str), type=Package)
        return None


class SpanMeta(Part, kw_only=True):
    dur_ms: Count
    effects: Count
    mutations: Count
    kind: str | None = None
    mocked: Count = 0
    mock_filter: dict[str, int] | None = None
    hosted: bool = False
    # Of a model span: the sum of the charges inside it. Older traces have their cost only here.
    model: str | None = None
    usage: Tokens | None = None
    cost_usd: float | msgspec.UnsetType | None = msgspec.UNSET
    estimated: bool = False

    def charge(self) -> Charge:
        usd = self.cost_usd if isinstance(self.cost_usd, float) else 0
        tokens = self.usage or Tokens()
        return Charge(usd=usd, estimated=self.estimated, model=self.model, tokens=tokens)


class SpanRecord(Step, kw_only=True, tag="span"):
    phase: Literal["begin", "end"]
    span: str
    name: str
    label: str | None = None  # for people; not part of the key
    parent: str | msgspec.UnsetType | None = msgspec.UNSET
    input: Raw = Raw()
    key: str = ""
    mocking: bool = False  # its input holds a mock spec
    ok: bool | None = None
    output: Raw = Raw()
    error: Failure | msgspec.UnsetType | None = msgspec.UNSET
    meta: SpanMeta | None = None


class Metrics(Struct, kw_only=True):
    fuel_used: Count
    duration_ms: Count


class CellRecord(Step, kw_only=True, tag="cell"):
    """The last record: how the run ended."""

    ok: bool
    error: Failure | None
    interrupted: bool
    metrics: Metrics
    value: Raw = Raw()
    stopped: bool = False  # from outside, so running the program again would not end it here
    machine_fault: bool = False  # it was ended by the disk, the sandbox or a lack of memory
    outage: bool = False  # it ended in an error after an outage had failed one of its effects
    unresumable: bool = False  # it was interrupted because a resume could not go on with it

    @property
    def status(self) -> str:
        return "ok" if self.ok else "interrupted" if self.interrupted else "error"


class Intent(Line, kw_only=True, tag="intent"):
    """Record `of` is about to be performed, and must not be performed twice."""

    of: Count
    effect: str
    key: str
    at: Seconds | None = None  # when a wait began; a resume waits out the rest


class Parked(Line, kw_only=True, tag="parked"):
    """The run gave up its worker, to wait."""

    at: Seconds
    waits_for: Object = msgspec.field(name="waitsFor")


class Resume(Line, kw_only=True, tag="resume"):
    at: Seconds
    device: str = ""


class Confined(Line, kw_only=True, tag="confined", rename="camel"):
    """From here on the run may do only what is allowed. A later one takes this one's place."""

    why: str  # conversation, subcell, parent, program, trigger or mcp
    holders: tuple[str, ...] = ()  # whose grants count; `always` is for the first
    since: str = ""  # the run that was confined first: this one, or an ancestor
    written_at: float = 0  # the latest time that a confined run wrote any code that it has loaded
    asker: str = (
        ""  # in whose name it asks, if a confined run wrote the trigger that began its tree
    )


class Asked(Line, kw_only=True, tag="asked"):
    """The host asked a person, before it would perform the next record."""

    id: str
    about: str  # permission or budget
    text: str
    at: Seconds


class Answered(Line, kw_only=True, tag="answered"):
    id: str
    answer: str | None  # None if the question was closed without one
    at: Seconds


class Damaged(Line, kw_only=True, tag="damaged"):
    """Stands for a line that could not be read."""

    offset: int


Numbered: TypeAlias = EffectRecord | SpanRecord | CellRecord
Trust: TypeAlias = Confined | Asked | Answered
Record: TypeAlias = Header | Numbered | Early | Pin | Intent | Parked | Resume | Trust | Damaged

_decode = msgspec.json.Decoder(Record).decode


def parse(line: bytes, offset: int) -> Record:
    try:
        record: Record = _decode(line)
    except UNREADABLE:
        return Damaged(offset=offset)
    return record


def key_of(name: str, canonical_input: bytes) -> str:
    return "sha256:" + hashlib.sha256(b"%b\0%b" % (name.encode(), canonical_input)).hexdigest()
