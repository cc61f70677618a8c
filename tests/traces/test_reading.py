import asyncio
import itertools
import json
import shutil
import threading
from contextlib import suppress

import click
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from anyrt.cli import main
from anyrt.cli.timeline import Timeline
from anyrt.effects.base import Call, Scope
from anyrt.effects.trace import SearchLimits, trace_effects
from anyrt.protocol.errors import AnyrtError
from anyrt.traces import report
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from tests.support.pipelines import over_traces

SOURCE = r"""
@span("llm.chat")
def chat(system, messages):
    return {"usage": {"in": 10, "out": 2}, "model": "gpt-4o"}
def main(args):
    print("\x1b]0;title\x07 \x9b31m")
    chat("Be brief.", ["hello"])
    effect("span.begin", {"name": "cell", "input": {"id": "c", "code": "1\n\x1b[2J"}})
    effect("ask", {"text": "x" * 70000})
    blob.from_bytes(b"\x00raw")
    effect("ask", {"n": args})
    raise ValueError("\x1b[31m")
"""
FUZZ = settings(
    derandomize=True, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck)
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@pytest.fixture
def ran(anyrt):
    return anyrt.run("bad\x1b@v1", 1, source=SOURCE, effects={"ask": "one"})


def trace(*args):
    return CliRunner().invoke(main, ["trace", *map(str, args)], catch_exceptions=False)


def test_commands_show_control_characters(anyrt, ran):
    path, folder = ran.trace.path, anyrt.traces
    commands = [("ls", folder), ("stats", folder), ("show", path), ("follow", "--dir", folder)]
    for command in [*commands, ("show", path, "--full"), ("show", path, "--json")]:
        done = trace(*command)
        assert done.exit_code == 0
        assert done.stdout.replace("\n", "").isprintable()
        assert "\\x1b" in done.stdout or "\\u001b" in done.stdout


def test_show(ran):
    path = ran.trace.path
    assert "x" * 70000 not in trace("show", path).stdout
    assert "x" * 70000 in trace("show", path, "--full").stdout
    assert "│ Be brief." in trace("show", path, "--system").stdout
    assert json.loads(trace("show", path, "--seq", 7).stdout)["input"] == {"text": "x" * 70000}
    usage = json.loads(trace("show", path, "--stats", "--json").stdout)
    assert (usage["total"]["turns"], usage["total"]["in"]) == (1, 0)  # it only claimed tokens
    assert "no record #99" in trace("show", path, "--seq", 99).stderr


def test_diff_and_blob(anyrt, ran):
    other = anyrt.run("bad\x1b@v1", 2, source=SOURCE, effects={"ask": "two"})
    pairs = json.loads(trace("diff", ran.trace.path, other.trace.path, "--json").stdout)
    assert [[side and side["output"] for side in pair.values()] for pair in pairs] == [
        ["one", "two"],
        ["one", None],
        [None, "two"],
    ]
    [hash_] = ran.trace.step(8).blobs
    assert trace("blob", hash_[7:], "--dir", anyrt.traces).stdout_bytes == b"\x00raw"
    assert trace("blob", "../x", "--dir", anyrt.traces).exit_code == 1


def test_listing_needs_no_trace_and_a_lost_index_is_rebuilt(anyrt):
    runs = [anyrt.run(f"p{n % 2}@v1", source="def main(args): pass") for n in range(5)]
    ids = [run.result.run_id for run in reversed(runs)]

    def listed(*options):
        return [
            r["runId"] for r in json.loads(trace("ls", anyrt.traces, "--json", *options).stdout)
        ]

    shutil.rmtree(anyrt.traces / ".index")
    assert listed("-n", 0) == ids
    for run in runs:
        run.trace.path.unlink()
    assert listed("-n", 2, "--program", "p0") == [ids[0], ids[2]]


async def test_pages_join_up_and_following_waits_out_a_torn_line(ran):
    whole, paged, offset = list(ran.trace.records()), [], 0
    while (page := ran.trace.page(offset, 5)).records:
        paged, offset = paged + page.records, page.next
    assert paged == whole

    text = ran.trace.path.read_bytes()
    ran.trace.path.write_bytes(text[:-20])
    pages = ran.trace.follow()
    assert (await anext(pages)).records == whole[:-1]
    ran.trace.path.write_bytes(text)
    assert [page.records async for page in pages] == [whole[-1:]]


def test_any_damage_gives_a_reading_or_a_clear_error(anyrt, ran):
    path, lines = ran.trace.path, ran.trace.path.read_bytes().splitlines(keepends=True)

    @FUZZ
    @given(st.data())
    def check(data):
        number = data.draw(st.integers(0, len(lines) - 1))
        if data.draw(st.booleans()):
            start = data.draw(st.integers(0, len(lines[number])))
            junk = data.draw(st.binary(max_size=4) | st.just(b"[" * 5000))
            line = lines[number][:start] + junk + lines[number][start + 1 :]
        else:
            record = json.loads(lines[number])
            part = data.draw(st.sampled_from([record, record.get("meta") or record.get("run")]))
            part = part or record
            part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON)
            line = json.dumps(record).encode() + b"\n"
        path.write_bytes(b"".join([*lines[:number], line, *lines[number + 1 :]]))
        for options in [(), ("--full", "--boot"), ("--json",), ("--stats",), ("--seq", 7)]:
            assert trace("show", path, *options).exit_code in (0, 1)
        assert trace("diff", path, path).exit_code in (0, 1)
        shutil.rmtree(anyrt.traces / ".index", ignore_errors=True)
        assert len(Index(anyrt.traces).newest(1, bool)) <= 1
        with suppress(AnyrtError):
            report.children(Trace(path), "c", None, reads=True)

    check()


ROWS = [{"a": 2, "m": {"b": "x"}}, {"a": 1, "m": {"b": "x"}}, {"a": True}, {"a": "3"}]


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([{"$match": {"a": {"$gte": 1}}}, {"$count": "n"}], [{"n": 2}]),
        ([{"$match": {"$or": [{"a": 1}, {"a": {"$in": ["3"]}}]}}], [ROWS[1], ROWS[3]]),
        ([{"$sort": {"a": 1}}, {"$skip": 1}, {"$limit": 1}, {"$project": {"m": 0}}], [{"a": 2}]),
        ([{"$match": {"m.b": "x"}}, {"$project": {"b": "$m.b"}}], [{"b": "x"}] * 2),
        (
            [{"$group": {"_id": "$m.b", "mean": {"$avg": "$a"}}}],
            [{"_id": "x", "mean": 1.5}, {"_id": None, "mean": None}],
        ),
    ],
)
def test_pipelines(stages, expected):
    assert over_traces(stages, ROWS) == expected


@FUZZ
@given(
    st.sampled_from(["$match", "$sort", "$skip", "$limit", "$project", "$group", "$count"]), JSON
)
def test_a_bad_pipeline_is_a_value_error(stage, argument):
    with suppress(ValueError):
        assert isinstance(over_traces([{stage: argument}], ROWS), list)


def test_a_run_in_a_folder_with_no_index_does_not_hide_the_older_ones(anyrt, ran):
    shutil.rmtree(anyrt.traces / ".index")
    anyrt.replay(ran.trace.path)
    assert len(Index(anyrt.traces).newest(None, bool)) == 2


def test_commands_take_the_daemon_s_config_file(anyrt, ran, tmp_path):
    (config := tmp_path / "other.toml").write_text(f'paths.traces = "{anyrt.traces}"')
    for command in (["ls"], ["show", ran.result.run_id]):
        assert ran.result.run_id in trace(*command, "--config-file", config).stdout


async def test_runs_are_sorted_a_part_at_a_time(anyrt):
    for name in "bdaec":
        anyrt.run(name, source="def main(args): pass")
    effects = trace_effects(Index(anyrt.traces), SearchLimits(listed_runs=2))
    call = Call({"sort": ["program"], "limit": 2}, Scope(run_id="run_a", blobs=None))
    found = (await effects["trace.runs"].perform(call))["runs"]
    assert [run["program"] for run in found] == ["a", "b"]


async def test_a_query_stops_when_its_run_does(ran):
    began, ended = threading.Event(), threading.Event()

    class Endless(Index):
        def kept(self, run_ids):
            try:
                began.set()
                yield from itertools.repeat(ran.trace)
            finally:
                ended.set()

        def newest(self, *_):
            return []

    effects = trace_effects(Endless(ran.trace.path.parent), SearchLimits())
    call = Call({"pipeline": [{"$count": "n"}]}, Scope(run_id="run_a", blobs=None))
    query = asyncio.create_task(effects["trace.query"].perform(call))
    await asyncio.to_thread(began.wait)
    query.cancel()
    await asyncio.wait([query])
    assert await asyncio.to_thread(ended.wait, 60)


def test_a_timeline_fits_its_terminal(ran):
    timeline = Timeline(ran.trace, width=90)
    lines = [click.unstyle(line) for step in ran.trace.steps() for line in timeline.lines(step)]
    assert 70 < max(len(line) for line in lines if line.lstrip().startswith("#")) <= 90
