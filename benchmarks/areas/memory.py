"""History, recall and the standing jobs, with little and with much remembered."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.areas.agent import FILL, MEMORIES, TURNS
from benchmarks.harness import Row, medians_ms
from tests.support.daemon import Daemon
from tests.support.provider import Provider, say
from tests.support.wait import until

USUAL = {"turns": 1000, "memories": 500}  # enough to fill the window
PRELUDE = """
import random

def main(args):
    c, space, chat = use("agent:any@v1"), args["space"], args["chatId"]
    words = " ".join(f"word{int(50 * 400 ** random.random())}" for _ in range(6))
    """
WORK = {
    "history window": 'use("agent:history@v1").window(c, space, chat)',
    "auto-recall": 'assert "error" not in use("agent:autorecall@v1").plan(c, space, words, 900)',
    "rollup, nothing new": 'assert not use("agent:rollup@v1").main(args)["created"]',
    "extraction, a turn": 'assert use("agent:extraction@v1").main(args | {"batch": 1})["scanned"]',
    "linkgen, a memory": 'assert use("agent:linkgen@v1").main(args | {"batch": 1})["swept"]',
    "decay, nothing idle": 'use("agent:decay@v1").main(args)',
}


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider = stack.enter_context(Provider())
        provider.default = say('{"items": [], "edges": []}')
        usual, large = (stack.enter_context(Daemon(folder / n, provider.toml())) for n in "ab")
        for daemon, sizes in (usual, USUAL), (large, {"turns": TURNS, "memories": MEMORIES}):
            daemon.value(FILL, args={"space": daemon.space, "chat": daemon.chat, **sizes})
        search = {"url": f"{large.base}/search", "json": {"query": "word50"}}
        until(lambda: "truncated" not in large.store.post(**search).json(), timeout_s=300)
        for name, line in WORK.items():
            runs = (
                lambda on=daemon, code=PRELUDE + line: on.value(
                    code, args={"space": on.space, "chatId": on.chat}
                )
                for daemon in (usual, large)
            )
            baseline, value = medians_ms(*runs, repeat=21, pause_s=0.03)
            yield Row(
                name=f"{name}, {TURNS:,} turns and {MEMORIES:,} memories",
                value=value,
                unit="ms",
                baseline=baseline,
                against="{turns:,} and {memories}".format(**USUAL),
                at_most=2,
            )
