import itertools
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import msgspec
import pytest
from msgspec.structs import replace

from anyrt.effects.base import Call, EffectError, Scope
from anyrt.effects.trace import SearchLimits, trace_effects
from anyrt.query.matching import Sort, matcher, ordered
from anyrt.query.stages import conditions_of
from anyrt.query.values import parse_path
from anyrt.settings.model import Duration, Traces
from anyrt.traces import index as run_log
from anyrt.traces.blobs import Blobs
from anyrt.traces.index import Index
from anyrt.traces.records import SCHEMA, Header, Run
from anyrt.traces.retention import sweep
from anyrt.traces.totals import Totals
from anyrt.traces.writer import Writer
from tests.support.pipelines import over_traces

DAY = 86400
NOW = 1000 * DAY


def record(traces, name, origin, days, *, data=b"", unfinished=False):
    blobs = Blobs(traces)
    ref = blobs.put(data, "a/b") if data else None
    run = Run(
        id=f"run_{name}", program="p", host="", started_at=0, seed="", origin=origin, args=ref
    )
    writer = Writer(traces, run.id, blobs)
    writer.create(Header(schema=SCHEMA, run=run))
    for path in [writer.files.trace, *([blobs.path(ref["__blob"])] if ref else [])]:
        os.utime(path, (0, NOW - days * DAY))
    if not unfinished:
        Index(traces).add(Totals().summary(run, ended_at=None))
        Index(traces).retire(run.id)
    if unfinished != "running":
        writer.close()
    return writer


def left(traces, **policy):
    sweep(traces, Traces(**policy), now=NOW)
    blobs = {path.read_bytes()[:1] for path in traces.glob("blobs/*")}
    return {path.stem[4:] for path in traces.glob("*.jsonl")}, blobs


def test_age_goes_by_kind_and_spares_what_is_still_needed(tmp_path):
    record(tmp_path, "job", "trigger", 29, data=b"shared")
    record(tmp_path, "oldjob", "trigger", 31, data=b"shared")
    record(tmp_path, "chat", "chat", 59)
    record(tmp_path, "oldchat", "chat", 61, data=b"alone")
    record(tmp_path, "crashed", "chat", 99, data=b"needed", unfinished=True)
    record(tmp_path, "killedcommand", "cli", 99, unfinished=True)
    running = record(tmp_path, "running", "cli", 99, unfinished="running")
    forever = {"retain_jobs": Duration("inf"), "retain_conversations": Duration("inf")}
    assert len(left(tmp_path, **forever)[0]) == 7
    assert left(tmp_path) == ({"job", "chat", "crashed", "running"}, {b"s", b"n"})
    assert len(Index(tmp_path).newest(None, bool)) == 6
    running.close()


def test_size_counts_blobs_and_removes_the_oldest_first(tmp_path):
    record(tmp_path, "crashed", "trigger", 9, data=b"c" * 300_000, unfinished=True)
    for days in (1, 2, 3, 4):
        record(tmp_path, days, "api", days, data=b"%d" % days * 300_000)
    assert left(tmp_path, max_total_mb=1) == ({"crashed", "1", "2"}, {b"c", b"1", b"2"})


def test_a_folder_copied_without_its_index_keeps_its_blobs(tmp_path):
    record(tmp_path, "job", "trigger", 1, data=b"needed")
    shutil.rmtree(tmp_path / ".index")
    assert left(tmp_path) == ({"job"}, {b"n"})


def test_a_trace_deleted_by_hand_leaves_nothing_behind(tmp_path):
    record(tmp_path, "job", "trigger", 1, data=b"blob", unfinished=True)
    (tmp_path / "run_job.jsonl.refs").write_bytes(b"\xff")
    assert left(tmp_path)[0] == {"job"}
    (tmp_path / "run_job.jsonl").unlink()
    left(tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def summary(name, days, origin="trigger", **fields):
    run = Run(id=f"run_{name}", program="p", host="", started_at=0, seed="", origin=origin)
    at = NOW - days * DAY
    return replace(Totals().summary(run, ended_at=None), started_at=at, ended_at=at, **fields)


def listed(traces):
    return [row.run_id[4:] for row in Index(traces).newest(None, bool)]


def test_summaries_go_after_90_days_but_never_before_their_traces(tmp_path):
    for row in (summary("chat", 92, "chat"), summary("old", 91), summary("job", 89)):
        Index(tmp_path).add(row)
    left(tmp_path, retain_conversations=Duration("inf"))
    assert listed(tmp_path) == ["job", "chat"]
    left(tmp_path, retain_summaries=Duration("inf"))
    assert listed(tmp_path) == ["job", "chat"]
    left(tmp_path)
    assert listed(tmp_path) == ["job"]


def test_the_index_counts_towards_the_cap_and_loses_no_row_that_is_added_meanwhile(tmp_path):
    index, row = Index(tmp_path), summary("old", 2)
    for _ in range(4000):
        index.add(row)
    assert 0 < sweep(tmp_path, Traces(max_total_mb=1), now=NOW) <= 2**20 / 10

    def add():
        for number in range(1000):
            index.add(summary(number, 1))
            index.add(summary("expired", 99))

    with ThreadPoolExecutor() as threads:
        adding = threads.submit(add)
        while not adding.done():
            left(tmp_path)
    assert set(listed(tmp_path)) - {"expired"} == {"old", *map(str, range(1000))}


def write_index(traces, rows):
    (traces / ".index").mkdir(exist_ok=True)
    (traces / ".index/finished").write_bytes(msgspec.json.Encoder().encode_lines(rows))


async def ask(traces, effect, asked, block_bytes=2**18, **limits):
    call = Call(asked, Scope(run_id="run_a", blobs=None))
    effects = trace_effects(Index(traces, block_bytes), SearchLimits(**limits))
    (rows,) = msgspec.to_builtins(await effects[effect].perform(call)).values()
    return rows


@pytest.mark.parametrize(
    ("asked", "found", "most_decoded"),
    [
        ({"filter": {"status": "lost"}}, [], 0),
        ({"filter": {"status": {"$in": ["FAILED", "lost"]}}}, ["first"], 1),
        ({"program": "Zoë", "sort": ["-turns"]}, ["first"], 1),
        ({"filter": {"startedAt": {"$gt": NOW}}}, [], 0),
        ({"filter": {"$or": [{"status": "lost"}, {"turns": 7}]}}, ["first"], 1000),
        ({"filter": {"turns": {"$gt": 3, "$lt": 9}}}, ["first"], 1000),
        ({"filter": {"status": {"$ne": "ok"}}}, ["first"], 1000),
        ({"sort": ["-turns"], "limit": 1}, ["first"], 3000),
    ],
)
async def test_a_query_passes_over_runs_that_cannot_match(
    tmp_path, monkeypatch, asked, found, most_decoded
):
    rows = [summary("first", 9, status="FAILED", program="Zoë@v1", turns=7)]
    write_index(tmp_path, rows + [summary(number, 1, status="ok") for number in range(6000)])
    monkeypatch.setattr(run_log, "_decode", decode := Mock(wraps=run_log._decode))
    assert [row["runId"][4:] for row in await ask(tmp_path, "trace.runs", asked)] == found
    assert decode.call_count <= most_decoded + 1


async def test_a_search_finds_what_reading_every_run_would(tmp_path):
    chance = random.Random(1)
    pick, numbers = chance.choice, [None, *range(60)]
    rows = [
        summary(n, n % 7, turns=n // 9, cost_usd=pick(numbers), title=pick([None, "a", f"é{n}"]))
        for n in range(300)
    ]
    values = {"turns": numbers, "costUsd": numbers, "title": [None, "a", "é77"], "no": [None, 1]}
    values |= {"tokens.in": [0, 1], "tokens": [None, "a"]}

    def condition():
        if chance.random() < 0.3:
            return {pick(["$or", "$and"]): [condition(), condition()]}
        name = pick(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin", "$exists"])
        options = values[path := pick(list(values))]
        options = [True, False] if name == "$exists" else options
        return {path: {name: chance.sample(options, 2) if "in" in name else pick(options)}}

    for _ in range(3):
        write_index(tmp_path, rows)
        for _ in range(50):
            sort = [pick(["", "-"]) + path for path in chance.sample(list(values), pick([1, 2]))]
            asked = {"filter": condition(), "sort": sort, "limit": pick([1, 30])}
            matches = matcher(conditions_of(asked["filter"]), null_exists=False)
            keys = [Sort(parse_path(key.removeprefix("-")), key[0] == "-") for key in sort]
            matching = filter(matches, msgspec.to_builtins(rows[::-1]))
            right = ordered(list(matching), keys)[: asked["limit"]]
            assert await ask(tmp_path, "trace.runs", asked, 9000, listed_runs=30) == right, asked
        del rows[15:40]  # as a sweep does, which keeps the older runs of the chat


async def test_a_search_is_whole_or_refused(tmp_path):
    write_index(tmp_path, [summary("old", 9, turns=7)])
    with (tmp_path / ".index/finished").open("ab") as index:
        index.write((msgspec.json.encode(summary("new", 1)) + b"\n") * 100_001)
    assert len(await ask(tmp_path, "trace.runs", {"filter": {"turns": {"$gt": 1}}})) == 1
    count = {"coll": "runs", "pipeline": [{"$count": "n"}]}
    with pytest.raises(EffectError, match="runs match; narrow them"):
        await ask(tmp_path, "trace.query", count, matched_runs=1)


def test_a_pipeline_holds_bounded_memory_however_small_or_wide_its_rows():
    tiny = itertools.repeat({"a": [[]] * 1000}, 2000)  # 6 MB as text
    with pytest.raises(ValueError, match="narrow them"):
        over_traces([], tiny)
    with pytest.raises(ValueError, match="narrow them"):
        wide = {"$project": {f"f{n}": "$a" for n in range(200)}}
        over_traces([wide, {"$count": "n"}], [{"a": "x" * 60_000}])


@pytest.mark.parametrize("written", ["during the first look", "by a run, during the second"])
def test_a_blob_survives_a_ref_that_is_written_while_the_sweep_looks(tmp_path, written):
    record(tmp_path, "old", "api", 40, data=b"bytes")
    looks = []

    def named(digests):
        looks.append(digests)
        if len(looks) == 2 and "by a run" in written:
            assert Blobs(tmp_path).read(f"sha256:{min(digests)}") == b"bytes"
        return digests if len(looks) == 2 and "first" in written else ()

    sweep(tmp_path, Traces(), now=NOW, named=named)
    assert [len(path.name) for path in tmp_path.glob("blobs/*")] == [64]


@pytest.mark.parametrize("answers", [0, 1])
def test_no_blob_goes_when_the_store_cannot_be_asked(tmp_path, answers):
    record(tmp_path, "old", "api", 40, data=b"bytes")
    with pytest.raises(ConnectionError):
        sweep(
            tmp_path, Traces(), now=NOW, named=Mock(side_effect=[()] * answers + [ConnectionError])
        )
    assert [len(path.name) for path in tmp_path.glob("blobs/*")] == [64]


def test_blobs_that_records_name_outlast_the_cap_and_push_out_no_trace(tmp_path):
    record(tmp_path, "big", "api", 2, data=b"b" * 2**21)
    record(tmp_path, "small", "api", 3)
    sweep(tmp_path, Traces(max_total_mb=1), now=NOW, named=lambda digests: digests)
    assert (len([*tmp_path.glob("*.jsonl")]), len([*tmp_path.glob("blobs/*")])) == (2, 1)
