"""Blocking calls to a running daemon.

`http.client` loads several times faster than httpx2, which every `anyrt` command would feel.
"""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, Self, Unpack, cast
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from anyrt.client import replies, requests, routes
from anyrt.client.routes import Events, P, R, Route
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, decode

_CONNECT_S = 10
_RESULT_WAIT_S = 20


class ClientError(AnyrtError):
    """The daemon refused a request, or gave no answer, in which case `status` is None."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class RunFailed(AnyrtError):
    """The program raised, or was stopped."""

    def __init__(self, envelope: replies.Envelope) -> None:
        error = envelope.error
        reason = f"{error.type}: {error.message}" if error else envelope.status
        super().__init__(f"{reason} ({envelope.trace_ref})")
        self.envelope = envelope


class Client:
    """Calls raise `ClientError`. `request` reaches the routes that have no method of their own.

    `token` is needed only by another Unix user than the daemon's. `get_timeout_s` is how long
    the daemon may be silent on a GET. Other requests may wait for a run, which has its own limit.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:7010",
        *,
        token: str | None = None,
        get_timeout_s: float | None = None,
    ) -> None:
        self.url = url
        self._headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
        self._get_timeout_s = get_timeout_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Nothing stays open between calls: each has a connection of its own."""

    def run(
        self,
        program: str | None = None,
        args: Json = None,
        *,
        source: str | None = None,
        limits: Object | None = None,
        key: str | None = None,
    ) -> replies.Envelope:
        """Run a deployed program, or `source`, to its end. Its failure is in the envelope."""
        body = requests.RunBody(program, source, {} if args is None else args, limits)
        return cast(replies.Envelope, self.request(routes.run, body, key))

    def start(
        self,
        program: str | None = None,
        args: Json = None,
        *,
        source: str | None = None,
        limits: Object | None = None,
        key: str | None = None,
    ) -> str:
        """Start a durable run, and return its id. A repeated `key` gives the same run."""
        body = requests.RunBody(program, source, {} if args is None else args, limits, wait=False)
        return self.request(routes.run, body, key).trace_ref

    def result(self, run_id: str, *, timeout_s: float | None = None) -> replies.Envelope:
        """Wait for the end of a run. After `timeout_s`, raises `TimeoutError`; the run goes on."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        longest_s = min(_RESULT_WAIT_S, (self._get_timeout_s or math.inf) / 2)
        while True:
            wait_s = round(min(max(deadline - time.monotonic(), 0), longest_s), 3)
            reply = self.request(routes.get_result, run_id, requests.ResultQuery(wait_s))
            if isinstance(reply, replies.Envelope):
                return reply
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{run_id} has not ended within {timeout_s} s")

    def signal(
        self, run_id: str, name: str, payload: Json = None, *, key: str | None = None
    ) -> None:
        """Send a signal to a run. With the same `key` again, it is not sent twice."""
        self.request(routes.send_signal, run_id, name, payload, key)

    def questions(self, *, run_id: str | None = None) -> Iterator[replies.Question]:
        """The open questions, oldest first, fetched as they are needed."""
        query = requests.QuestionQuery(run_id or "")
        while True:
            yield from (page := self.request(routes.list_questions, query))
            if len(page) < query.limit:
                return
            query.after = page[-1].id

    def answer(self, question_id: str, answer: Json) -> replies.Question:
        return self.request(routes.answer_question, question_id, requests.AnswerBody(answer))

    def grants(self) -> list[replies.Grant]:
        return self.request(routes.list_grants)

    def grant(self, rule: str, *, program: str | None = None) -> replies.Grant:
        """Without a `program`, the grant is the chat agent's."""
        return self.request(routes.add_grant, requests.NewGrant(rule, program))

    def revoke(self, grant_id: str) -> replies.Grant:
        return self.request(routes.revoke_grant, grant_id)

    def undo(self, run_id: str, *, dry_run: bool = False, force: bool = False) -> replies.Undo:
        """Take back what a confined run and its children wrote to the store."""
        route = routes.preview_undo if dry_run else routes.undo_run
        return self.request(
            cast(Route[..., replies.Undo], route), run_id, requests.UndoOptions(force)
        )

    def undoable(self, limit: int = 50) -> list[replies.Undoable]:
        return self.request(routes.list_undoable, requests.UndoableQuery(limit=limit))

    def forget(self, run_id: str) -> None:
        """Drop for good what is kept for undoing a run."""
        self.request(routes.forget_run, run_id)

    def call(self, program: str, args: Json = None) -> Json:
        """What a deployed program returns; `RunFailed` if it does not."""
        envelope = self.run(program, args)
        if envelope.status != "ok":
            raise RunFailed(envelope)
        return envelope.value

    def interrupt(self, run_id: str, *, hard: bool = False) -> None:
        self.request(routes.break_run, run_id, requests.InterruptBody(hard))

    def runs(
        self,
        *,
        status: str | None = None,
        program: str | None = None,
        trigger: str | None = None,
        parent: str | None = None,
    ) -> Iterator[replies.Run]:
        """Runs that have not ended, then finished ones from the newest back, as they are needed."""
        mixed = not (status or parent)  # such a listing has only the newest of the first kind
        for each in ("running", "queued", "waiting") if mixed else ():
            yield from self.runs(status=each, program=program, trigger=trigger)
        query = requests.ListQuery(status or "", program or "", trigger or "", parent=parent or "")
        while True:
            page = self.request(routes.list_runs, query)
            yield from page.runs if mixed else (*page.live, *page.runs)
            if page.next is None:
                return
            query.before = page.next

    def get_run(self, run_id: str, *, offset: int = 0, limit: int = 500) -> replies.RunDetail:
        return self.request(routes.get_run, run_id, requests.TraceQuery(offset, limit))

    def follow(self, run_id: str) -> Iterator[Object]:
        """Each record of a run's trace, from the first, as it is written, until the run ends."""
        for event, data in self.events(routes.stream_run, run_id, requests.StreamQuery()):
            if event == "end":
                return
            yield from data["records"]
        raise ClientError(None, f"the stream of {run_id} stopped before the run ended")

    def triggers(self) -> list[replies.Trigger]:
        return self.request(routes.list_triggers)

    def create_trigger(self, **fields: Unpack[requests.NewTrigger]) -> replies.Trigger:
        return self.request(routes.create_trigger, fields)

    def edit_trigger(
        self, trigger_id: str, **fields: Unpack[requests.TriggerEdit]
    ) -> replies.Trigger:
        return self.request(routes.edit_trigger, trigger_id, fields)

    def run_trigger(self, trigger_id: str) -> replies.Envelope:
        ended = self.request(routes.run_trigger, trigger_id, requests.RunNow(wait=True))
        return cast(replies.Envelope, ended)

    def delete_trigger(self, trigger_id: str) -> None:
        self.request(routes.delete_trigger, trigger_id)

    def failed_events(self, trigger_id: str) -> list[replies.FailedEvent]:
        return self.request(routes.failed_events, trigger_id)

    def retry_events(
        self, trigger_id: str, record_ids: Sequence[str] | None = None
    ) -> list[replies.FailedEvent]:
        """Queue these failed events, or all of them, to be run again. Returns the whole list."""
        return self.request(routes.retry_events, trigger_id, requests.Chosen(record_ids))

    def dismiss_events(
        self, trigger_id: str, record_ids: Sequence[str] | None = None
    ) -> list[replies.FailedEvent]:
        """Take these failed events, or all of them, off the list. Returns what is left."""
        return self.request(routes.dismiss_events, trigger_id, requests.Chosen(record_ids))

    def set_secret(self, ref: str, value: str, hosts: Sequence[str] = ()) -> None:
        self.request(routes.set_secret, ref, requests.SecretBody(value, hosts))

    def home(self) -> replies.Home:
        return self.request(routes.home)

    def status(self) -> replies.Status:
        return self.request(routes.status)

    def request(self, route: Route[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a route of `anyrt.client.routes`, and return its reply as the declared type."""
        with self._response(route, *args, **kwargs) as response:
            return cast(R, _parsed(response.read(), *route.replies))

    def request_json(self, route: Route[P, Any], *args: P.args, **kwargs: P.kwargs) -> Json:
        """The same as plain JSON, with the fields that the declared type does not name."""
        with self._response(route, *args, **kwargs) as response:
            return decode(response.read() or b"null")

    def events(self, route: Route[P, Events], *args: P.args, **kwargs: P.kwargs) -> Events:
        """Follow a stream. The daemon writes an event's data on one line."""
        with self._response(route, *args, **kwargs) as response:
            for line in response:
                field, _, value = line.partition(b": ")
                if field == b"event":
                    event = value.decode().strip()
                elif field == b"data":
                    yield event, decode(value)

    @contextmanager
    def _response(
        self, route: Route[..., Any], *args: Any, **kwargs: Any
    ) -> Iterator[HTTPResponse]:
        arguments = dict(zip(route.parameters, args, strict=False)) | kwargs
        headers = self._headers | _headers(route, arguments)
        target, body = _encoded(route, arguments)
        base = urlsplit(self.url)
        if base.scheme not in ("http", "https") or not base.netloc:
            raise ClientError(None, f"{self.url} is not a URL such as http://127.0.0.1:7010")
        connect = HTTPSConnection if base.scheme == "https" else HTTPConnection
        try:
            with closing(connect(base.netloc, timeout=_CONNECT_S)) as connection:
                connection.connect()
                connection.sock.settimeout(self._get_timeout_s if route.method == "GET" else None)
                connection.request(route.method, base.path.rstrip("/") + target, body, headers)
                response = connection.getresponse()
                if response.status >= 300:
                    refusal = _parsed(response.read(), replies.Refusal)
                    raise ClientError(response.status, refusal.error)
                yield response
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            raise ClientError(None, f"no anyrt answer from {self.url}: {error}") from error


def _headers(route: Route[..., Any], arguments: Object) -> dict[str, str]:
    given = {header: arguments.get(name) for name, header in route.headers.items()}
    headers = {header: value for header, value in given.items() if value is not None}
    for header, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise AnyrtError(f"{header} takes only printable ASCII characters, not {value!r}")
    return headers


def _encoded(route: Route[..., Any], arguments: Object) -> tuple[str, bytes | None]:
    """The request's target and body."""
    query = msgspec.to_builtins(arguments.pop("query", None))
    body = msgspec.to_builtins(arguments.pop("body", None), builtin_types=(bytes, bytearray))
    path = route.path.format_map({k: quote(str(v), safe="") for k, v in arguments.items()})
    # msgspec would send NaN as null and bytes as base64, where `json` refuses them.
    text = None if body is None else json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    return f"{path}?{urlencode(query)}" if query else path, text


def _parsed(body: bytes, *shapes: Any) -> Any:
    """As the first of `shapes` that fits, since msgspec cannot choose between untagged structs."""
    *others, last = shapes
    for other in others:
        with suppress(msgspec.ValidationError):
            return msgspec.json.decode(body, type=other)
    return body.decode() if last is str else msgspec.json.decode(body or b"null", type=last)
