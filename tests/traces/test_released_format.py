"""Earlier releases wrote `schema2/` and `older_kernel/`. Never record them anew."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from anyrt.cli import main
from anyrt.runs.chain.recorder import PYTHON
from anyrt.settings.model import Duration, Traces
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.retention import sweep

RUN = "run_0123456789abcdef"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("schema2"), tmp_path / "traces")


def trace(folder, *args):
    done = CliRunner().invoke(main, ["trace", *args, "--dir", str(folder)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("lost", [".index/finished", f"{RUN}.jsonl"])
def test_it_is_listed_from_its_trace_or_from_its_index(folder, lost):
    (folder / lost).unlink()
    [run] = json.loads(trace(folder, "ls", "--json"))
    assert (run["runId"], run["status"], run["title"]) == (RUN, "ok", "A sample")
    assert (run["turns"], run["tokens"]["in"], run["mutations"]) == (1, 10, 2)


def test_it_is_read_with_its_spill_and_its_blob(folder):
    sweep(
        folder, Traces(retain_jobs=Duration("inf"), retain_conversations=Duration("inf")), now=2**36
    )
    records = [json.loads(line) for line in trace(folder, "show", RUN, "--json").splitlines()]
    kinds = {record["kind"] for record in records}
    assert kinds == {"header", "effect", "span", "intent", "early", "resume", "cell"}
    calls = {record["effect"]: record for record in records if record["kind"] == "effect"}
    assert calls["read"]["input"]["text"] == "é" * 33_000
    assert trace(folder, "blob", calls["blob.put"]["output"]["__blob"]) == "\0raw"
    assert "» starting ['z', 'a']" in trace(folder, "show", RUN)


def test_it_replays(anyrt, folder):
    recorded = Trace.of(folder, RUN)
    again = anyrt.replay(recorded.path)
    if again.error and recorded.run.python != PYTHON:
        pytest.skip(f"another Python need not draw or count the same: {again.error['message']}")
    end = recorded.survey()[0].ending
    assert (again.value, again.result.fuel_used) == (value_of(end.value), end.metrics.fuel_used)


@pytest.mark.parametrize("run", ["run_fb4b28c6f3eaa87c", "run_eb036eac0ea7567b"])
def test_a_run_that_read_or_used_up_its_fuel_replays_on_a_later_kernel(anyrt, tmp_path, run):
    folder = shutil.copytree(Path(__file__).with_name("older_kernel"), tmp_path / "older")
    recorded = Trace.of(folder, run)
    again, end = anyrt.replay(recorded.path), recorded.survey()[0].ending
    assert again.result.value == value_of(end.value)
    assert (again.error or {}).get("type") == (end.error and end.error.type)
