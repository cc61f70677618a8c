"""Recording, listing, showing, replaying and sweeping traces, with few runs and with many."""

import asyncio
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from anyrt.agent_space.manifest import SHIPPED
from anyrt.deploy.resolve import Resolved
from anyrt.effects.basic import STANDALONE
from anyrt.effects.modules import module_effect
from anyrt.protocol.values import encode
from anyrt.runs import Runner, RunRequest
from anyrt.sandbox import Outcome
from anyrt.settings import Limits
from anyrt.settings.model import Traces
from anyrt.traces.files import FINISHED
from anyrt.traces.reader import Trace
from anyrt.traces.retention import sweep
from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import ANYRT, cli

LOOP = "def main(args):\n    for _ in range(args):\n        now()\n"
MANY = 100_000


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _host_share(folder / "share")
        (folder / "loop@v1.py").write_text(LOOP)
        yield from _one_run(folder)
        yield from _many_runs(folder)


class _NoWorker:
    """Asks what a worker would ask, so that what is timed is the runner's part alone."""

    async def execute(self, job, on_effect, on_print, on_start):
        # `afterwards` writes the record.
        (await on_effect("module.resolve", {"spec": job.program, "frm": None}, 0)).afterwards()
        for _ in range(job.args):
            (await on_effect("time.now", {}, 0)).afterwards()
        return Outcome(None, None, 0)


class _Deployed:
    def __init__(self) -> None:
        large = (SHIPPED / "programs" / "any@v1" / "program.py").read_text() * 30
        self.programs = {
            "small": Resolved("space", "small", 1, LOOP),
            "large": Resolved("space", "large", 1, large[:30_000]),
        }

    async def resolve(self, spec, from_space):
        return self.programs[spec]


def _host_share(traces: Path) -> Iterator[Row]:
    async def cpu_us(program: str, effects: int, runs: int) -> float:
        runner = Runner(
            sandbox=_NoWorker(),
            effects=STANDALONE | {"module.resolve": module_effect(_Deployed())},
            traces=traces,
            limits=Limits(),
            device="bench",
            summaries=None,
        )
        began = time.process_time()
        for _ in range(runs):
            request = RunRequest(program=program, args=effects, origin="api")
            if error := (await runner.start(request).result()).error:
                raise RuntimeError(error)
        return (time.process_time() - began) / runs * 1e6

    each = asyncio.run(cpu_us("small", MANY, 1)) / MANY
    yield Row(name="host CPU per recorded effect", value=each, unit="µs", at_most=12)
    small, large = (asyncio.run(cpu_us(program, 0, 2000)) for program in ("small", "large"))
    yield Row(name="host CPU per trivial run", value=small, unit="µs", at_most=400)
    yield Row(
        name="the same, with a 30 KB module",
        value=large,
        unit="µs",
        baseline=small,
        against="trivial",
    )


def _first_line_s(folder: Path, *args: str) -> float:
    """Until a command has printed its first record."""
    began = time.perf_counter()
    with subprocess.Popen([ANYRT, *args], cwd=folder, stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"kernel.boot" in line)
        taken = time.perf_counter() - began
        process.kill()
    return taken


def _one_run(folder: Path) -> Iterator[Row]:
    for count in (100, MANY):
        began = time.perf_counter()
        done = cli("run", "loop@v1.py", "--args", count, folder=folder)
        recorded = time.perf_counter() - began
        run = json.loads(done.stdout)["traceRef"]
        row = partial(Row, unit="s")
        first = _first_line_s(folder, "trace", "show", run)
        yield row(name=f"trace show, first record of {count:,}", value=first, at_most=1)
        whole = seconds(partial(cli, "trace", "show", run, folder=folder))
        yield row(name=f"trace show, all {count:,} records", value=whole)
        again = seconds(partial(cli, "replay", run, folder=folder))
        yield row(
            name=f"replay of {count:,} effects", value=again, baseline=recorded, against="anyrt run"
        )


def _many_runs(folder: Path) -> Iterator[Row]:
    model = min((folder / "traces").glob("*.jsonl"), key=lambda path: path.stat().st_size)
    summary, header = Trace(model).summary(), model.read_bytes().partition(b"\n")[0] + b"\n"
    for count in (100, MANY):
        traces = folder / str(count)
        (traces / FINISHED).parent.mkdir(parents=True)
        with (traces / FINISHED).open("wb") as index:
            for number in range(count):
                run_id = f"run_{number:016x}"
                (traces / f"{run_id}.jsonl").write_bytes(header)
                index.write(encode(replace(summary, run_id=run_id, started_at=number)) + b"\n")
    few, many = medians_ms(
        *(partial(cli, "trace", "ls", count, folder=folder) for count in (100, MANY)), repeat=5
    )
    yield Row(
        name=f"trace ls, {MANY:,} runs",
        value=many,
        unit="ms",
        baseline=few,
        against="100 runs",
        at_most=1.25,
    )
    stats = seconds(partial(cli, "trace", "stats", MANY, folder=folder))
    yield Row(name=f"trace stats, {MANY:,} runs", value=stats, unit="s")
    swept = seconds(lambda: sweep(folder / str(MANY), Traces(), now=time.time()))
    yield Row(name=f"retention sweep, {MANY:,} runs", value=swept, unit="s")
