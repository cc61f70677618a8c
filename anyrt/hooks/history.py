"""A webhook's recent deliveries, for its owner."""

import secrets
import time
from collections.abc import Collection

from msgspec.structs import replace

from anyrt.client.replies import Deliveries, Delivery
from anyrt.durable import Device
from anyrt.feeds.feed import version
from anyrt.hooks.receiver import Receiver
from anyrt.protocol.values import Object
from anyrt.triggers import deliveries
from anyrt.triggers.catalog import UnknownTrigger
from anyrt.triggers.endings import failures_cursor
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import Conflict, Webhook, fields_of, parse_trigger
from anyrt.triggers.progress import progress_cursor

RECENT = 50
_SHOWN = dict.fromkeys(("receivedAt", "bytes", "topic", "dismissed"), 1)


class History:
    """Its methods take a trigger's record. `url` is this device's listener, if it has one."""

    def __init__(self, device: Device, receiver: Receiver, url: str | None) -> None:
        self._device, self._receiver, self._url = device, receiver, url
        self._records = device.agent.deliveries

    async def recent(self, record: Object) -> Deliveries:
        when, coordinator, key = _webhook(record), self._device.coordinator, record["id"]
        rows = await self._records.query(
            filter=when.filter, sort=["-_ver.id"], limit=RECENT, projection=_SHOWN
        )
        progress = await progress_cursor(coordinator, key).load()
        failed = {each.record_id: each for each in await failures_cursor(coordinator, key).load()}

        def status(row: Object) -> str:
            if progress.claim and progress.claim.record == row["id"]:
                return "retrying" if progress.claim.failed_at else "running"
            if row["id"] in failed:
                return "queued" if failed[row["id"]].queued else "failed"
            if row.get("dismissed"):
                return "dismissed"
            return "queued" if version(row) > progress.version else "done"

        runs = {record_id: each.run_id for record_id, each in failed.items()}
        if progress.claim and progress.claim.record and not progress.claim.failed_at:
            runs[progress.claim.record] = progress.claim.run
        return Deliveries(
            address=self._url and f"{self._url}/hooks/{trigger_id_of(key)}",
            has_secret=bool((await self._device.secrets.get(when.secret)).value),
            accepted=[
                replace(_shown(row, status(row)), run_id=runs.get(row["id"])) for row in rows
            ],
            refused=list(self._receiver.refused.get(key, ())),
        )

    async def note_dismissed(self, record: Object, delivery_ids: Collection[str]) -> None:
        """Or they would pass for done, once they are off the list of failures."""
        if record.get("kind") == "webhook":
            await self._records.update(delivery_ids, lambda _: {"dismissed": True})

    async def resend(self, record: Object, delivery_id: str, *, has_failed: bool) -> Delivery:
        """A copy of it goes behind those that wait, unless it `has_failed` and is retried."""
        _webhook(record)
        if record.get("enabled") is False:
            raise Conflict(f"{trigger_id_of(record['id'])} is switched off; enable it first")
        row = await self._records.get(delivery_id)
        if not row or row["trigger"] != record["id"]:
            raise UnknownTrigger(f"the trigger has no delivery {delivery_id[:100]!r}")
        if has_failed:
            return _shown(row, "queued")
        copy_id = deliveries.record_id(record["id"], secrets.token_hex(16))
        copy = {
            key: value for key, value in fields_of(row).items() if key not in ("id", "dismissed")
        }
        await self._records.upsert({copy_id: copy | {"receivedAt": (now := time.time())}})
        return _shown(row | {"id": copy_id, "receivedAt": now}, "queued")


def _webhook(record: Object) -> Webhook:
    if not isinstance(when := parse_trigger(record).when, Webhook):
        raise Conflict(f"{trigger_id_of(record['id'])} is not a webhook")
    return when


def _shown(row: Object, status: str) -> Delivery:
    return Delivery(
        id=row["id"], at=row["receivedAt"], bytes=row["bytes"], topic=row["topic"], status=status
    )
