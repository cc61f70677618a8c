"""Puts the `bao.run.*` events on the bus, and ends the bars that a failed run has left."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from anyrt.chat.places import chat_of, is_conversation
from anyrt.durable import Device
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, RunResult
from anyrt.runs.activity import Activity
from anyrt.wire.client import route

PREFIX = "bao.run."
GAP_S = 0.04  # what happens within this is sent together. The first words of a reply never wait.


def subscription(*kinds: str) -> str:
    types = "".join(f"&type={PREFIX}{kind}" for kind in kinds)
    return route("events", "subscribe") + f"?scope=account{types}"


class Publisher:
    """A conversation always tells what it does. Another run does if this daemon has a listener."""

    def __init__(self, device: Device) -> None:
        self._device, self._client = device, device.agent.client
        self._pending: dict[Activity, None] = {}
        self._bars: list[tuple[str, Object]] = []
        self._news, self._urgent = asyncio.Event(), asyncio.Event()
        device.runner.watch(self._on_run)

    async def serve(self) -> NoReturn:
        while True:
            await self._news.wait()
            self._news.clear()
            self._urgent.clear()
            while self._pending:
                del self._pending[activity := next(iter(self._pending))]
                for kind, data in activity.take():
                    await self._post(route("events"), _event(kind, activity.run.id, data))
            while self._bars:
                await self._post(*self._bars.pop())
            with suppress(TimeoutError):
                async with asyncio.timeout(GAP_S):
                    await self._urgent.wait()

    async def _post(self, target: str, body: Object) -> None:
        with suppress(WireError):  # nothing depends on an event
            await self._client.post(target, body)

    def _on_run(self, run: LiveRun, result: RunResult | None) -> None:
        if result:
            if run.activity:
                run.activity.ended(result)
            self._end_bars(run, result)
        elif not (run.activity or run.task.done()):
            agent, is_chat = self._device.agent, is_conversation(run.request)
            if is_chat or self._client.has_listener(_event("started", run.id, {})):
                chat = {"space": agent.space, "object": chat_of(run.request.context, agent)}
                about = {"chat": chat if is_chat else None, "device": run.scope.device}
                run.tell(Activity(run, about, self._told))

    def _told(self, activity: Activity) -> None:
        self._pending[activity] = None
        self._news.set()
        if activity.is_first_text:
            self._urgent.set()

    def _end_bars(self, run: LiveRun, result: RunResult) -> None:
        """A run that ends well may leave its bar to the next."""
        ending: Object = {"status": "cancelled"}
        if result.status == "error":
            ending = {"status": "failed", "error": {"message": "Its run has failed"}}
        for process in run.scope.processes if result.status != "ok" else ():
            self._bars.append((route("processes", process, "finish"), ending))
            self._news.set()


def _event(kind: str, run_id: str, data: Object) -> Object:
    return {"type": PREFIX + kind, "scope": "account", "target": run_id, "data": data}
