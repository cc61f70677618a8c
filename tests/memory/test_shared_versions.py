"""On an `any` server the records of one write share a version, and no cursor may skip any."""

import pytest

from tests.support.any_server import AnyServer
from tests.support.daemon import Daemon, ok, overlay_settings
from tests.support.runs import store_summaries, summary


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with (
        AnyServer(tmp_path_factory.mktemp("any")) as server,
        Daemon(tmp_path_factory.mktemp("daemon"), overlay_settings(server)) as daemon,
    ):
        yield daemon


def test_a_job_sweeps_every_memory(agent):
    agent.do("""
        fields = {"category": "fact", "validFrom": instant(0)}
        rows = [{"fields": {**fields, "context": f"unlike{n}"}} for n in range(5)]
        changes = [{"ops": [{"type": "$set", "path": "", "value": row["fields"]}], "upsert": True}
                   for row in rows]
        where = {"objectId": c.get_brain()["objectId"], "dataset": "agent_memory_items"}
        c.modify(home, {**where, "records": changes})
    """)
    assert len({item["_ver"]["id"] for item in agent.items().values()}) == 1
    assert [agent.job("linkgen", batch=2)["swept"] for _ in range(4)] == [2, 2, 1, 0]


def test_the_pages_of_runs_hold_every_run(daemon):
    store_summaries(daemon, [summary(n, 1_800_000_000) for n in range(5)])
    query, seen = {"program": "report@v1", "limit": 2, "before": ""}, []
    while query["before"] is not None:
        page = ok(daemon.control.get("/runs", params=query))
        seen += [run["runId"] for run in page["runs"]]
        query["before"] = page["next"]
    assert sorted(seen) == [f"run_{n:016x}" for n in range(5)]
