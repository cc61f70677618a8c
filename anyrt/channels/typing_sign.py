"""Shows a person that the agent is at work."""

import asyncio
from contextlib import aclosing, suppress

from anyrt.channels.messenger import Messenger, MessengerError
from anyrt.chat import rules
from anyrt.chat.progress import chat_cursor
from anyrt.durable import Device
from anyrt.protocol.values import Object

_FIRST_S = 0.3  # a quick answer needs no sign, and by then a message has its run
_AGAIN_S = 4


def is_unanswered(last: Object, name: str) -> bool:
    return not last["agent"].get("done") if rules.is_own(last, name) else rules.is_input(last, name)


async def show_typing(device: Device, messenger: Messenger, person: str) -> None:
    agent, cursor, news = device.agent, chat_cursor(device), asyncio.Event()

    async def follow() -> None:
        async with aclosing(device.feeds.of(agent.messages).heads()) as heads:
            async for _ in heads:
                news.set()

    async def is_at_work() -> bool:
        last = await agent.messages.query(sort=["-_ver.id"], limit=1)
        is_open = any(is_unanswered(each, agent.name) for each in last)
        return is_open and (await cursor.peek()).claim is not None

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(), name="channel typing news")
        while True:
            await news.wait()
            await asyncio.sleep(_FIRST_S)
            news.clear()
            if not await is_at_work():
                continue
            try:
                await messenger.show_typing(person)
            except MessengerError as error:
                await asyncio.sleep(error.wait_s or _AGAIN_S)
            with suppress(TimeoutError):  # a message ends the sign sooner
                async with asyncio.timeout(_AGAIN_S):
                    await news.wait()
            news.set()
