"""Runaways against a real daemon."""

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
