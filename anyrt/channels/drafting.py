"""Shows a person the answer while the model is writing it."""

import asyncio
import zlib
from contextlib import aclosing

from anyrt.channels.messenger import Messenger, MessengerError
from anyrt.chat import drafts
from anyrt.durable import Device

_FIRST_S = 0.2  # an answer that is whole by then needs no draft
_GAP_S = 1  # Telegram asks for no more than one message a second in a chat


async def show_drafts(device: Device, messenger: Messenger, person: str) -> None:
    latest, news = drafts.Draft(), asyncio.Event()

    async def follow() -> None:
        nonlocal latest
        async with aclosing(drafts.follow(device.agent)) as each:
            async for draft in each:
                latest = draft
                news.set()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(), name="channel draft news")
        while True:
            await news.wait()
            await asyncio.sleep(_FIRST_S)
            news.clear()
            if not (text := latest.text.strip()) or latest.is_whole:
                continue
            draft_id = zlib.crc32(f"{latest.run} {latest.reply}".encode()) // 2 + 1
            try:
                await messenger.show_draft(person, draft_id, text)
                await asyncio.sleep(_GAP_S - _FIRST_S)
            except MessengerError as error:
                await asyncio.sleep(error.wait_s or _GAP_S)
