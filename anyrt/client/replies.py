"""What the control API answers.

Times are unix seconds. A reply may hold more fields than are named here.
"""

from typing import Any, Literal, Self

from msgspec import Struct, field

from anyrt.protocol.embedding import State
from anyrt.protocol.frames import Failure as Failure


class Reply(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Refusal(Reply, frozen=True):
    error: str


class Envelope(Reply, frozen=True):
    """How a run ended."""

    status: Literal["ok", "error", "interrupted"]
    value: Any
    error: Failure | None
    trace_ref: str
    duration_ms: int
    fuel_used: int


class Started(Reply, frozen=True):
    trace_ref: str


class Accepted(Started, frozen=True):
    """The run has not ended. This reply has the status 202."""


class Undoable(Reply, frozen=True):
    """A run, together with those that it started."""

    run_id: str
    program: str
    title: str | None
    at: float  # of the last write
    writes: int
    kept_bytes: int


class UndoLine(Reply, frozen=True):
    """What a run did to some records or objects."""

    did: Literal["deleted", "overwrote", "added to", "created"]
    count: int
    what: str
    names: list[str]  # of the first few
    stays: str | None  # why the undo leaves them as they are


class Undo(Reply, frozen=True):
    """What an undo did, or would do."""

    run_id: str
    was_undone: bool  # before this request
    changes: list[UndoLine]
    more_changes: int  # lines that were left out
    children: int  # the other runs that it covers
    unended: list[str]  # the runs that it stops
    triggered: list[Undoable]  # by triggers that the run wrote; it leaves these alone


class Signalled(Reply, frozen=True):
    run: str
    signal: str


class Chat(Reply, frozen=True):
    """Only the reply for one chat has `running`, `answeredThrough` and `conversations`."""

    id: str
    title: str
    general: bool
    updated_at: float
    excerpt: str | None = None  # of a message that a search has found
    running: str | None = None  # the conversation that gets new messages
    answered_through: str | None = None  # the last message that has been answered
    conversations: dict[str, str] = {}  # the runs that have not ended, by their first message


class Provider(Reply, frozen=True):
    name: str
    label: str
    base_url: str | None
    model: str | None  # its usual one
    local: bool  # it takes no key


class Models(Reply, frozen=True):
    base_url: str  # with the path of its API, if that was left out
    models: list[str]


class Tested(Reply, frozen=True):
    summary: str
    notes: list[str]


class Connection(Reply, frozen=True):
    kind: Literal["mcp", "channel", "notify"]
    name: str
    about: str
    problem: str | None


class Question(Reply, frozen=True):
    """What a run asks of a person. Without `choices`, any JSON is an answer."""

    id: str
    kind: str
    run_id: str
    text: str
    choices: list[str] | None
    program: str
    asked_at: float
    state: Literal["open", "answered", "closed"]
    answer: Any

    @classmethod
    def of(cls, stored: object) -> Self:
        return cls(**{name: getattr(stored, name) for name in cls.__struct_fields__})


class Grant(Reply, frozen=True):
    """What a confined run may do unasked. `holder` is `chat`, `program` or `all`."""

    id: str
    rule: str
    holder: str
    program: str | None
    source: Literal["person", "config", "key"]
    key: str | None
    at: float | None
    run_id: str | None


class Interrupted(Reply, frozen=True):
    run: str
    hard: bool


class Tokens(Reply, frozen=True):
    in_: int = field(default=0, name="in")
    out: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Wait(Reply, frozen=True, omit_defaults=True):
    """What a run waits for. At `until` it wakes, whether or not that has come."""

    kind: Literal["sleep", "signal", "question", "run", "children"]
    until: float | None = None
    name: str | None = None  # of the signal
    id: str | None = None  # of the question or the run
    count: int | None = None  # of the children
    retry: bool = False  # the sleep is before a model is asked again


class Run(Reply, frozen=True):
    """A run's summary.

    `status` is queued, running or waiting, and then ok, FAILED, interrupted or incomplete.
    """

    run_id: str
    program: str
    status: str
    started_at: float
    device: str = ""
    trigger_id: str | None = None
    title: str | None = None
    ended_at: float | None = None
    duration_ms: int | None = None
    error_type: str | None = None
    error_message: str | None = None
    turns: int = 0
    cells: int = 0
    effects: int = 0
    mutations: int = 0
    tokens: Tokens = Tokens()
    cost_usd: float | None = None
    estimated_usd: float = 0  # the part of `cost_usd` that is an estimate
    model: str | None = None
    parent: str | None = None
    waiting_for: Wait | None = None


class RunList(Reply, frozen=True):
    """Runs that have not ended, and a page of finished ones, the last to end first."""

    live: list[Run]
    runs: list[Run]
    next: str | None


class TracePage(Reply, frozen=True):
    """Records of a trace, its header, and its last record once the run has ended."""

    header: dict[str, Any]
    ending: dict[str, Any] | None
    records: list[dict[str, Any]]
    next: int
    more: bool


class RunDetail(Reply, frozen=True):
    """`trace` is null if the run has not begun, or if its trace has expired or is out of reach.

    `children` counts the runs that it started, by their status. While this device is running it,
    `now` has what its trace does not: {printed, calls, fuelUsed, reply?, text?, steps?}.
    """

    run: Run
    trace: TracePage | None
    children: dict[str, int] = {}
    now: dict[str, Any] | None = None


class Day(Reply, frozen=True):
    day: str
    runs: int
    failures: int
    tokens: int
    cost_usd: float
    estimated_usd: float


class Spend(Reply, frozen=True):
    day: str
    spent_usd: float
    estimated_usd: float  # the part of `spent_usd` that is an estimate
    limit_usd: float | None
    all_devices: bool  # False with `addr`, where each device counts its own


class EmbedderStatus(Reply, frozen=True):
    state: State
    summary: str  # a sentence on how search works now, and why
    model: str | None = None
    downloaded_bytes: int = 0
    total_bytes: int = 0
    waiting: int = 0  # texts that have no vectors yet


class Trigger(Reply, frozen=True):
    """Any client may write a trigger's record, so its own fields come as they were written."""

    id: str
    name: Any
    kind: Any
    program: Any
    spec: Any
    args: Any
    limits: Any
    owner: Any
    enabled: Any
    max_consecutive_failures: Any
    pinned: bool
    running: str | None
    next_run_at: float | None
    spent_at: float | None
    last_run_at: float | None
    last_run_id: str | None
    last_status: str | None
    last_error: str | None
    consecutive_failures: int
    missed_slots: int
    failed_events: int
    built_in: bool = False  # declared by a manifest, or the chat's: it cannot be deleted
    answered_through: str | None = None  # of the chat's trigger: the last message it has answered
    conversations: dict[str, str] = {}  # of the same: its unended runs, by their first message
    retry: Any = None
    run_status: str | None = None  # of `running`: queued, running or waiting
    attempt: int | None = None  # the number of the retry that is due or under way, from 2


class FailedEvent(Reply, frozen=True):
    """An event whose last run did not end `ok`. `queued` if it is to be run again."""

    record_id: str
    run_id: str
    status: str
    error: str | None
    at: float
    queued: bool


class Delivery(Reply, frozen=True):
    """`status` is queued, running, retrying, done, failed or dismissed.

    `topic` is the event's type, if it tells.
    """

    id: str
    at: float
    bytes: int
    topic: str
    status: str
    run_id: str | None = None  # while it runs, and if it has failed


class RefusedDelivery(Reply, frozen=True):
    at: float
    status: int
    reason: str


class Deliveries(Reply, frozen=True):
    """`address` is null without `hooks.listen`. It and `refused` are this device's."""

    address: str | None
    has_secret: bool
    accepted: list[Delivery]
    refused: list[RefusedDelivery]


class Deleted(Reply, frozen=True):
    id: str
    deleted: bool


class DueTimes(Reply, frozen=True, omit_defaults=True):
    next: list[float]
    warning: str | None = None


class Election(Reply, frozen=True):
    app: str
    enabled: bool
    active: bool
    peer_id: str | None
    winner: str | None


class Device(Reply, frozen=True):
    peer_id: str
    name: str | None
    os: str | None
    version: Any  # as the device wrote it
    self: bool
    active: bool
    online: bool


class Status(Reply, frozen=True):
    """`envelope` is this device's `bao.status` event."""

    envelope: dict[str, Any]
    beat_sec: float
    devices: list[Device]
    runs: list[dict[str, Any]]


class Health(Reply, frozen=True):
    status: str


class Address(Reply, frozen=True):
    object_id: str
    dataset: str


class Home(Reply, frozen=True):
    """The ids that a caller needs to use the store's routes under /v1."""

    version: str
    agent_name: str
    timezone: str
    space: str
    chat: str
    overlays: dict[str, str]
    datasets: dict[str, Address]
    several_chats: bool = True  # False with an `any` server
    known_keys: dict[str, str] = {}  # the host of each secret that needs none to be named


class Secret(Reply, frozen=True):
    ref: str
    status: Literal["set", "missing", "rejected"]
    hosts: list[str]
    label: str
    place: str


class OAuthStatus(Reply, frozen=True):
    provider: str
    configured: bool  # it has a client id, or needs none
    connected: bool
    pending: bool  # a sign-in is under way on this device
    asked: bool  # a program has asked for one
    awaited: bool  # and its run still waits
    scopes: list[str]
    wanted_scopes: list[str]
    hosts: list[str]
    account: str | None
    expires_at: float | None  # of the access token, which is renewed as needed
    problem: str | None  # with the token, or with the last sign-in


class SignIn(Reply, frozen=True):
    address: str | None  # of the consent page; None if no consent was needed
    redirect_uri: str


class Revocation(Reply, frozen=True):
    revoked: bool  # whether the provider has ended the tokens too


class Rendered(Reply, frozen=True):
    html: list[str]
