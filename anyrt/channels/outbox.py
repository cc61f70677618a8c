"""Passes the chat's messages to one recipient, in order, across crashes and takeovers.

A message is sent in steps, and a cursor counts them. A device notes in the cursor that it is
taking a step, so one that becomes active meanwhile waits for it. No service takes a key against
repeats, so a crash between a step and its note repeats that step, and nothing is lost.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial

import structlog
from msgspec import Struct
from msgspec.structs import replace

from anyrt.channels.messenger import Rejected, SlowDown
from anyrt.chat.progress import Mark
from anyrt.durable import Cursor, Device
from anyrt.durable.cursors import Moved
from anyrt.feeds.feed import version
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.query.values import seconds_of
from anyrt.wire.client import is_outage

log = structlog.get_logger()

MAX_ASKED = 100
_LOOK_AGAIN_S = 0.25
_STEP_S = 60  # how long another live device's step is waited for
_GRACE_S = 5  # for a step that is under way when this device is to stop


class Asked(Struct, frozen=True, array_like=True):
    """A question that the recipient was shown."""

    question: str
    message: str  # the messenger's id of the message with its buttons


class Progress(Struct, frozen=True):
    after: Mark | None = None  # every message up to here has been dealt with
    message: str = ""  # the one that is being sent
    steps: int = 0  # of it, that are done
    sender: str = ""  # the device that is taking the next
    sending_at: float = 0
    asked: tuple[Asked, ...] = ()  # the latest


Step = Callable[[], Awaitable[Asked | None]]


def outbox_cursor(device: Device, recipient: str) -> Cursor[Progress]:
    return Cursor(device.coordinator, f"outbox/{recipient}", Progress)


def written_at(message: Object) -> float:
    return seconds_of(message.get("createdAt"))


async def prompt_of(device: Device, answer: Object) -> Object:
    """The last message that a person or another program had written by then; empty if none."""
    earlier = {
        "agent.name": {"$nin": [device.agent.name, ""]},
        "createdAt": {"$lte": answer["createdAt"]},
    }
    found = await device.agent.messages.query(filter=earlier, sort=["-_ver.id"], limit=1)
    return found[0] if found else {}


class Outbox(ABC):
    longest_pause_s: float  # between tries
    patience_s: float  # a message that is older is tried only once more

    def __init__(self, device: Device, recipient: str, since: float) -> None:
        """It gets no message from before `since`."""
        self.device, self.recipient = device, recipient
        self.on_asked = asyncio.Event()  # set once the cursor has a new question
        self._since = int(since)  # a message's time is in whole seconds
        self._cursor = outbox_cursor(device, recipient)
        self._messages = device.feeds.of(device.agent.messages)

    @abstractmethod
    async def steps_for(self, message: Object) -> Sequence[Step]:
        """The same each time, or none. A step fails with `AnyrtError`."""

    async def serve(self) -> None:
        async with aclosing(self._messages.heads()) as heads:
            async for head in heads:
                await retry(partial(self._catch_up, version(head)), Moved)

    async def _catch_up(self, newest: str) -> None:
        cursor, passed = self._cursor, None
        while self._is_taken(await cursor.load()):  # noqa: ASYNC110 (cursors send no news)
            await asyncio.sleep(_LOOK_AGAIN_S)
        after = await (cursor.value.after or await self._beginning()).version_in(self._messages)
        async with aclosing(self._messages.between(after, newest)) as messages:
            async for message in messages:
                passed = Mark.at(message)
                if written_at(message) >= self._since and (steps := await self.steps_for(message)):
                    await self._send(message, steps)
        if passed:
            await cursor.save(replace(cursor.value, after=passed), fenced=True)

    def _is_taken(self, progress: Progress) -> bool:
        election, is_recent = self.device.election, time.time() < progress.sending_at + _STEP_S
        is_other = progress.sender not in ("", election.device_id)
        return is_other and is_recent and election.alive(progress.sender)

    async def _beginning(self) -> Mark:
        earlier = {"createdAt": {"$lt": {"$date": self._since * 1000}}}
        last = await self.device.agent.messages.query(filter=earlier, sort=["-_ver.id"], limit=1)
        return Mark.at(last[0]) if last else Mark()

    async def _send(self, message: Object, steps: Sequence[Step]) -> None:
        progress, warn = self._cursor.value, warn_once("channel.send_failed")
        done, pause_s = progress.steps if progress.message == message["id"] else 0, 1.0
        while done < len(steps):
            then: Object = {"message": message["id"], "steps": done + 1}
            if done + 1 == len(steps):
                then = {"after": Mark.at(message), "message": "", "steps": 0}
            try:
                await _with_grace(self._take(steps[done], then))
                done, pause_s = done + 1, 1
            except SlowDown as error:
                await asyncio.sleep(error.wait_s)
            except WireError:
                raise
            except AnyrtError as error:
                # The later steps go too: a question's buttons must not follow a part of it.
                is_old = time.time() > written_at(message) + self.patience_s
                if is_old or isinstance(error, Rejected):
                    log.warning("channel.gave_up", to=self.recipient, error=str(error))
                    return
                warn(AnyrtError(f"{self.recipient}: {error}"))
                await asyncio.sleep(pause_s)
                pause_s = min(3 * pause_s, self.longest_pause_s)

    async def _take(self, step: Step, then: Object) -> None:
        """`then` has the fields that the cursor gets once the step is taken."""
        cursor, me = self._cursor, self.device.election.device_id
        await cursor.save(replace(cursor.value, sender=me, sending_at=time.time()), fenced=True)
        try:
            asked = await step()
        except AnyrtError:
            await cursor.save(replace(cursor.value, sender=""))
            raise
        latest = (*cursor.value.asked, asked)[-MAX_ASKED:] if asked else cursor.value.asked
        noted = replace(cursor.value, sender="", asked=latest, **then)
        await retry(partial(cursor.save, noted), WireError, when=is_outage)
        if asked:
            self.on_asked.set()


async def _with_grace(work: Awaitable[None]) -> None:
    """If the caller is cancelled, `work` still gets a moment to finish."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        try:
            await asyncio.wait([task], timeout=_GRACE_S)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        raise
