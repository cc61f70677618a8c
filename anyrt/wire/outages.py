"""Sending a request again while the store is down."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from anyrt.protocol.retry import backoff_s, retry, warn_once
from anyrt.protocol.wire import Reply

_BRIEF_DELAYS_S = (0.1, 0.4, 1.5, 3.0)
_deadline = ContextVar("deadline", default=0.0)  # on the monotonic clock


class Outage(Exception):
    """A failed request that is safe to send again. A `brief` outage may end within seconds."""

    def __init__(self, reply: Reply, *, brief: bool) -> None:
        super().__init__(reply.body[:300].decode(errors="replace"))
        self.reply = reply
        self.brief = brief


@contextmanager
def waiting_out_outages(timeout_s: float) -> Iterator[None]:
    """Requests made in this block, and in the tasks that it starts, wait for a store that is down.

    They give up a little before `timeout_s` is over, so that a run with that limit ends with the
    store's error and not with a bare timeout. On the embedded store every request is repeated,
    so a write must carry a `once` key or be safe to apply twice.
    """
    token = _deadline.set(time.monotonic() + timeout_s - min(timeout_s / 4, 15))
    try:
        yield
    finally:
        _deadline.reset(token)


async def send_through_outages(send: Callable[[], Awaitable[Reply]], body: object = None) -> Reply:
    """The last reply of `send`. Outside `waiting_out_outages`, only a brief `Outage` is retried.

    A request whose `body` is an iterator is sent only once.
    """
    try:
        if isinstance(body, AsyncIterator):
            return await send()
        if (deadline := _deadline.get()) > time.monotonic():
            warn = warn_once("run.waiting_for_store")
            return await retry(send, Outage, delays_s=backoff_s(deadline), on_error=warn)
        return await retry(send, Outage, when=lambda error: error.brief, delays_s=_BRIEF_DELAYS_S)
    except Outage as outage:
        return outage.reply
