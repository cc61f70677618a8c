"""From a posted message to the provider's first byte, with little and with much remembered."""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Row, percentile
from tests.support.daemon import Daemon
from tests.support.events import run_events
from tests.support.provider import Provider, cell, half_written, say
from tests.support.wait import until

TURNS, MEMORIES = 100_000, 10_000
REPEAT = 30
CELLS = 30

# Word frequencies follow Zipf's law, as in real text; the commonest are left out as stop words.
FILL = """
import itertools, random

WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(50, 20_050)))
WORDS = [f"word{rank}" for rank in range(50, 20_050)]

def text(count):
    return " ".join(random.choices(WORDS, cum_weights=WEIGHTS, k=count))

def turn(seq):
    asked, answered = text(8), text(20)
    fields = {"userText": asked, "replies": [answered], "searchText": f"{asked} {answered}"}
    return {"id": f"{seq:08d}", "fields": {"seq": seq, **fields}}

def chunk(seq, level, start):
    fields = {"level": level, "fromSeq": start + 1, "toSeq": start + 10, "summary": text(30)}
    return {"id": f"{seq:08d}", "fields": {"seq": seq, **fields}}

def memory():
    item = {"category": random.choice(["fact", "preference", "lesson"]), "context": text(10)}
    return {"id": "", "upsert": True, "ops": [{"type": "$set", "path": "", "value": item}]}

def main(args):
    c, space, turns = use("agent:any@v1"), args["space"], args["turns"]
    log, brain = c.chat_log(space, args["chat"])["objectId"], c.get_brain()["objectId"]
    spans = [(level, start) for level in (1, 2) for start in range(0, turns // 10**(level - 1), 10)]
    chunks = (chunk(seq, *span) for seq, span in enumerate(spans, 1))
    assert c.upsert_records(space, log, "agent_turns", map(turn, range(1, turns + 1)))["created"]
    assert c.upsert_records(space, log, "agent_chunks", chunks)["created"]
    for _ in range(args["memories"] // 500):
        records = [memory() for _ in range(500)]
        c.modify(space, {"objectId": brain, "dataset": "agent_memory_items", "records": records})
"""


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider = stack.enter_context(Provider())
        new, old = (stack.enter_context(Daemon(folder / n, provider.toml())) for n in "ab")
        sizes = {"turns": TURNS, "memories": MEMORIES}
        old.value(FILL, args={"space": old.space, "chat": old.chat, **sizes})
        search = {"url": f"{old.base}/search", "json": {"query": "word50"}}
        until(lambda: "truncated" not in old.store.post(**search).json(), timeout_s=300)

        first = first_byte_ms(new, provider)
        first_byte_ms(old, provider)
        pairs = [[first_byte_ms(each, provider) for each in (new, old)] for _ in range(REPEAT)]
        small, large = zip(*pairs, strict=True)
        usual = statistics.median(small)
        yield Row(name="message to provider, p50", value=usual, unit="ms", at_most=50)
        yield Row(name="message to provider, p95", value=percentile(small, 95), unit="ms")
        yield Row(
            name=f"message to provider, p50, {TURNS:,} turns and {MEMORIES:,} memories",
            value=statistics.median(large),
            unit="ms",
            baseline=usual,
            against="a new agent",
            at_most=2,
        )
        yield Row(name="first message ever, which builds the prompt", value=first, unit="ms")

        provider.script(*[cell("1 + 1")] * CELLS, say("Done."))
        first_byte_ms(new, provider)
        times = [request.at for request in provider.requests[-CELLS - 1 :]]
        step = (times[-1] - times[0]) / CELLS * 1000
        yield Row(name="one model call and one cell", value=step, unit="ms")
        words = [first_word_ms(new, provider) for _ in range(REPEAT)]
        name = "a model's first word to a subscriber, from when its request arrived"
        yield Row(name=f"{name}, p50", value=statistics.median(words), unit="ms", at_most=20)
        yield Row(name=f"{name}, p95", value=percentile(words, 95), unit="ms")
        yield from request_sizes(folder)


def first_word_ms(daemon: Daemon, provider: Provider) -> float:
    provider.script(answer := half_written(say("A word, and another. " * 20)))
    with run_events(daemon) as events:
        daemon.say("Go on")
        next(kind for kind, _ in events if kind == "text")
        took: float = time.perf_counter() - provider.requests[-1].at
        answer.release()
        next(kind for kind, _ in events if kind == "ended")
    return took * 1000


def request_sizes(folder: Path) -> Iterator[Row]:
    """The whole JSON body that a new agent sends for "hi"."""
    for name, window in (("", 200_000), (", to a window of 4,096 tokens", 4096)):
        with Provider() as provider:
            toml = provider.toml(traits={"context_window": window})
            with Daemon(folder / str(window), toml) as daemon:
                daemon.ask("hi")
            size = len(json.dumps(provider.requests[0].body))
        yield Row(name=f'first request for "hi"{name}', value=size, unit="chars", at_most=8000)


def first_byte_ms(daemon: Daemon, provider: Provider) -> float:
    """Send a message of fresh words, and wait until its run has ended."""
    ranks = (int(50 * 400 ** random.random()) for _ in range(6))
    text = "what about " + " ".join(f"word{rank}" for rank in ranks)
    count, began = len(provider.requests), time.time()
    start = time.perf_counter()
    daemon.say(text)
    arrived: float = provider.wait(count + 1).at
    until(lambda: daemon.records("agent_runs", filter={"startedAt": {"$gte": began}}, limit=1))
    return (arrived - start) * 1000
