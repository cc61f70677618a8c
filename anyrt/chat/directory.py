"""The chats of the agent space: listing, searching, making, renaming and deleting them."""

import asyncio
import secrets
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from anyrt.agent_space.space import LOG_SEED
from anyrt.chat import undo_notice
from anyrt.chat.places import in_chat
from anyrt.chat.progress import chat_cursor
from anyrt.client.replies import Chat
from anyrt.durable import Device
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.query.values import seconds_of
from anyrt.wire.client import route

if TYPE_CHECKING:
    from anyrt.store import Store

MAX_CHATS = 1000
GENERAL, UNTITLED = "General", "New chat"
_TITLE_CHARS = 200
_ENDING_S = 10


class UnknownChat(AnyrtError):
    pass


class NoChange(AnyrtError):
    """The chat, or the store, does not allow it."""


def _title(text: str) -> str:
    printable = "".join(c if c.isprintable() or c == "\u200d" else " " for c in text)
    return " ".join(printable.split())[:_TITLE_CHARS] or UNTITLED


class Directory:
    def __init__(self, device: Device) -> None:
        self._device, self._agent = device, device.agent
        self._objects = route("spaces", device.agent.space, "objects", "query")
        self.others = {"filter": {"any.type": device.agent.chat}}  # a query for all but the general

    async def listing(self, words: str = "") -> list[Chat]:
        """The general one first, and then the one that was last written to."""
        agent = self._agent
        general = await agent.client.get(route("spaces", agent.space, "objects", agent.chat))
        rows = sorted(await self._others(), key=lambda row: -row.get("_addSeq", 0))
        chats = [self._described(row) for row in (general["record"], *rows)]
        return await self._matching(chats, words) if words.strip() else chats

    async def one(self, chat_id: str) -> Chat:
        which = {
            "filter": {"id": chat_id, "$or": [{"id": self._agent.chat}, self.others["filter"]]}
        }
        if not (rows := (await self._agent.client.post(self._objects, which)).get("records")):
            raise UnknownChat(f"no chat has the id {chat_id[:200]!r}; `GET /chats` lists them")
        progress = await chat_cursor(in_chat(self._device, chat_id)).peek()
        return self._described(
            rows[0],
            running=progress.claim and progress.claim.run,
            answered_through=progress.after and progress.after.id,
            conversations={claim.message.id: claim.run for claim in progress.claims},
        )

    async def create(self, title: str, key: str | None) -> Chat:
        from anyrt.store.routes import chats

        store = self._store()
        if len(await self._others()) >= MAX_CHATS:
            raise NoChange(f"there are {MAX_CHATS:,} chats; delete some")
        key = key or secrets.token_hex(16)
        add = partial(chats.add, space=self._agent.space, key=key, title=_title(title))
        return await self.one(await store.in_session(add, writes=True))

    async def rename(self, chat_id: str, title: str) -> Chat:
        await self._other(chat_id, "renamed")
        target = route("spaces", self._agent.space, "properties", chat_id, "set", "any")
        await self._agent.client.post(target, {"patch": {"name": _title(title)}})
        return await self.one(chat_id)

    async def delete(self, chat_id: str) -> None:
        """Its conversations are stopped. What the agent has learned from it stays."""
        from anyrt.store.routes import chats

        await self._other(chat_id, "deleted")
        remove = partial(chats.remove, space=self._agent.space, chat_id=chat_id, seeds=[LOG_SEED])
        await self._store().in_session(remove, writes=True)
        await self.clear_up(chat_id)

    async def clear_up(self, chat_id: str) -> None:
        """After a chat that is gone. It may be repeated."""
        cursor = chat_cursor(in_chat(self._device, chat_id))
        runs = [claim.run for claim in (await cursor.load()).claims]
        for run_id in runs:
            await self._device.scheduler.stop(run_id, hard=True)
        with suppress(TimeoutError):  # a run on a device that is lost ends later
            async with asyncio.timeout(_ENDING_S):
                for run_id in runs:
                    await undo_notice.tell_of_deleted(self._device, run_id)
        await cursor.update(lambda _: cursor.empty)

    async def _other(self, chat_id: str, done: str) -> None:
        if (await self.one(chat_id)).general:
            raise NoChange(f"the general chat cannot be {done}")

    async def _others(self) -> list[Object]:
        return (await self._agent.client.post(self._objects, self.others)).get("records") or []

    async def _matching(self, chats: list[Chat], words: str) -> list[Chat]:
        terms = [word.strip('"*') for word in words.split()]
        terms[-1] += "*"  # it may be half typed
        asked = {"query": " ".join(terms), "require": terms, "scopes": ["chat"], "mode": "fts"}
        target = route("spaces", self._agent.space, "search")
        reply = await self._agent.client.post(target, asked | {"limit": 100, "maxData": 120})
        excerpts = {hit["objectId"]: hit["data"] for hit in reversed(reply.get("hits") or ())}
        return [
            replace(chat, excerpt=excerpts.get(chat.id))
            for chat in chats
            if chat.id in excerpts
            or all(w in chat.title.casefold() for w in words.casefold().split())
        ]

    def _described(self, row: Object, **progress: object) -> Chat:
        is_general = row["id"] == self._agent.chat
        title = GENERAL if is_general else _title(str(row["any"].get("name") or ""))
        at = seconds_of(row.get("modifiedAt"))
        return Chat(id=row["id"], title=title, general=is_general, updated_at=at, **progress)  # type: ignore[arg-type]

    def _store(self) -> "Store":
        from anyrt.wire.embedded import EmbeddedClient

        if not isinstance(client := self._agent.client, EmbeddedClient):
            raise NoChange("an `any` server has one chat in a space; more need the embedded store")
        return client.store
