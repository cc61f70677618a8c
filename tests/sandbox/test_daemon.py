"""Runaways, and values on their way to the store, against a real daemon."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.guest import RUNAWAYS
from tests.support.processes import descendants, memory_mb
from tests.support.wait import until

TRIVIAL = "def main(args):\n    return 1"


def test_runaways_leave_the_daemon_as_it_was(daemon):
    assert daemon.value(TRIVIAL) == 1
    before_mb = memory_mb(daemon.process.pid, "Anonymous")
    with ThreadPoolExecutor(2) as callers:
        ending = {
            name: callers.submit(
                daemon.run,
                case["source"],
                limits={"timeoutS": 120 if "type" in case else 0.4, **case.get("limits", {})},
            )
            for name, case in RUNAWAYS.items()
        }
        for name, ended in ending.items():
            assert daemon.value(TRIVIAL) == 1
            envelope = ended.result()
            assert envelope["status"] == "error"
            if "type" in RUNAWAYS[name]:
                assert envelope["error"]["type"] == RUNAWAYS[name]["type"]
    assert memory_mb(daemon.process.pid, "Anonymous") - before_mb < 30
    until(lambda: len(descendants(daemon.process.pid)) == 4)  # the template and its spares


def test_a_time_is_stored_and_found_as_an_instant(daemon):
    source = """
from datetime import UTC, datetime
from decimal import Decimal
def main(args):
    c, at = use("agent:any@v1"), datetime(2027, 3, 2, tzinfo=UTC)
    home, rows = c.bao_space(), {"key": "rows", "idRule": "user", "dynamic": True}
    c.create_type(home, {"xKey": "ledger", "datasets": [rows]})
    book = c.create_object(home, {"type": "ledger", "name": "Costs"})["objectId"]
    c.upsert_record(home, book, "rows", "a", {"at": at, "eur": Decimal("4.50"), "tags": {"b", "a"}})
    (row,) = c.query(home, book, "rows", filter={"at": {"$gte": at}})
    return at, ts_s(row["at"]) == at.timestamp(), row["eur"], row["tags"]
"""
    assert daemon.value(source) == ["2027-03-02T00:00:00+00:00", True, "4.50", ["a", "b"]]
