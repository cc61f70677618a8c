"""Summaries in a store that several devices write to and prune."""

import time
from datetime import UTC
from types import SimpleNamespace

from anyrt.agent_space.space import set_up_agent_space
from anyrt.api.daily import Daily
from anyrt.feeds.feeds import Feeds
from anyrt.protocol.wire import Capabilities
from anyrt.retention.pruner import Pruner
from anyrt.run_queue import RunQueue
from anyrt.settings.load import parse_settings
from anyrt.wire.connect import open_client
from tests.support.any_server import AnyServer

DAY = 86400


async def test_a_device_prunes_no_rows_of_another_that_is_around(tmp_path):
    settings = parse_settings("traces.retain_conversations = 'never'", tmp_path / "anybao.toml")
    names, now = ("me", "online", "asleep", "gone"), time.time()
    devices = [{"peerId": n, "self": n == "me", "online": n in names[:2]} for n in names]
    election = SimpleNamespace(active=True, status=lambda: {"devices": devices})
    old = {"startedAt": now - 100 * DAY, "program": "job@v1"}
    rows = {name: old | {"device": name} for name in names}
    rows["lately"] = {"device": "asleep", "startedAt": now - 80 * DAY}
    rows["chat"] = rows["me"] | {"program": "agent:toolcaller@v1"}
    async with open_client(settings, create=True) as client:
        agent = await set_up_agent_space(client, settings)
        await agent.runs.upsert(rows)
        await Pruner(
            agent, election, settings, RunQueue(client.database(), agent.space, shared=True)
        ).prune(now)
        assert {row["id"] for row in await agent.runs.query()} == rows.keys() - {"me", "gone"}


async def test_daily_figures_count_rows_that_share_a_version_and_outlast_them(tmp_path):
    row, feeds = {"startedAt": time.time(), "status": "ok"}, Feeds(tmp_path, Capabilities())
    with AnyServer(tmp_path / "server") as server:
        settings = parse_settings(f"addr = '{server.store_url}'", tmp_path / "anybao.toml")
        async with open_client(settings, create=True) as client:
            runs = (await set_up_agent_space(client, settings)).runs
            daily = Daily(feeds.of(runs), tmp_path / "daily.json")

            async def counted():
                return sum(day["runs"] for day in await daily.figures(2, UTC))

            await runs.upsert({f"run_{number}": row for number in range(40)})
            assert await counted() == 40
            await runs.purge({"status": "ok"})
            await runs.upsert({"run_next": row})
            assert await counted() == 41
    feeds.close()
