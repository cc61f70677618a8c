"""Keeps a responder for each chat, so that chats are answered side by side."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from anyrt.agent_space.responder_record import RESPONDER_RANGE, find_responder
from anyrt.chat import undo_notice
from anyrt.chat.directory import Directory
from anyrt.chat.mailbox import forward
from anyrt.chat.places import chat_of, in_chat, is_conversation
from anyrt.chat.progress import chat_cursor
from anyrt.chat.responder import Responder
from anyrt.durable import Device
from anyrt.durable.guard import guard
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.runs import LiveRun
from anyrt.wire.client import route


class Chats:
    def __init__(self, device: Device) -> None:
        self._device, self._agent = device, device.agent
        self.directory, self.general = Directory(device), Responder(device)
        self.responders = {device.agent.chat: self.general}
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._record: Object | None = None  # says which device answers, and whether any does
        self._tasks = asyncio.TaskGroup()
        device.scheduler.on_start(self._on_start)

    async def serve(self) -> None:
        async with self._tasks:
            await _persist(self._read_record)
            self._device.election.watch(self._wake)
            self._tasks.create_task(self.general.serve(is_general=True), name="chat")
            if self._agent.can.coordinate:
                self._tasks.create_task(_persist(self._follow_chats), name="chats")
            await _persist(self._follow_record)

    def _wake(self) -> None:
        for responder in self.responders.values():
            responder.record = self._record
            responder.wake()

    async def _read_record(self) -> None:
        self._record = await find_responder(self._agent.triggers)
        self._wake()

    async def _follow_record(self) -> None:
        async with aclosing(self._agent.triggers.subscribe(filter=RESPONDER_RANGE)) as frames:
            async for _ in frames:
                await self._read_record()

    async def _follow_chats(self) -> None:
        target = route("spaces", self._agent.space, "objects", "query", "subscribe")
        query = self.directory.others | {"projection": {"id": 1}}
        async with aclosing(self._agent.client.subscribe(target, query)) as frames:
            async for frame, data in frames:
                chats = set(self._serving)
                if frame == "snapshot":
                    chats = {row["id"] for row in data.get("records") or ()}
                for change in data if frame == "changes" else ():
                    chats |= {each["doc"]["id"] for each in change.get("added") or ()}
                    chats -= {each["id"] for each in change.get("removed") or ()}
                await self._keep(chats)

    async def _keep(self, chats: set[str]) -> None:
        for chat_id in self._serving.keys() - chats:
            del self.responders[chat_id]
            (task := self._serving.pop(chat_id)).cancel()
            await asyncio.wait([task])
            await self.directory.clear_up(chat_id)
        for chat_id in chats - self._serving.keys():
            responder = self._responder(chat_id)
            self._serving[chat_id] = self._tasks.create_task(responder.serve(), name="chat")
            await asyncio.sleep(0)

    def _responder(self, chat_id: str) -> Responder:
        if chat_id not in self.responders:
            self.responders[chat_id] = Responder(in_chat(self._device, chat_id))
            self.responders[chat_id].record = self._record
        return self.responders[chat_id]

    async def _on_start(self, run: LiveRun) -> None:
        if is_conversation(run.request):
            responder = self._responder(chat_of(run.request.context, self._agent))
            device = responder.device
            await guard(device, self._tasks, chat_cursor(device), run)
            responder.wanted_secrets = {run.id: run.scope.wanted_secrets}
            forwarding = self._tasks.create_task(forward(device, run), name="chat mailbox")
            run.task.add_done_callback(lambda _: forwarding.cancel())
        elif run.request.origin == "child" and undo_notice.is_of_conversation(self._device, run):
            telling = undo_notice.tell_of_child(self._device, run)
            self._tasks.create_task(telling, name="undo notice")


async def _persist(work: Callable[[], Awaitable[None]]) -> None:
    await retry(work, Exception, on_error=warn_once("chat.stalled"))
