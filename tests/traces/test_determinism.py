"""What differs between two processes, or two versions of Python, and must not end a replay.

`other_pythons/` holds runs of its `changed@v1.py`, made with `anyrt run` on Python 3.11 and 3.14.
"""

import asyncio
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from anyrt.runs.chain.recorder import PYTHON
from anyrt.sandbox import Answer, Job, Sandbox
from anyrt.traces.reader import Trace, value_of
from tests.support.daemon import cli

ADDRESSES = """
class Thing: ...
def main(args):
    things = [Thing(), Thing(), object(), main, (n for n in ()), map(str, ()), [].append]
    shown = [f"{thing}" for thing in things]
    same = shown == [repr(thing) for thing in things]
    mixed = {None, "a", "b", "c", 1, 9, (None, 1), (None, 2), frozenset({None})}
    return shown, same, [id(thing) for thing in things], list(map(str, mixed)), hash(None)
"""
SQL = """
import sqlite3
def main(args):
    db = sqlite3.connect(":memory:")
    db.executescript(args["script"])
    return [db.execute(query).fetchall() for query in args["queries"]]
"""
NOTES = """
    CREATE TABLE notes (day, made DEFAULT CURRENT_TIMESTAMP, year AS (strftime('%Y', day)));
    CREATE INDEX by_day ON notes (date(day));
    WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 500)
    INSERT INTO notes (day) SELECT date('2020-01-01', i || ' days') FROM n;
"""


def edit(ran, old, new):
    text = ran.trace.path.read_text()
    assert old in text
    ran.trace.path.write_text(text.replace(old, new))


def pins(trace):
    return [line for line in trace.path.read_text().splitlines(True) if '"kind":"pin"' in line]


def test_addresses_and_the_hash_of_none_are_the_same_in_another_process(anyrt):
    ran = anyrt.run(source=ADDRESSES)
    shown, same, ids, _, hash_of_none = ran.value
    assert shown[:2] == ["<adhoc.Thing object at 0x1>", "<adhoc.Thing object at 0x2>"]
    assert (same, len(set(ids)), hash_of_none) == (True, 7, 0xFCA86420)
    again = cli("replay", ran.trace.path, folder=ran.trace.path.parent)
    assert json.loads(again.stdout)["value"] == ran.value


def test_an_id_lasts_as_long_as_its_object_and_keeps_none_alive(anyrt):
    source = """
    def main(args):
        kept = [[n] for n in range(50)]
        before = list(map(id, kept))
        passing = {id([0] * 1_000_000) for _ in range(100)}
        return before == list(map(id, kept)), len(passing | set(before))
    """
    assert anyrt.run(source=source, limits={"memoryMb": 512}).value == [True, 150]


def test_sqlites_clock_is_recorded_once_between_two_effects(anyrt):
    queries = [
        "SELECT julianday('now'), julianday(), strftime('%s'), strftime('%s', 'NOW', '-1 day')",
        "SELECT count(DISTINCT made), max(made) = datetime('now') FROM notes",
        "SELECT current_date || ' ' || current_time = current_timestamp",
    ]
    before = int(time.time())
    ran = anyrt.run(source=SQL, args={"script": NOTES, "queries": queries})
    [[day, default, seconds, yesterday]], *rest = ran.value
    assert before <= int(seconds) == int(yesterday) + 86400 <= time.time()
    assert (day, rest, len(pins(ran.trace))) == (default, [[[1, 1]], [[1]]], 1)
    assert anyrt.replay(ran.trace.path).value == ran.value


def test_sqlites_date_functions_give_what_they_give_outside(anyrt):
    queries = [
        "SELECT day, year FROM notes WHERE date(day) = '2021-02-03'",
        "SELECT date(NULL), time('x'), datetime(1e9, 'unixepoch'), julianday('2000-01-01 12:00')",
        "SELECT strftime(), strftime('%j', '2020-03-01', 'start of month'), date(2459000.5)",
    ]
    db = sqlite3.connect(":memory:")
    db.executescript(NOTES)
    expected = json.loads(json.dumps([db.execute(query).fetchall() for query in queries]))
    db.close()
    assert anyrt.run(source=SQL, args={"script": NOTES, "queries": queries}).value == expected


@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_a_run_of_another_python_replays(anyrt, tmp_path, python):
    folder = shutil.copytree(Path(__file__).with_name("other_pythons"), tmp_path / "copy")
    trace = Trace(folder / f"{python}.jsonl")
    assert trace.run.python == python
    assert anyrt.replay(trace.path).value == value_of(trace.survey()[0].ending.value)


def test_a_cell_tells_what_it_told_before_unless_it_is_another(anyrt):
    source = 'def main(args):\n    effect("tell", subcell("1 / 0", "c")["error"])\n'
    ran = anyrt.run(source=source, effects={"tell": None})
    [pin] = pins(ran.trace)
    edit(ran, pin, pin.replace("division by zero", "other words"))
    assert "other words" in anyrt.replay(ran.trace.path).error["message"]
    edit(ran, "1 / 0", "2 / 0")
    assert "other words" not in anyrt.replay(ran.trace.path).error["message"]


def test_a_trace_may_lack_a_pin_or_have_one_to_spare(anyrt):
    source = "def main(args):\n    return subcell('7', 'c')['last']['repr'] and now()\n"
    ran = anyrt.run(source=source)
    [pin] = pins(ran.trace)
    for instead in (pin + pin.replace("sha256:", "other:"), ""):
        edit(ran, pin, instead)
        assert anyrt.replay(ran.trace.path).value == ran.value


def test_large_pins_do_not_fill_a_trace(anyrt):
    source = (
        "def main(args):\n    return [subcell(f'\"x\" * {n}', 'c')['last']['size'] for n in args]"
    )
    sizes = [2**21, *range(900_000, 900_030)]
    ran = anyrt.run(source=source, args=sizes)
    assert len(pins(ran.trace)) == 18
    assert anyrt.replay(ran.trace.path).value == ran.value == [size + 2 for size in sizes]


def test_a_spans_input_may_differ_but_not_its_name(anyrt):
    source = "@span('step')\ndef step(n): return now()\ndef main(args):\n    return step(111)\n"
    ran = anyrt.run(source=source)
    edit(ran, "step(111)", "step(222)")
    assert anyrt.replay(ran.trace.path).value == ran.value
    edit(ran, "@span('step')", "@span('other')")
    assert "got span.begin of other" in anyrt.replay(ran.trace.path).error["message"]


def test_fuel_may_differ_on_another_python(anyrt):
    ran = anyrt.run(source="def main(args):\n    return 7\n")
    edit(ran, f'"fuel_used":{ran.result.fuel_used}', '"fuel_used":77000')
    edit(ran, f'"python":"{PYTHON}"', '"python":"3.99"')
    assert anyrt.replay(ran.trace.path).value == 7


@pytest.mark.parametrize(("replayed", "error"), [(True, None), (False, "Timeout")])
def test_the_time_of_a_replay_does_not_count_against_the_timeout(replayed, error):
    class SkippingLoop(asyncio.SelectorEventLoop):
        skipped_s = 0

        def time(self):
            return super().time() + self.skipped_s

    async def on_effect(name, payload, fuel_used):
        if name == "module.resolve":
            source = "def main(args): [effect('slow') for _ in range(5)]"
            return Answer({"objectId": "job", "marker": 0, "source": source})
        asyncio.get_running_loop().skipped_s += 40
        await asyncio.sleep(0)
        return Answer(ahead=list if replayed else None)

    async def run():
        async with Sandbox() as sandbox:
            job = Job("job@v1", {}, "seed", 0, 10**9, 100, 64)
            return await sandbox.execute(job, on_effect, print)

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        assert (runner.run(run()).error or {}).get("type") == error
