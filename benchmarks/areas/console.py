"""The console's pages in Chromium, and the routes behind them, with 100,000 runs stored."""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, medians_ms, seconds
from tests.support.browser import CHROMIUM, chromium
from tests.support.daemon import Daemon, ok
from tests.support.notes import make_notes
from tests.support.provider import Provider, say
from tests.support.runs import store_summaries, summary

RUNS = 100_000
EFFECTS = 20_000
ROWS, CHATS = 50_000, 200
REPEAT = 7
INDEXING_S = 8  # the store builds an index in the background once a query has wanted it
LONG_RUN = f"def main(args):\n    for _ in range({EFFECTS}):\n        uuid4()"
REMEMBER = """
def main(args):
    for number in range(200):
        use("agent:any@v1").create_memory({"category": "fact", "context": f"Fact {number}"})
"""
# The time from the start of navigation to the frame that shows the page's data.
TIMER = """
window.shown = new Promise((resolve) => {
  const ready = () => document.querySelector(".page[aria-busy=false]");
  const done = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  const observer = new MutationObserver(() => ready() && done());
  observer.observe(document, {subtree: true, attributes: true});
});
"""
SWITCH = """async (place) => {
  const [began, left] = [performance.now(), document.querySelector(".page")];
  location.hash = `#/${place}`;
  do await new Promise(requestAnimationFrame);
  while (left.isConnected || !document.querySelector(".page[aria-busy=false]"));
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now() - began;
}"""


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Daemon(Path(folder), provider.toml()) as daemon,
    ):
        provider.default = say("Here is **one** answer:\n\n- with a list\n- and `code`")
        for number in range(25):
            answer = daemon.ask(f"Question {number}")
        chat_run = answer["agent"]["debugLink"].rpartition("/")[2].partition("#")[0]
        daemon.value(REMEMBER)
        long_run = daemon.run(LONG_RUN)["traceRef"]
        store_summaries(daemon, month_of_runs())
        notes, add_notes = make_notes(daemon)
        for start in range(0, ROWS, 1000):
            add_notes(range(start, start + 1000))
        for number in range(CHATS):
            ok(daemon.control.post("/chats", json={"title": f"Topic {number}"}))

        count_ms = seconds(lambda: ok(daemon.control.get("/runs/daily"))) * 1000
        yield Row(name=f"daily figures, first count of {RUNS:,} runs", value=count_ms, unit="ms")
        rare_ms = seconds(lambda: ok_status(daemon, "/runs?status=interrupted")) * 1000
        yield Row(
            name="GET runs, a rare outcome, before its index exists", value=rare_ms, unit="ms"
        )
        ok_status(daemon, "/triggers/rollup/runs")
        time.sleep(INDEXING_S)
        for name, target in {
            "runs": "/runs",
            "runs, a rare outcome": "/runs?status=interrupted",
            "runs, a search with no match": "/runs?q=nowhere",
            "daily figures": "/runs/daily",
            f"first page of a trace of {EFFECTS:,} effects": f"/runs/{long_run}",
            "metrics": "/metrics",
        }.items():
            (took,) = medians_ms(lambda to=target: ok_status(daemon, to), repeat=REPEAT)
            yield Row(name=f"GET {name}", value=took, unit="ms", at_most=200)

        places = ("chat", "runs", "triggers", "programs", "data", "memory", "devices", "settings")
        runs = {"a conversation's run": f"runs/{chat_run}", "a long run": f"runs/{long_run}"}
        runs[f"a table of {ROWS:,} rows"] = f"data/{daemon.space}/{notes['objectId']}"
        if CHROMIUM:
            yield from pages(daemon, {place: place for place in places} | runs)


def ok_status(daemon: Daemon, target: str) -> None:
    daemon.control.get(target).raise_for_status()


def month_of_runs() -> Iterator[dict[str, object]]:
    start = time.time() - 30 * 86400
    for number in range(RUNS):
        yield summary(
            number,
            start + number * 30 * 86400 / RUNS,
            status="FAILED" if random.random() < 0.03 else "ok",
            triggerId=random.choice(["rollup", "extraction", "linkgen"]),
            title=f"job {random.getrandbits(40):x}",
            costUsd=random.random() / 100,
        )


def pages(daemon: Daemon, places: dict[str, str]) -> Iterator[Row]:
    """Each is a whole load of the document, as from a bookmark."""
    with chromium() as browser:
        page = browser.new_page()
        page.add_init_script(TIMER)
        for name, place in places.items():
            times = []
            for attempt in range(REPEAT):
                page.goto(f"{daemon.control_url}/?{attempt}#/{place}", wait_until="commit")
                times.append(page.evaluate("window.shown"))
            yield Row(name=f"page: {name}", value=statistics.median(times), unit="ms", at_most=200)
        within = []
        for place in places.values():
            laps = [page.evaluate(SWITCH, to) for _ in range(3) for to in ("grants", place)]
            within.append(statistics.median(laps[1::2]))
        name = "page: the slowest of these, from a link in the console"
        yield Row(name=name, value=max(within), unit="ms", at_most=200)
