"""The control API's routes. Request parsing, `/openapi.json` and the client all read this table.

A route is declared by the signature of its handler:

- A parameter named in the path is that segment, `query` is the query string, and `body` is the
  JSON body. They are checked against their types. A `TypedDict` is the exception: it is part of a
  stored record, and is passed on as it came, to be checked by the rules for such records.
- Any other parameter is an optional header: `idempotency_key` is `Idempotency-Key`.
- The return type is the JSON reply. `None` is a 204, `Accepted` a 202, `str` plain text, and
  `Events` a stream.
- The name and the docstring are the OpenAPI operation's id and summary.

The first route that matches a request takes it. The handlers are in `anyrt.api`.
"""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterator
from types import UnionType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args

from msgspec import Meta, Struct

from anyrt.client import replies, requests
from anyrt.protocol.values import Json, Object

P = ParamSpec("P")
R = TypeVar("R")

Events = Iterator[tuple[str, Json]]  # server-sent events, as names and data


class Route(Struct, Generic[P, R], eq=False):
    """Takes the parameters `P` and answers with `R`."""

    method: str
    path: str
    name: str
    summary: str | None
    parameters: dict[str, Any]  # their types, by name
    replies: tuple[Any, ...]  # the types that its reply can have
    refusals: tuple[int, ...] = ()  # statuses besides those that any route of its form can give
    example: Object | None = None  # of the body
    headers: dict[str, str] = {}  # the header of each parameter that is one
    ignores_query: bool = False  # if not, a query string that it has no use for is refused
    open_ended: bool = False  # the last parameter of its path may hold slashes


ROUTES: list[Route[..., Any]] = []


def route(target: str, **details: Any) -> Callable[[Callable[P, R]], Route[P, R]]:
    """Add a route to the table. `details` are the optional fields of `Route`."""

    def declare(stub: Callable[P, R]) -> Route[P, R]:
        (method, path), types = target.split(), dict(stub.__annotations__)
        reply = types.pop("return")
        shapes = get_args(reply) if isinstance(reply, UnionType) else (reply,)
        entry = Route[P, R](method, path, stub.__name__, stub.__doc__, types, shapes, **details)
        for name in types.keys() - {"body", "query"}:
            if f"{{{name}}}" not in path:
                entry.headers[name] = name.replace("_", "-").title()
        ROUTES.append(entry)
        return entry

    return declare


_DOUBLE = {"source": "def main(args):\n    return args['n'] * 2", "args": {"n": 21}}
_HOURLY = {"kind": "cron", "spec": {"cron": "0 * * * *"}}


@route("POST /run", refusals=(409, 429), example=_DOUBLE)
def run(
    body: requests.RunBody, idempotency_key: requests.IdempotencyKey = None
) -> replies.Envelope | replies.Accepted:
    """Run a deployed program, or inline source. A run that fails is still a 200."""


@route("POST /break/{run_id}")
def break_run(run_id: str, body: requests.InterruptBody) -> replies.Interrupted:
    """Ask a run to wrap up, or stop it."""


@route("GET /runs")
def list_runs(query: requests.ListQuery) -> replies.RunList:
    """Running, queued, waiting and finished runs."""


@route("GET /runs/stream")
def stream_runs(query: requests.ListQuery) -> Events:
    """A `runs` event with the reply of GET /runs, now and after each change."""


@route("GET /runs/daily")
def daily_figures(query: requests.DailyQuery) -> list[replies.Day]:
    """Runs, failures and spend by day."""


@route("GET /runs/{run_id}")
def get_run(run_id: str, query: requests.TraceQuery) -> replies.RunDetail:
    """A run's summary and a page of its trace."""


@route("GET /runs/{run_id}/stream")
def stream_run(run_id: str, query: requests.StreamQuery) -> Events:
    """`records` events with {records, next} as the trace grows, then `end`."""


@route("GET /runs/{run_id}/records/{seq}")
def get_record(run_id: str, seq: Annotated[int, Meta(ge=0)]) -> Object:
    """One record of a trace, with its large values in place."""


@route("GET /runs/{run_id}/result")
def get_result(run_id: str, query: requests.ResultQuery) -> replies.Envelope | replies.Accepted:
    """How a run ended, or a 202 if it has not."""


@route(
    "POST /runs/{run_id}/signals/{name}",
    refusals=(409, 429),
    example={"paid": True},
    open_ended=True,
)
def send_signal(
    run_id: str, name: str, body: Json = None, idempotency_key: requests.IdempotencyKey = None
) -> replies.Signalled:
    """Send a signal to a run. The body, if any, is its payload."""


@route("GET /runs/{run_id}/undo", refusals=(409,))
def preview_undo(run_id: str, query: requests.UndoOptions) -> replies.Undo:
    """What undoing a run would do."""


@route("POST /runs/{run_id}/undo", refusals=(409,))
def undo_run(run_id: str, body: requests.UndoOptions) -> replies.Undo:
    """Stop a run and its children, and take back what they wrote to the store."""


@route("DELETE /runs/{run_id}/undo", refusals=(409,))
def forget_run(run_id: str) -> None:
    """Drop for good what is kept for undoing a run."""


@route("GET /undo", refusals=(409,))
def list_undoable(query: requests.UndoableQuery) -> list[replies.Undoable]:
    """The runs that can be undone, the latest first."""


@route("GET /chats")
def list_chats(query: requests.ChatQuery) -> list[replies.Chat]:
    """The general chat, and then the others, the last to be written to first."""


@route("POST /chats", refusals=(409,), example={"title": "Holiday"})
def create_chat(
    body: requests.ChatBody, idempotency_key: requests.IdempotencyKey = None
) -> replies.Chat:
    """Make a chat, which has a history of its own and shares the agent's memory."""


@route("GET /chats/{chat_id}")
def get_chat(chat_id: str) -> replies.Chat:
    """One chat, with its conversations that have not ended."""


@route("PATCH /chats/{chat_id}", refusals=(409,), example={"title": "Trip to Rome"})
def rename_chat(chat_id: str, body: requests.ChatBody) -> replies.Chat:
    """Rename a chat."""


@route("DELETE /chats/{chat_id}", refusals=(409,))
def delete_chat(chat_id: str) -> None:
    """Delete a chat with its messages, files and history, for good."""


@route("GET /questions", refusals=(404,))
def list_questions(query: requests.QuestionQuery) -> list[replies.Question]:
    """The open questions, oldest first."""


@route("GET /questions/{question_id}")
def get_question(question_id: str) -> replies.Question:
    """One question, open or not."""


@route("POST /questions/{question_id}", refusals=(409,), example={"answer": "yes"})
def answer_question(question_id: str, body: requests.AnswerBody) -> replies.Question:
    """Answer a question. That can be done once."""


@route("GET /grants")
def list_grants() -> list[replies.Grant]:
    """What confined runs may do without asking."""


@route("POST /grants", example={"rule": "read *.wikipedia.org"})
def add_grant(body: requests.NewGrant) -> replies.Grant:
    """Grant a rule to the chat agent, or to a program."""


@route("DELETE /grants/{grant_id}", refusals=(409,))
def revoke_grant(grant_id: str) -> replies.Grant:
    """Take a grant back, at once and on every device."""


@route("GET /triggers")
def list_triggers() -> list[replies.Trigger]:
    """Every trigger, by id."""


@route("POST /triggers", refusals=(404, 409), example=_HOURLY | {"program": "report@v1"})
def create_trigger(body: requests.NewTrigger) -> replies.Trigger:
    """Create a trigger."""


@route("POST /triggers/preview", refusals=(404,), example=_HOURLY)
def preview_trigger(body: requests.Preview) -> replies.DueTimes:
    """When a trigger made now would fire."""


@route("GET /triggers/{trigger_id}")
def get_trigger(trigger_id: str) -> replies.Trigger:
    """One trigger."""


@route("PATCH /triggers/{trigger_id}", refusals=(409,))
def edit_trigger(trigger_id: str, body: requests.TriggerEdit) -> replies.Trigger:
    """Change a trigger."""


@route("DELETE /triggers/{trigger_id}", refusals=(409,))
def delete_trigger(trigger_id: str) -> replies.Deleted:
    """Delete a trigger."""


@route("GET /triggers/{trigger_id}/runs")
def trigger_runs(trigger_id: str) -> list[replies.Run]:
    """Its last 20 runs."""


@route("POST /triggers/{trigger_id}/enable", refusals=(409,))
def enable_trigger(trigger_id: str) -> replies.Trigger:
    """Resume it and reset its breaker."""


@route("POST /triggers/{trigger_id}/disable", refusals=(409,))
def disable_trigger(trigger_id: str) -> replies.Trigger:
    """Pause it."""


@route("POST /triggers/{trigger_id}/run", refusals=(409,))
def run_trigger(trigger_id: str, body: requests.RunNow) -> replies.Envelope | replies.Started:
    """Run it now, on this device."""


@route("GET /triggers/{trigger_id}/failed")
def failed_events(trigger_id: str) -> list[replies.FailedEvent]:
    """Its events whose run did not end ok, oldest first."""


@route("POST /triggers/{trigger_id}/retry", refusals=(409,))
def retry_events(trigger_id: str, body: requests.Chosen) -> list[replies.FailedEvent]:
    """Run failed events again."""


@route("POST /triggers/{trigger_id}/dismiss")
def dismiss_events(trigger_id: str, body: requests.Chosen) -> list[replies.FailedEvent]:
    """Take failed events off the list."""


@route("GET /triggers/{trigger_id}/deliveries", refusals=(409,))
def list_deliveries(trigger_id: str) -> replies.Deliveries:
    """A webhook's address and its recent deliveries, newest first."""


@route("POST /triggers/{trigger_id}/deliveries/{delivery_id}/resend", refusals=(409,))
def resend_delivery(trigger_id: str, delivery_id: str) -> replies.Delivery:
    """Run a webhook's program again with that delivery."""


@route("GET /secrets")
def list_secrets() -> list[replies.Secret]:
    """Secrets, without values."""


@route("PUT /secrets/{ref}")
def set_secret(ref: str, body: requests.SecretBody) -> None:
    """Store a secret, the hosts that it may go to, and its place in a request."""


@route("DELETE /secrets/{ref}")
def delete_secret(ref: str) -> None:
    """Forget a secret and its hosts."""


@route("GET /oauth")
def list_oauth() -> list[replies.OAuthStatus]:
    """What can be signed in to. No route gives a token."""


@route("GET /oauth/{name}")
def get_oauth(name: str) -> replies.OAuthStatus:
    """Whether it is connected, and as whom."""


@route("POST /oauth/{name}/connect", example={"scopes": []})
def connect_oauth(name: str, body: requests.ConnectBody) -> replies.SignIn:
    """Start a sign-in, or join the one under way."""


@route("POST /oauth/{name}/finish")
def finish_oauth(name: str, body: requests.FinishBody) -> None:
    """End a sign-in with the address that a browser on another machine was sent to."""


@route("POST /oauth/{name}/check")
def check_oauth(name: str) -> replies.OAuthStatus:
    """Ask the provider whether the tokens still work."""


@route("DELETE /oauth/{name}")
def disconnect_oauth(name: str) -> replies.Revocation:
    """Revoke the tokens and forget them."""


@route("GET /election")
def election() -> replies.Election:
    """Which device is active."""


@route("POST /election/activate")
def activate() -> replies.Election:
    """Make this device active."""


@route("GET /spend")
def spend() -> replies.Spend:
    """What model calls have cost today, and the day's limit."""


@route("POST /spend", example={"limitUsd": 50})
def set_spend_limit(body: requests.SpendBody) -> replies.Spend:
    """Set the limit for today. If that leaves room, the runs that wait for it go on."""


@route("GET /providers")
def list_providers() -> list[replies.Provider]:
    """The providers and servers of models that are known by name."""


@route("POST /providers/models", example={"provider": "ollama"})
def list_models(body: requests.ServerBody) -> replies.Models:
    """The models that a server has. Nothing is stored."""


@route("PUT /tiers/{tier}", example={"provider": "ollama", "model": "qwen3"})
def set_tier(tier: str, body: requests.TierBody) -> replies.Tested:
    """Test a model, and if it answers, make it the tier's. That also allows its address."""


@route("GET /connections")
def list_connections() -> list[replies.Connection]:
    """The MCP servers, messengers and notification targets that are set up."""


@route("GET /embedder")
def embedder() -> replies.EmbedderStatus:
    """Whether search finds meanings as well as words, and if not, why."""


@route("POST /embedder/start")
def start_embedder() -> replies.EmbedderStatus:
    """Begin to fetch and load the model now, also just after a failure."""


@route("GET /status")
def status() -> replies.Status:
    """Presence, devices and live runs."""


@route("GET /home")
def home() -> replies.Home:
    """The ids of the agent's space and stores."""


@route("POST /markdown")
def render_markdown(body: requests.MarkdownBody) -> replies.Rendered:
    """Markdown as HTML that is safe to show."""


@route("GET /healthz", ignores_query=True)
def health() -> replies.Health:
    """Whether a run could start."""


@route("GET /metrics", ignores_query=True)
def metrics() -> str:
    """Figures for Prometheus."""


@route("GET /openapi.json")
def openapi() -> Object:
    """This document."""
