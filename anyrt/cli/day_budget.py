"""What `anyrt run` spends counts in the daemon's day, whether or not the daemon is running."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from anyrt.agent_space.space import find_space
from anyrt.cli.common import token
from anyrt.protocol.errors import AnyrtError
from anyrt.run_queue import RunQueue, open_queue
from anyrt.run_queue.queue import PRIVATE_FILE
from anyrt.run_queue.spend import Hold
from anyrt.settings import Settings
from anyrt.spend.budget import Budget, temporary_queue
from anyrt.traces.records import Charge
from anyrt.wire.connect import open_client


class DayBudget(Budget):
    """`queue` has the command's runs, and so counts for `maxCostPerRun`."""

    can_ask = False  # the day's question belongs to the daemon's queue

    def __init__(self, queue: RunQueue, settings: Settings, space: str) -> None:
        super().__init__(queue, math.inf, zone := settings.agent.timezone)
        self._day = Budget(_daemons_queue(settings, space), settings.limits.max_cost_per_day, zone)

    async def aclose(self) -> None:
        await self._day.aclose()
        await super().aclose()

    @asynccontextmanager
    async def holding(
        self, hold: Hold, per_run: float | None, outcome: Callable[[], Charge | None]
    ) -> AsyncIterator[None]:
        async with super().holding(hold, per_run, outcome), self._day.holding(hold, None, outcome):
            yield


@asynccontextmanager
async def _daemons_queue(settings: Settings, name: str) -> AsyncIterator[RunQueue]:
    """A temporary one if there is none, or if it is another Unix user's."""
    async with AsyncExitStack() as stack:
        enter, folder, queue = stack.enter_async_context, settings.paths.data, None
        with suppress(AnyrtError):
            if not token() and (not settings.addr or (folder / PRIVATE_FILE).exists()):
                client = await enter(open_client(settings, create=False))
                if space := await find_space(client, name):
                    queue = await enter(open_queue(client.database(), folder, space))
        yield queue or await enter(temporary_queue())
