"""Keeps this device's role: looks at the registry and the other devices, and acts on the rules."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from anyrt import __version__
from anyrt.election.liveness import Leases, Silences
from anyrt.election.presence import BEAT_S, Presence, describe_run
from anyrt.election.rules import Heartbeats, should_claim
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import Runner
from anyrt.wire.client import Client, route

if TYPE_CHECKING:
    from anyrt.store.coordination import Coordination

log = structlog.get_logger()

APP = "bao"  # our name in the store's registry of devices
STOP_S = 2  # how long a stopping daemon waits for a store that does not answer


@dataclass(frozen=True)
class Registry:
    winner: str | None = None
    devices: tuple[Object, ...] = ()  # those that have the app, each with its `peerId`

    @property
    def members(self) -> frozenset[str]:
        return frozenset(device["peerId"] for device in self.devices)


async def read_device_id(client: Client, fallback: str) -> str:
    """This device's id, which an `any` server chooses; `fallback` if it has no registry."""
    try:
        return (await client.get(route("devices"))).get("self") or fallback
    except WireError as error:
        if error.status != 404:
            raise
        return fallback


class Election:
    """Call `start`, keep `serve` running, then `resign`, let runs end, and `stop`."""

    def __init__(
        self,
        client: Client,
        runner: Runner,
        device_id: str,
        leases: "Coordination | None",
        silence_s: float,
    ) -> None:
        """With no `leases`, a device counts as dead after `silence_s` without a heartbeat."""
        self.device_id = device_id
        self.active = False
        self.pruned = False  # removed from the registry for good: it fires nothing, not even pins
        self.takeovers = 0  # how often it has become active after another device had been
        self.outage_at = -math.inf  # when the store last failed to answer
        self._client = client
        self._runner = runner
        self._enabled = True  # False if the store has no registry
        self._registry = Registry()
        self._registered = False
        self._resigned = False
        self._saw_other = False  # as the winner, since this device was last active
        self._watchers: list[Callable[[], None]] = []
        self._news = asyncio.Event()
        self._looking = asyncio.Lock()
        beat_s = BEAT_S if leases else min(BEAT_S, silence_s / 3)
        self.presence = Presence(client, runner, device_id, beat_s)
        self._liveness = Leases(leases) if leases else Silences(self.presence, silence_s)

    async def start(self) -> None:
        """Take a first look. If the store does not answer, stand by until it does."""
        await self.presence.beat()
        await self._try_look()
        self.presence.phase = None

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.presence.listen(self._news.set), name="presence.listen")
            tasks.create_task(self.presence.send_beats(), name="presence.send_beats")
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._liveness.period_s):
                        await self._news.wait()
                self._news.clear()
                await self._try_look()

    async def activate(self) -> Object:
        """Move the role to this device, and give the `view` after that."""
        if self._enabled and not self._resigned:
            await self._look(insist=True)
        if self.pruned:
            raise AnyrtError("this device was removed from the registry and cannot be active")
        return self.view()

    async def resign(self) -> None:
        """Let a standby have the role now, while runs that are under way here finish."""
        self._resigned = True
        self.presence.phase = "shutdown"
        self._set_role(active=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_S):
                await self.presence.beat()

    async def stop(self) -> None:
        """Tell the others that nothing runs here any more. `serve` must have been cancelled."""
        self.presence.phase = "shutdown"
        self._set_role(active=False)
        with suppress(TimeoutError, WireError):
            async with asyncio.timeout(STOP_S):
                await self._liveness.leave()
                await self.presence.beat(gone=True)

    def watch(self, callback: Callable[[], None]) -> None:
        """Call back whenever `active` or `pruned` has changed."""
        self._watchers.append(callback)

    def alive(self, device: str) -> bool:
        return device == self.device_id or self._liveness.seen.alive(device)

    def view(self) -> Object:
        return {
            "app": APP,
            "enabled": self._enabled,
            "active": self.active,
            "peerId": self.device_id,
            "winner": self._registry.winner,
        }

    def status(self) -> Object:
        present = self._liveness.seen.present() | {self.device_id}
        devices = [
            {key: row.get(key) for key in ("peerId", "name", "os")}
            | {
                "version": row["apps"][APP].get("version"),
                "self": row["peerId"] == self.device_id,
                "active": row["peerId"] == self._registry.winner,
                "online": row["peerId"] in present,
            }
            for row in self._registry.devices
        ]
        runs = [
            describe_run(run) | {"origin": run.request.origin, "triggerId": run.request.trigger_id}
            for run in self._runner.live.values()
        ]
        beat = {"envelope": self.presence.envelope(), "beatSec": self.presence.beat_s}
        return beat | {"devices": devices, "runs": runs}

    async def _try_look(self) -> None:
        try:
            await self._look()
        except WireError as error:
            # The last verdict stands. Claims need the store, so a stale one fires nothing.
            self._liveness.seen = self._liveness.seen.unknown()
            if abs(time.time() - self.outage_at) > BEAT_S:
                log.warning("election.store_failed", error=str(error))
            self.outage_at = time.time()

    async def _look(self, *, insist: bool = False) -> None:
        async with self._looking:
            if self.pruned or not self._enabled:
                self._liveness.seen = Heartbeats(now=math.inf, silence_s=0)  # it stands alone
                return
            try:
                await self._decide(insist=insist)
            except WireError as error:
                if error.code == "device.pruned":
                    log.error("election.pruned", device=self.device_id)
                    self.pruned = True
                    self._set_role(active=False, announce=True)
                    await self._liveness.leave()
                elif error.status == 404 and not self._registered:
                    self._enabled = False
                    self._set_role(active=True)
                else:
                    raise

    async def _decide(self, *, insist: bool) -> None:
        me = self.device_id
        if me not in self._registry.members:
            apps = {APP: {"version": __version__}}
            await self._client.call("PUT", route("devices", "me"), {"apps": apps})
            self._registered = True
            await self._read_registry()
        # Leases before the registry: if we freeze in between, `lead` finds the epoch moved.
        await self._liveness.look(self._registry.members)
        if self._resigned:
            return
        await self._read_registry()
        winner, beats = self._registry.winner, self.presence.beats
        self._saw_other |= winner not in (None, me)
        leaving = {device for device in beats if beats[device].get("state") == "shutdown"}
        staying = self._registry.members - leaving
        if (insist and winner != me) or should_claim(me, winner, staying, self._liveness.seen):
            await self._client.post(route("devices", "activate"), {"app": APP})
            await self._read_registry()
        leading = self._registry.winner == me and await self._liveness.lead()
        if self._set_role(active=leading and not self._resigned):
            await self.presence.beat()

    async def _read_registry(self) -> None:
        reply = await self._client.get(route("devices"))
        devices = tuple(
            row | {"peerId": row.get("peerId") or row["id"]}
            for row in reply.get("devices") or ()
            if (row.get("apps") or {}).get(APP) is not None
        )
        self._registry = Registry((reply.get("active") or {}).get(APP) or None, devices)

    def _set_role(self, *, active: bool, announce: bool = False) -> bool:
        """Whether it changed."""
        winner = self._registry.winner
        role = {"role": "active" if active else "standby"}
        self.presence.role = role | ({"winner": winner} if winner else {})
        if active == self.active and not announce:
            return False
        self.active = active
        if active and self._saw_other:
            self.takeovers, self._saw_other = self.takeovers + 1, False
        log.info("election.role", **self.presence.role)
        for callback in self._watchers:
            callback()
        return True
