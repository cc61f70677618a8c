"""How a device learns that another has died: by leases on SQL, by silence on an `any` server."""

import time
from typing import TYPE_CHECKING

from anyrt.election.presence import Presence
from anyrt.election.rules import Heartbeats

if TYPE_CHECKING:
    from anyrt.store.coordination import Coordination, Lease

LEASE_S = 2.0
ALONE_RENEWAL_S = 600  # a device on its own has no one to convince, and spares the disk


class Leases:
    period_s = LEASE_S / 4  # between looks

    def __init__(self, coordination: "Coordination") -> None:
        self.seen = Heartbeats(silence_s=LEASE_S)
        self._coordination = coordination
        self._leases: list[Lease] = []

    async def look(self, members: frozenset[str]) -> None:
        """Refresh `seen`, and show that this device lives."""
        me = self._coordination.device_id
        now, self._leases = await self._coordination.leases()
        heard = {device: seen_at for device, _, seen_at in self._leases}
        self.seen = seen = Heartbeats(
            now=now,
            since=self.seen.watching_since(now),
            silence_s=LEASE_S,
            heard=heard,
            gone=members - heard.keys(),
        )
        watched = any(seen.alive(device) for device in heard if device != me)
        if watched or abs(now - heard.get(me, 0)) > ALONE_RENEWAL_S:
            await self._coordination.renew()

    async def lead(self) -> bool:
        """Fence out the devices that led before; False if another did so since the look."""
        return await self._coordination.lead(self._leases)

    async def leave(self) -> None:
        await self._coordination.release()


class Silences:
    """The methods of `Leases`, for a store that has none."""

    def __init__(self, presence: Presence, silence_s: float) -> None:
        self.seen = Heartbeats(silence_s=silence_s)
        self.period_s = min(1, silence_s / 4)
        self._presence = presence

    async def look(self, members: frozenset[str]) -> None:
        now, presence = time.monotonic(), self._presence
        self.seen = Heartbeats(
            now=now,
            since=max(self.seen.watching_since(now), presence.connected_at),
            silence_s=self.seen.silence_s,
            heard=dict(presence.heard),
            gone=frozenset(device for device, data in presence.beats.items() if data.get("gone")),
        )

    async def lead(self) -> bool:
        return True

    async def leave(self) -> None:
        """The last beat says it."""
