"""What metering adds to a call to a model."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from tests.support.daemon import Daemon
from tests.support.provider import Provider

CALLS, REPEAT = 50, 5
POSTS = """
def main(args):
    message = {"role": "user", "content": "word " * args["words"]}
    body = {"model": "gpt-4o", "stream": True, "messages": [message]}
    for _ in range(args["calls"]):
        assert effect("http.post", {"url": args["url"], "json": body})["status"] == 200
"""


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Daemon(Path(folder), provider.toml()) as daemon,
    ):

        def call_ms(path: str, words: int) -> float:
            args = {"url": f"http://{provider.host}/{path}", "words": words, "calls": CALLS}
            ended = daemon.run(POSTS, args=args)
            assert ended["status"] == "ok", ended["error"]
            return ended["durationMs"] / CALLS

        for size, words in (("1 KB", 200), ("400 KB", 80_000)):
            pairs = [
                [call_ms(path, words) for path in ("v1/chat/completions", "other")]
                for _ in range(REPEAT)
            ]
            metered, plain = map(statistics.median, zip(*pairs, strict=True))
            name, against = f"a model call of {size}", "the same POST, not to a model"
            yield Row(name=name, value=metered, unit="ms", baseline=plain, against=against)
