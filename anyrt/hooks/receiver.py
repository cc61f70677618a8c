"""Decides on each delivery: whose it is, whether it is genuine, and whether there is room."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from anyrt.client.replies import RefusedDelivery
from anyrt.durable import Device
from anyrt.effects.http.mask import MASK
from anyrt.hooks.inbox import MAX_RECORD_CHARS, Inbox, size_of
from anyrt.hooks.signatures import PROOFS, Unverified, verify
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.triggers import deliveries
from anyrt.triggers.model import Trigger, Webhook
from anyrt.triggers.status import TRIPPED

log = structlog.get_logger()

MAX_BODY_BYTES = 4 * 2**20
COUNTED_BYTES = 2**16  # towards the rate, a body counts once for each of these
KEPT_REFUSALS = 20
_LOG_EVERY_S = 60


class Refusal(Exception):
    def __init__(self, status: int, reason: str, *, told: str = "") -> None:
        """The sender is `told` less, if it has not proved itself."""
        super().__init__(reason)
        self.status, self.told = status, told or reason


class Hook(NamedTuple):
    trigger: Trigger
    when: Webhook
    record: Object


@dataclass(slots=True)
class _Allowance:
    left: float
    at: float

    def take(self, cost: float, per_minute: float, now: float) -> bool:
        self.left, self.at = min(per_minute, self.left + (now - self.at) * per_minute / 60), now
        if self.left < 1:
            return False
        self.left -= cost
        return True


class Receiver:
    def __init__(self, device: Device, per_minute: int) -> None:
        self._secrets, self._per_minute = device.secrets, per_minute
        self._inbox = Inbox(device.agent.deliveries)
        self._allowances: dict[str, _Allowance] = {}
        self.refused: dict[
            str, deque[RefusedDelivery]
        ] = {}  # by the trigger's record, on this device

    async def take(
        self,
        hook: Hook,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        read_body: Callable[[], Awaitable[bytes]],
    ) -> tuple[int, Object]:
        """The status and body of the reply. Raises `Refusal`."""
        try:
            return await self._take(hook, headers, query, await read_body())
        except WireError as error:
            refusal = Refusal(503, f"it cannot be stored: {error}", told="try again later")
        except Refusal as error:
            refusal = error
        recent, now = (
            self.refused.setdefault(hook.trigger.id, deque(maxlen=KEPT_REFUSALS)),
            time.time(),
        )
        if not recent or recent[0].at < now - _LOG_EVERY_S:
            log.warning("hook.refused", trigger=hook.trigger.id, reason=str(refusal))
        recent.appendleft(RefusedDelivery(at=now, status=refusal.status, reason=str(refusal)))
        raise refusal

    async def _take(
        self, hook: Hook, headers: Mapping[str, str], query: Mapping[str, str], body: bytes
    ) -> tuple[int, Object]:
        trigger, when, now = hook.trigger, hook.when, time.time()
        if not (secret := (await self._secrets.get(when.secret)).value.strip()):
            reason = f"its secret is not set; run `anyrt secret set {when.secret}`"
            raise Refusal(503, reason, told="the hook is not set up")
        try:
            name = verify(when.verify, secret, headers, body, now)
        except Unverified as error:
            raise Refusal(401, str(error)) from None
        asked = deliveries.json_in(body) if when.verify == "slack" else None
        if isinstance(asked, dict) and asked.get("type") == "url_verification":
            return 200, {"challenge": asked.get("challenge")}
        # What arrives while the breaker has it off still runs later.
        if not trigger.enabled and hook.record.get("lastStatus") != TRIPPED:
            raise Refusal(503, "the trigger is switched off")
        allowance = self._allowances.setdefault(trigger.id, _Allowance(self._per_minute, now))
        if not allowance.take(
            1 + len(body) // COUNTED_BYTES, self._per_minute, max(now, allowance.at)
        ):
            raise Refusal(429, f"over {self._per_minute:,} deliveries a minute (hooks.per_minute)")
        kept = {key: value for key, value in headers.items() if key not in PROOFS}
        given = trigger.id, _without(secret, kept), _without(secret, query), body, now
        is_small = len(body) < COUNTED_BYTES
        fields = (
            deliveries.record_of(*given)
            if is_small
            else await asyncio.to_thread(deliveries.record_of, *given)
        )
        if size_of(fields) > MAX_RECORD_CHARS:
            raise Refusal(413, "the body is over 700 KiB when it is compressed")
        record_id = deliveries.record_id(trigger.id, name)
        return 202, {"id": record_id, "repeated": not await self._inbox.put(record_id, fields)}


def _without(secret: str, named: Mapping[str, str]) -> dict[str, str]:
    """Some senders repeat the secret in a header of their own, or in the address."""
    return {name: MASK if secret in text.split() else text for name, text in named.items()}
