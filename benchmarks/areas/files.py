"""Files over HTTP beside a plain server on loopback, and libraries beside plain CPython."""

import io
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pypdf

from benchmarks.harness import Row, medians_ms
from tests.support.daemon import Daemon, ok
from tests.support.documents import STATEMENT, pdf_of
from tests.support.postgres import Postgres, find_binaries
from tests.support.processes import memory_mb

MB = 200
# It keeps each upload as a new file, and durably, as the store does.
PLAIN = """
import http.server, os, shutil
class Copy(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def log_message(self, *_): pass
    def do_POST(self):
        left = int(self.headers["content-length"])
        with open(name := os.urandom(8).hex(), "wb") as file:
            while left:
                left -= file.write(self.rfile.read(min(left, 2**20)))
            file.flush()
            os.fsync(file.fileno())
        os.symlink(name, "next")
        os.replace("next", "copy")
        self.send_response(204)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Copy)
print(server.server_port, flush=True)
server.serve_forever()
"""
PDF = "def main(args): return len(use('agent:toMarkdown@v1').pdf(args, (1, 100))['markdown'])"
PANDAS = """
import io
import numpy as np, pandas as pd
def main(args):
    chance = np.random.default_rng(0)
    kinds = pd.Series(chance.integers(0, 500, args)).map("shop {}".format)
    text = pd.DataFrame({"kind": kinds, "eur": chance.random(args).round(2)}).to_csv()
    table = pd.read_csv(io.StringIO(text))
    return table.groupby("kind").eur.agg(["sum", "median"]).sort_values("sum").head().to_string()
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        command = [sys.executable, "-c", PLAIN]
        plain = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE))
        stack.callback(plain.kill)
        plain_url = f"http://127.0.0.1:{int(plain.stdout.readline())}/copy"
        with Daemon(folder / "a") as daemon:
            yield from _transfers("SQLite", daemon, plain_url, folder / "file")
            yield from _libraries(daemon)
        if binaries := find_binaries():
            url = stack.enter_context(Postgres(binaries)).database()
            with Daemon(folder / "b", f'[store]\nurl = "{url}"\nkey_file = "key"') as daemon:
                yield from _transfers("PostgreSQL", daemon, plain_url, folder / "file")


def _curl(*args: object) -> None:
    command = ["curl", "-sSf", "--noproxy", "*", "-o", "/dev/null", *map(str, args)]
    subprocess.run(command, check=True)


def _transfers(engine: str, daemon: Daemon, plain_url: str, file: Path) -> Iterator[Row]:
    file.write_bytes(random.Random(0).randbytes(MB * 10**6))
    base, rounds = daemon.store_url + daemon.base, iter(range(100))

    def upload(url: str) -> None:
        with file.open("r+b") as changed:  # or the store would keep it only once
            changed.write(b"%d" % next(rounds))
        _curl("-X", "POST", "-T", file, url)

    def both_ways() -> list[list[float]]:
        ours = f"{base}/objects/{daemon.chat}/files?name=a"
        up = medians_ms(lambda: upload(ours), lambda: upload(plain_url), repeat=5)
        file_id = ok(daemon.store.get(f"{daemon.base}/files"))["files"][0]["fileId"]
        ours = f"{base}/files/{file_id}/content"
        return [up, medians_ms(lambda: _curl(ours), lambda: _curl(plain_url), repeat=5)]

    before = most = memory_mb(daemon.process.pid, "Rss")
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(both_ways)
        while not moving.done():
            time.sleep(0.1)
            most = max(most, memory_mb(daemon.process.pid, "Rss"))
    for way, (ours, theirs) in zip(("upload", "download"), moving.result(), strict=True):
        yield Row(
            name=f"{way} of {MB} MB, {engine}",
            value=MB * 1000 / ours,
            unit="MB/s",
            baseline=MB * 1000 / theirs,
            against="a plain server",
            at_least=0.5,
        )
    yield Row(
        name=f"daemon's growth meanwhile, {engine}", value=most - before, unit="MB", at_most=50
    )


def _libraries(daemon: Daemon) -> Iterator[Row]:
    content = pdf_of([STATEMENT[0], *STATEMENT[1:] * 11], pages=100)
    row = ok(daemon.store.post(f"{daemon.base}/objects/{daemon.chat}/files", content=content))

    def outside() -> None:
        for page in pypdf.PdfReader(io.BytesIO(content)).pages:
            page.extract_text(extraction_mode="layout")

    uri = f"any://f/{daemon.space}/{row['fileId']}"
    ours, theirs = medians_ms(lambda: daemon.value(PDF, args=uri), outside, repeat=5)
    name = "Markdown of a 100-page PDF"
    yield Row(name=name, value=ours, unit="ms", baseline=theirs, against="pypdf", at_most=1.3)

    ready = "import pandas\ndef main(args): pass"
    (first,) = medians_ms(lambda: daemon.value(ready), repeat=1)
    yield Row(name="first run that imports pandas", value=first, unit="ms")
    ours, theirs = medians_ms(
        lambda: daemon.value(ready),
        lambda: subprocess.run([sys.executable, "-c", ready], check=True),
        repeat=11,
    )
    yield Row(name="a later one", value=ours, unit="ms", at_most=50)
    yield Row(name="a new interpreter that imports pandas", value=theirs, unit="ms")
    exec(PANDAS, names := {})
    for rows, most in ((500_000, 1.2), (5000, None)):
        ours, theirs = medians_ms(
            lambda rows=rows: daemon.value(PANDAS, args=rows),
            lambda rows=rows: names["main"](rows),
            repeat=7,
        )
        name = f"a pandas job on {rows:,} rows"
        yield Row(
            name=name, value=ours, unit="ms", baseline=theirs, against="CPython", at_most=most
        )
