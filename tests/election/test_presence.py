"""The heartbeat's task, which a shutdown waits for."""

import asyncio
from types import SimpleNamespace

from anyrt.election import presence


async def test_it_stops_though_news_comes_in_the_same_moment(monkeypatch):
    async def post(*_):
        pass

    monkeypatch.setattr(presence, "MIN_GAP_S", 0)
    runner = SimpleNamespace(watch=lambda _: None, live={})
    own = presence.Presence(SimpleNamespace(post=post), runner, "a", 60)
    for turns in range(6):
        beating = asyncio.create_task(own.send_beats())
        for _ in range(10):
            await asyncio.sleep(0)
        own.set_line("news")
        for _ in range(turns):
            await asyncio.sleep(0)
        beating.cancel()
        await asyncio.wait([beating], timeout=5)
        assert beating.cancelled()
