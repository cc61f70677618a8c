"""Blocking calls to a running daemon."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from anyrt.client import replies
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, decode

T = TypeVar("T")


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
    """`token` is needed only by another Unix user than the daemon's. Calls raise `ClientError`."""

    def __init__(self, url: str = "http://127.0.0.1:7010", *, token: str | None = None) -> None:
        self._http = httpx2.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"} if token else None,
            timeout=httpx2.Timeout(None, connect=10),  # a run has its own deadline
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def run(
        self,
        program: str | None = None,
        args: Json = None,
        *,
        source: str | None = None,
        limits: Object | None = None,
    ) -> replies.Envelope:
        """Run a deployed program, or `source`, to its end. Its failure is in the envelope."""
        body = _given(program=program, args=args, source=source, limits=limits)
        return self._call(replies.Envelope, "POST", "run", body=body)

    def call(self, program: str, args: Json = None) -> Json:
        """What a deployed program returns; `RunFailed` if it does not."""
        envelope = self.run(program, args)
        if envelope.status != "ok":
            raise RunFailed(envelope)
        return envelope.value

    def interrupt(self, run_id: str, *, hard: bool = False) -> None:
        self._call(replies.Broken, "POST", "break", run_id, body={"hard": hard})

    def runs(
        self, *, status: str | None = None, program: str | None = None, trigger: str | None = None
    ) -> Iterator[replies.Run]:
        """Live runs, then finished ones from the newest back, fetched as they are needed."""
        query = _given(status=status, program=program, triggerId=trigger)
        while True:
            page = self._call(replies.RunList, "GET", "runs", query=query)
            yield from (*page.live, *page.runs)
            if page.next is None:
                return
            query["before"] = page.next

    def get_run(self, run_id: str, *, offset: int = 0, limit: int = 500) -> replies.RunDetail:
        query = {"offset": offset, "limit": limit}
        return self._call(replies.RunDetail, "GET", "runs", run_id, query=query)

    def follow(self, run_id: str) -> Iterator[Object]:
        """Each record of a run's trace, from the first, as it is written, until the run ends."""
        with self._request("GET", ("runs", run_id, "stream")) as response:
            for event in httpx2.EventSource(response, max_event_size=None):
                if event.event == "end":
                    return
                yield from decode(event.data)["records"]
        raise ClientError(None, f"the stream of {run_id} stopped before the run ended")

    def triggers(self) -> list[replies.Trigger]:
        return self._call(list[replies.Trigger], "GET", "triggers")

    def create_trigger(
        self, *, kind: str, spec: Object, program: str, **fields: Json
    ) -> replies.Trigger:
        """`fields` are the record's others, such as `id`, `name`, `args` and `limits`."""
        body = {"kind": kind, "spec": spec, "program": program, **fields}
        return self._call(replies.Trigger, "POST", "triggers", body=body)

    def edit_trigger(self, trigger_id: str, **fields: Json) -> replies.Trigger:
        return self._call(replies.Trigger, "PATCH", "triggers", trigger_id, body=fields)

    def run_trigger(self, trigger_id: str) -> replies.Envelope:
        return self._call(replies.Envelope, "POST", "triggers", trigger_id, "run")

    def delete_trigger(self, trigger_id: str) -> None:
        self._call(replies.Deleted, "DELETE", "triggers", trigger_id)

    def failed_events(self, trigger_id: str) -> list[replies.FailedEvent]:
        return self._call(list[replies.FailedEvent], "GET", "triggers", trigger_id, "failed")

    def retry_events(
        self, trigger_id: str, record_ids: Sequence[str] | None = None
    ) -> list[replies.FailedEvent]:
        """Queue these failed events, or all of them, to be run again. Returns the whole list."""
        path, body = ("triggers", trigger_id, "retry"), _given(recordIds=record_ids)
        return self._call(list[replies.FailedEvent], "POST", *path, body=body)

    def dismiss_events(
        self, trigger_id: str, record_ids: Sequence[str] | None = None
    ) -> list[replies.FailedEvent]:
        """Take these failed events, or all of them, off the list. Returns what is left."""
        path, body = ("triggers", trigger_id, "dismiss"), _given(recordIds=record_ids)
        return self._call(list[replies.FailedEvent], "POST", *path, body=body)

    def set_secret(self, ref: str, value: str, hosts: Sequence[str] = ()) -> None:
        self._call(type(None), "PUT", "secrets", ref, body={"value": value, "hosts": hosts})

    def home(self) -> replies.Home:
        return self._call(replies.Home, "GET", "home")

    def status(self) -> replies.Status:
        return self._call(replies.Status, "GET", "status")

    def _call(
        self, shape: type[T], method: str, *path: str, body: Json = None, query: Json = None
    ) -> T:
        with self._request(method, path, body, query) as response:
            return msgspec.json.decode(response.read() or b"null", type=shape)

    @contextmanager
    def _request(
        self, method: str, path: Sequence[str], body: Json = None, query: Json = None
    ) -> Iterator[httpx2.Response]:
        target = "/" + "/".join(quote(segment, safe="") for segment in path)
        try:
            with self._http.stream(method, target, json=body, params=query) as response:
                if not response.is_success:
                    refusal = msgspec.json.decode(response.read(), type=replies.Refusal)
                    raise ClientError(response.status_code, refusal.error)
                yield response
        except (httpx2.TransportError, msgspec.DecodeError) as error:
            where = self._http.base_url
            raise ClientError(None, f"no anyrt answer from {where}: {error}") from error


def _given(**values: Json) -> Object:
    return {name: value for name, value in values.items() if value is not None}
