"""The bodies and query strings that the control API takes."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from anyrt.protocol.values import Json, Object

MAX_DAYS = 90
MAX_WAIT_S = 60
MAX_LIMIT_USD = 10**9

Text = Annotated[str, Meta(max_length=200)]
IdempotencyKey = Annotated[str, Meta(min_length=1, max_length=255)] | None
TriggerKind = Literal["cron", "once", "event", "webhook"]


class Input(Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class RunBody(Input):
    program: str | None = None
    source: str | None = None
    args: Any = {}
    limits: Object | None = None
    wait: bool = True


class SpendBody(Input):
    limit_usd: Annotated[float, Meta(gt=0, le=MAX_LIMIT_USD)]


class InterruptBody(Input):
    hard: bool = False


class ListQuery(Input):
    status: Annotated[
        Text, Meta(description="ok, FAILED, interrupted, running, queued or waiting")
    ] = ""
    program: Annotated[Text, Meta(description="the spec, exactly")] = ""
    trigger_id: Text = ""
    q: Annotated[Text, Meta(description="words in the title, program, error or id")] = ""
    day: Annotated[Text, Meta(description="the user's day on which it started, as 2027-03-02")] = ""
    before: Annotated[Text, Meta(description="`next` of the page before")] = ""
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    parent: Annotated[Text, Meta(description="the run that started them")] = ""


class ChatQuery(Input):
    q: Annotated[Text, Meta(description="words in the title, or in one message")] = ""


class ChatBody(Input):
    title: Annotated[str, Meta(max_length=10_000)] = ""


class ServerBody(Input):
    provider: Text  # a name from GET /providers
    base_url: Annotated[str, Meta(max_length=2000)] = ""  # if not its usual one
    key: Annotated[str, Meta(max_length=16_000)] = ""  # if not the one that is stored for it


class TierBody(ServerBody, kw_only=True):
    model: Annotated[str, Meta(min_length=1, max_length=400)]


class ResultQuery(Input):
    wait_s: Annotated[float, Meta(ge=0, le=MAX_WAIT_S, description="how long to wait for it")] = 0


class QuestionQuery(Input):
    run_id: Annotated[Text, Meta(description="the run that asks")] = ""
    after: Annotated[Text, Meta(description="the last id of the page before")] = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class NewGrant(Input):
    """Without a `program`, it is for the chat agent."""

    rule: Annotated[str, Meta(max_length=400)]
    program: Annotated[str, Meta(max_length=200)] | None = None


class UndoOptions(Input):
    force: Annotated[bool, Meta(description="also put back what has changed since")] = False


class UndoableQuery(Input):
    run_id: Annotated[Text, Meta(description="only if this run or its children wrote")] = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class AnswerBody(Input):
    answer: Any


class StreamQuery(Input):
    offset: Annotated[int, Meta(ge=0, le=2**40, description="`next` of the page before")] = 0


class TraceQuery(StreamQuery):
    limit: Annotated[int, Meta(ge=1, le=5000)] = 500


class DailyQuery(Input):
    days: Annotated[int, Meta(ge=1, le=MAX_DAYS)] = 30
    tz: Annotated[Text, Meta(description="the zone in which days begin; default: the user's")] = ""


class Retry(TypedDict, total=False):
    """`attempts` counts the first run too. The wait begins at `backoffS` seconds, and doubles."""

    attempts: int
    backoffS: float


class TriggerOptions(TypedDict, total=False):
    name: str
    args: Json
    limits: Object
    owner: str
    enabled: bool
    maxConsecutiveFailures: int
    retry: Retry


class TriggerEdit(TriggerOptions, total=False):
    """`spec` is {cron, tz?} or {every_s} for cron, {at} for once, {dataset, objectId} for event."""

    kind: TriggerKind
    spec: Object
    program: str


class NewTrigger(TriggerOptions):
    """Without an `id`, one is made up."""

    kind: TriggerKind
    spec: Object
    program: str
    id: NotRequired[str]


class Preview(Input):
    kind: Any
    spec: Any
    count: Annotated[int, Meta(ge=1, le=100)] = 3
    program: str | None = None  # if it is not deployed, the reply has a `warning`


class RunNow(Input):
    event: Object | None = None  # what an event trigger's program gets as `args["event"]`
    wait: bool = True


class Chosen(Input):
    """Failed events, by the ids of their records; all of them if that is left out."""

    record_ids: Sequence[str] | None = None


class SecretBody(Input):
    value: str
    hosts: Sequence[str] = ()
    place: str | None = None  # such as "query:api_key"; without it, the place stays as it is


class ConnectBody(Input):
    scopes: Sequence[str] = ()  # besides those that it has, and those that programs asked for


class FinishBody(Input):
    address: Annotated[str, Meta(max_length=32_768)]


class MarkdownBody(Input):
    texts: Annotated[list[str], Meta(max_length=1000)]
