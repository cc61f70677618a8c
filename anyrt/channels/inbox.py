"""Puts what paired people send in the chat, and takes their answers to questions.

The messenger gives a message again until the next poll, which comes only after it is stored. So a
crash loses nothing, and everything here is safe to repeat.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog
from msgspec.structs import replace

from anyrt.agent_space.notices import code, post_notice
from anyrt.channels import questions as wording
from anyrt.channels.messenger import (
    BadToken,
    Contested,
    Messenger,
    MessengerError,
    Pressed,
    Rejected,
    Said,
    Upload,
)
from anyrt.channels.mirror import view_of
from anyrt.channels.outbox import outbox_cursor
from anyrt.channels.pairing import looks_like_code
from anyrt.channels.records import Channel, Person, State, change_state, read_channel
from anyrt.channels.text import span
from anyrt.chat.progress import chat_cursor
from anyrt.durable import Device
from anyrt.notify.links import disarmed
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.run_queue import Refused, questions
from anyrt.wire.client import is_outage
from anyrt.wire.files import Files, attachment_of

log = structlog.get_logger()

T = TypeVar("T")

HELP = "Write to me here, or send a file or a photo. /stop stops what I am doing."
_PAUSES_S = (0.5, 1, 2, 5, 15, 30, 60)  # after polls that fail in a row
_PASSING = 3  # so many failures are no news: each takeover makes a conflict
_CONFLICTS_S = 300  # two pollers take turns, so their conflicts are counted over this long
_TRIES_S = (1, 3, 10)
_QUOTED_CHARS = 200


class Inbox:
    def __init__(self, device: Device, channel: Channel, messenger: Messenger) -> None:
        self._device, self._agent = device, device.agent
        self._channel, self._messenger = channel, messenger

    async def serve(self) -> None:
        failures, conflict_at, problem = 0, -math.inf, self._channel.state.problem
        while True:
            try:
                batch = await self._messenger.receive()
            except MessengerError as error:
                if isinstance(error, Contested):
                    conflict_at = time.monotonic()
                if isinstance(error, BadToken) or failures >= _PASSING:
                    await self._note_problem(error)
                    problem = str(error)
                await asyncio.sleep(error.wait_s or _PAUSES_S[min(failures, len(_PAUSES_S) - 1)])
                failures += 1
                continue
            for news in batch:
                await self._take(news)
            if time.monotonic() > conflict_at + _CONFLICTS_S:
                if problem:
                    await self._note_problem(None)
                failures, problem = 0, ""

    async def _note_problem(self, error: MessengerError | None) -> None:
        name, revoked = self._channel.name, isinstance(error, BadToken)
        noted = partial(replace, problem=str(error or ""), revoked=revoked)
        if await change_state(self._agent, name, noted) and error:
            log.warning("channel.failing", channel=name, error=str(error))
            if revoked:
                mend = f"Then run {code(f'anyrt channel add {name}')}; people stay paired."
                await post_notice(self._agent, f"{error}. {mend}")

    async def _take(self, news: Said | Pressed) -> None:
        # Read each time, so that someone who is removed is shut out at once.
        channel = await read_channel(self._device.secrets, self._channel.name)
        if channel is None or channel.token != self._channel.token:
            return
        if isinstance(news, Said) and await self._pair(news, channel.state):
            await self._tell(news, f"You are now paired with {self._agent.name}. {HELP}")
        elif channel.state.person(news.person) is None:
            log.debug("channel.stranger_ignored", channel=channel.name)
        elif isinstance(news, Pressed):
            outcome = await self._press(news)
            with suppress(MessengerError):
                await self._messenger.acknowledge(news, outcome)
        elif reply := await self._hear(news):
            await self._tell(news, reply)

    async def _pair(self, said: Said, state: State) -> bool:
        now = time.time()

        def paired(state: State) -> State:
            if not (state.pairing and state.pairing.accepts(said.text, now)):
                return state
            others = (each for each in state.people if each.id != said.person)
            person = state.person(said.person) or Person(id=said.person, name=said.name, since=now)
            return replace(state, people=(*others, person), pairing=None)

        name = self._channel.name
        if is_new := paired(state) != state and await change_state(self._agent, name, paired):
            log.info("channel.paired", channel=name, person=said.person)
        return is_new

    async def _hear(self, said: Said) -> str | None:
        """Gives what to reply, if anything."""
        command = next(iter(said.text.lower().split()), "").partition("@")[0]
        rest = said.text.strip()[len(command) :].strip()
        is_greeting = command in ("/start", "/help") and " " not in rest
        if is_greeting or looks_like_code(said.text):
            return HELP
        if command == "/stop":
            is_running = (await chat_cursor(self._device).peek()).claim
            await self._post(said, {"control": {"kind": "break", "hard": True}})
            return None if is_running else "Nothing is running."
        if said.reply_to and not said.file and (question_id := await self._asked_in(said)):
            return await self._answer(question_id, said.text)
        if not (said.text.strip() or said.file):
            return "I can read text, files and photos, but not that."
        try:
            await self._post(said, {"text": _with_quote(said)})
        except MessengerError as error:
            return f"That did not reach me: {error}."
        except WireError as error:
            if is_outage(error):
                raise
            return f"That did not reach me: {error.message}."
        return None

    async def _post(self, said: Said, message: Object) -> None:
        agent, view = self._agent, view_of(self._channel.name, said.person, said.id)
        once = f"{self._channel.key_of(said.person)}/{said.id}"
        if not agent.can.write_once and await self._is_posted(said, view):
            return
        if said.file:
            message["attachments"] = {"f00": await self._store(said.file, f"{once}/file")}
        await agent.post(message | {"context": {"spaceId": agent.space, "view": view}}, once=once)

    async def _is_posted(self, said: Said, view: str) -> bool:
        """Another bot, before this pairing, may have given a message the same id."""
        channel = await read_channel(self._device.secrets, self._channel.name)
        person = channel and channel.state.person(said.person)
        since = {"$gte": {"$date": int(person.since) * 1000 if person else 0}}
        same = {"context.view": view, "createdAt": since, "agent": {"$exists": False}}
        return bool(await self._agent.messages.query(filter=same, limit=1))

    async def _store(self, file: Upload, once: str) -> Object:
        agent, most = self._agent, self._messenger.max_download_bytes
        if file.size > most:
            raise Rejected(f"a bot can only take files of up to {most // 10**6} MB")
        content = await _patiently(partial(self._messenger.download, file))
        files = Files(agent.client, agent.space)
        row = await files.attach(agent.chat, file.name, content, mime=file.mime, once=once)
        return attachment_of(agent.space, row)

    async def _asked_in(self, said: Said) -> str | None:
        """By our own note of what was sent, since a program could post a question's look-alike."""
        progress = await outbox_cursor(self._device, self._channel.key_of(said.person)).peek()
        asked = next((q.question for q in progress.asked if q.message == said.reply_to), None)
        queue = self._device.scheduler.queue
        question = await queue.read(questions.find, asked) if asked else None
        if not question:
            return None
        is_repeat = str(question.answer).lower() == said.text.strip().lower()  # after a crash
        return question.id if question.state == "open" or is_repeat else None

    async def _press(self, press: Pressed) -> str:
        question_id, index = wording.pressed(press.data)
        question = await self._device.scheduler.queue.read(questions.find, question_id)
        if not (question and question.choices and 0 <= index < len(question.choices)):
            return "That question is gone."
        return await self._answer(question_id, question.choices[index])

    async def _answer(self, question_id: str, answer: str) -> str:
        try:
            return wording.outcome(await self._device.runner.grants.answer(question_id, answer))
        except Refused as error:
            return f"Not taken: {error}."[:1000]

    async def _tell(self, said: Said, text: str) -> None:
        with suppress(MessengerError):
            await _patiently(partial(self._messenger.send, said.person, (span(text),)))


def _with_quote(said: Said) -> str:
    """A link in a person's message may be fetched unasked, so the quote has none."""
    if not (quote := " ".join(said.replied_text.split())[:_QUOTED_CHARS]):
        return said.text
    return f"> {disarmed(quote)}\n\n{said.text}"


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    """A few tries, since all later messages wait meanwhile."""
    for pause_s in _TRIES_S:
        try:
            return await call()
        except Rejected:
            raise
        except MessengerError as error:
            await asyncio.sleep(error.wait_s or pause_s)
    return await call()
