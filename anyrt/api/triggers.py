"""The handlers of the `/triggers` routes."""

from anyrt.api.handlers import Handlers
from anyrt.chat.responder import Responder
from anyrt.client import replies, requests, routes
from anyrt.durable import Device
from anyrt.hooks.history import History
from anyrt.protocol.values import Object
from anyrt.triggers.catalog import Catalog
from anyrt.triggers.service import Triggers


def bind(
    handle: Handlers, device: Device, triggers: Triggers, responder: Responder, hooks: History
) -> None:
    catalog = Catalog(device, responder.view)
    handle(routes.list_triggers)(catalog.all)
    handle(routes.create_trigger)(catalog.create)
    handle(routes.preview_trigger)(catalog.preview)
    handle(routes.get_trigger)(catalog.one)
    handle(routes.edit_trigger)(catalog.edit)
    handle(routes.delete_trigger)(catalog.delete)
    handle(routes.trigger_runs)(catalog.runs)
    handle(routes.enable_trigger)(catalog.enable)
    handle(routes.disable_trigger)(catalog.disable)
    handle(routes.failed_events)(catalog.failed)
    handle(routes.retry_events)(catalog.retry)

    async def failed_ids(trigger_id: str) -> set[str]:
        return {each.record_id for each in await catalog.failed(trigger_id)}

    @handle(routes.dismiss_events)
    async def dismiss(trigger_id: str, body: requests.Chosen) -> list[replies.FailedEvent]:
        before, left = await failed_ids(trigger_id), await catalog.dismiss(trigger_id, body)
        gone = before - {each.record_id for each in left}
        await hooks.note_dismissed(await catalog.record(trigger_id), gone)
        return left

    @handle(routes.list_deliveries)
    async def deliveries(trigger_id: str) -> replies.Deliveries:
        return await hooks.recent(await catalog.record(trigger_id))

    @handle(routes.resend_delivery)
    async def resend(trigger_id: str, delivery_id: str) -> replies.Delivery:
        record, has_failed = (
            await catalog.record(trigger_id),
            delivery_id in await failed_ids(trigger_id),
        )
        queued = await hooks.resend(record, delivery_id, has_failed=has_failed)
        if has_failed:
            await catalog.retry(trigger_id, requests.Chosen(record_ids=[delivery_id]))
        return queued

    @handle(routes.run_trigger)
    async def run(trigger_id: str, body: requests.RunNow) -> Object | replies.Started:
        record = await catalog.record(trigger_id)
        run_id = await triggers.run_now(record, body.event)
        if not body.wait:
            return replies.Started(trace_ref=run_id)
        result = await device.scheduler.ended(run_id)
        await triggers.finished(record["id"])
        return result.envelope()
