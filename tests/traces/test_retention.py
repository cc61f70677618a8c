import os
import shutil

from anyrt.settings.model import Span, Traces
from anyrt.traces.blobs import Blobs
from anyrt.traces.index import Index
from anyrt.traces.records import SCHEMA, Header, Run
from anyrt.traces.retention import sweep
from anyrt.traces.tally import Tally
from anyrt.traces.writer import Writer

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
        Index(traces).add(Tally().summary(run, ended_at=None))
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
    forever = {"retain_jobs": Span("inf"), "retain_conversations": Span("inf")}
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
