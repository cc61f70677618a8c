"""The log of arrivals, against the order of a real `any` server."""

from contextlib import aclosing, closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.agent_space.space import set_up_agent_space
from anyrt.feeds.arrival_log import ArrivalLog, open_database
from anyrt.feeds.feed import version
from anyrt.feeds.feeds import Feeds
from anyrt.protocol.wire import Capabilities
from anyrt.settings import Settings
from anyrt.wire.connect import open_remote
from tests.support.any_server import AnyServer


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.text("!az", min_size=1, max_size=2), max_size=4), max_size=6))
def test_positions_follow_arrival_whatever_the_versions(batches):
    with closing(open_database(":memory:")) as database:
        log, arrived = ArrivalLog(database, "s"), []
        for number, versions in enumerate(batches):
            batch = sorted((each, f"{number}-{index}") for index, each in enumerate(versions))
            arrived += batch
            log.add(arrived)
        assert [row.id for row in log.between("", "~", 100)] == [name for _, name in arrived]


@pytest.fixture
async def runs(tmp_path):
    with AnyServer(tmp_path / "server") as server:
        async with open_remote(server.store_url) as client:
            yield (await set_up_agent_space(client, Settings(addr=server.store_url))).runs


@pytest.fixture
def feeds(tmp_path):
    with closing(Feeds(tmp_path, Capabilities())) as feeds:
        yield feeds


async def test_a_page_of_ids_may_end_inside_a_change(runs, feeds):
    names = [f"r{n:04}" for n in range(1300)]
    await runs.upsert({"a": {"keep": True}})
    await runs.upsert({name: {"keep": name.endswith("99")} for name in names})
    feed = feeds.of(runs)
    assert [each["id"] for each in await feed.since("", {"keep": True})] == ["a", *names[99::100]]
    async with aclosing(feed.follow(version(await feed.newest()))) as records:
        await runs.upsert({"new": {"keep": True}})
        assert (await anext(records))["id"] == "new"


async def test_deleted_records_leave_the_log_and_cursors_stay_good(runs, feeds, tmp_path):
    names = [f"r{n:04}" for n in range(1100)]
    await runs.upsert({name: {} for name in ["kept", *names]})
    head = await feeds.of(runs).newest()
    await runs.delete(*names)
    await runs.upsert({"new": {}})

    feed = feeds.of(runs)  # a new one scans at once
    after = await feed.locate(version(head), head["id"])
    assert [record["id"] for record in await feed.since(after)] == ["new"]
    with closing(open_database(tmp_path / "arrivals.db")) as database:
        assert database.execute("SELECT count(*) FROM arrivals").fetchone() == (2,)
