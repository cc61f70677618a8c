"""The handlers of `/spend`. No program reaches them: `callers` refuses its requests."""

import math

from anyrt.api.handlers import Handlers
from anyrt.client import replies, requests, routes
from anyrt.durable import Device
from anyrt.spend.budget import Budget


def budget_of(device: Device) -> Budget:
    assert device.runner.meter
    return device.runner.meter.budget


def bind(handle: Handlers, device: Device) -> None:
    budget = budget_of(device)

    async def today() -> replies.Spend:
        day, standing = await budget.today()
        return replies.Spend(
            day=day.date,
            spent_usd=standing.spent_usd,
            estimated_usd=standing.estimated_usd,
            limit_usd=None if math.isinf(standing.limit_usd) else standing.limit_usd,
            all_devices=device.scheduler.queue.shared,
        )

    handle(routes.spend)(today)

    @handle(routes.set_spend_limit)
    async def set_limit(body: requests.SpendBody) -> replies.Spend:
        await budget.set_limit(body.limit_usd)
        return await today()
