"""The `bao.status` heartbeat: what this device says of itself, and what it hears from others."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, Runner
from anyrt.wire.client import Client, route

log = structlog.get_logger()

EVENT = "bao.status"
BEATS = route("events", "subscribe") + f"?scope=account&type={EVENT}"  # those of all devices
BEAT_S = 10
MIN_GAP_S = 0.5  # between beats, however many runs start and end
LINE_LIFE_S = 90
LINE_CHARS = 200
TITLE_CHARS = 200
CELL_CHARS = 48


def describe_run(run: LiveRun) -> Object:
    title = (run.request.title or run.request.program)[:TITLE_CHARS]
    described = {"id": run.id, "title": title, "startedAt": run.started_at, "cells": run.cells}
    if run.cell:
        described["cell"] = " ".join(run.cell[: 20 * CELL_CHARS].split())[:CELL_CHARS]
    return described


class Presence:
    def __init__(self, client: Client, runner: Runner, device_id: str, beat_s: float) -> None:
        self.beat_s = beat_s
        self.phase: str | None = "boot"  # boot, shutdown, or None in between
        self.role: Object = {"role": "standby"}
        self.heard: dict[str, float] = {}  # device to the monotonic time of its last beat
        self.beats: dict[str, Object] = {}  # device to the data of that beat
        self.connected_at = time.monotonic()
        self._client = client
        self._runner = runner
        self._device_id = device_id
        self._line: Object = {}
        self._changed = asyncio.Event()  # set it to have a beat sent soon
        runner.watch(lambda _run, _result: self._changed.set())

    def set_line(self, line: str) -> Object:
        line, now = " ".join(line.split())[:LINE_CHARS], time.time()
        self._line = {"line": line, "lineAt": now} if line else {}
        self._changed.set()
        return {"ok": True, "line": line, "at": now}

    def envelope(self, **extra: bool) -> Object:
        newest = max(self._runner.live.values(), key=lambda run: run.started_at, default=None)
        state = self.phase or ("working" if newest else "idle")
        data: Object = {"identity": self._device_id, "state": state, **self.role, **extra}
        if newest:
            data["run"] = describe_run(newest)
        if self._line and time.time() - self._line["lineAt"] < LINE_LIFE_S:
            data |= self._line
        return {"type": EVENT, "scope": "account", "target": self._device_id, "data": data}

    async def beat(self, **extra: bool) -> None:
        try:
            await self._client.post(route("events"), self.envelope(**extra))
        except WireError as error:
            log.debug("presence.unsent", error=str(error))

    async def send_beats(self) -> None:
        while True:
            self._changed.clear()
            await self.beat()
            gap_s = min(MIN_GAP_S, self.beat_s)
            await asyncio.sleep(gap_s)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.beat_s - gap_s):
                    await self._changed.wait()

    async def listen(self, on_news: Callable[[], None]) -> None:
        """Calls `on_news` when a device changes its role or stops."""
        while True:
            try:
                async for frame, event in self._client.subscribe(BEATS):
                    if frame == "ready":
                        self.connected_at = time.monotonic()
                    elif self._hear(event):
                        on_news()
            except WireError as error:
                log.warning("presence.subscription_failed", error=str(error))
            await asyncio.sleep(BEAT_S)
            self.connected_at = time.monotonic()

    def _hear(self, event: Object) -> bool:
        device, data = event.get("target"), event.get("data")
        if not isinstance(device, str) or not isinstance(data, dict) or device == self._device_id:
            return False
        before = self.beats.get(device)
        self.heard[device], self.beats[device] = time.monotonic(), data
        if before is None or data.get("state") == "boot":
            self._changed.set()  # so that a newcomer knows of us without waiting for a beat
        stopping = data.get("state") == "shutdown"
        return stopping or before is None or before.get("role") != data.get("role")
