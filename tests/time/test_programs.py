"""Local time, zones and sleep, as a program sees them."""

import json
import os
import shutil
import subprocess
import sys
import zoneinfo
from importlib.resources import files
from pathlib import Path

import pytest

from anyrt.deploy.resolve import FolderResolver
from anyrt.effects import basic
from anyrt.effects.modules import module_effect
from anyrt.runs import Runner
from anyrt.runs.chain.recorder import PYTHON
from anyrt.settings import Limits
from anyrt.traces.files import LIVE
from anyrt.traces.reader import Trace
from tests.support.guest import main

JULY = 1814425200  # 2027-07-01 09:00 in Berlin

# Each half hour around the changes of clocks in a few zones, and some days long past.
CONVERSIONS = """
import email.utils, sqlite3, time
from datetime import UTC, date, datetime, timedelta

def main(args):
    days = "2027-03-13 2027-03-27 2027-04-03 2027-10-02 2027-10-30 2027-11-06 2018-02-17 1995-10-10"
    seen, db = [], sqlite3.connect(":memory:")
    for day in days.split():
        for step in range(96):
            wall = datetime.fromisoformat(day) + timedelta(minutes=30 * step)
            at = wall.replace(tzinfo=UTC).timestamp() + 0.25
            local, fields = datetime.fromtimestamp(at), time.localtime(at)
            seen += [repr(local), local.timestamp(), wall.timestamp(), str(date.fromtimestamp(at))]
            seen += [wall.replace(fold=1).timestamp(), repr(local.astimezone())]
            seen += [str(local.astimezone(UTC)), time.mktime(fields), time.ctime(at), list(fields)]
            seen += [time.strftime("%H %Z %z", fields), email.utils.formatdate(at, localtime=True)]
            if wall.year == 2027:
                seen += db.execute("select datetime(?, 'unixepoch', 'localtime')", [at]).fetchone()
    seen += [time.mktime((2027, month, 35, 25, -1, 0, 0, 0, -1)) for month in (0, 6, 13)]
    if time.daylight:
        seen += [time.mktime((2027, m, 1, 9, 0, 0, 0, 0, dst)) for m in (1, 7) for dst in (0, 1)]
    return [*seen, time.timezone, time.altzone, list(time.tzname)]
"""


@pytest.fixture
def run(anyrt):
    def run(body, zone="Europe/Berlin", **options):
        source = "import time, zoneinfo\nfrom datetime import date, datetime\n" + main(body)
        return anyrt.run(source=source, runtime={"agent.timezone": zone}, **options)

    return run


@pytest.mark.parametrize(
    "zone",
    ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "UTC"],
)
def test_local_time_is_what_python_gives_in_that_zone(anyrt, zone):
    plain = f"{CONVERSIONS}\nimport json; print(json.dumps(main(None)))"
    rules = {"TZ": f":{files('tzdata') / 'zoneinfo' / zone}"}
    expected = subprocess.check_output([sys.executable, "-c", plain], env=os.environ | rules)
    ran = anyrt.run(source=CONVERSIONS, runtime={"agent.timezone": zone})
    assert ran.value == json.loads(expected)
    assert ran.calls("time.zone") == [{"name": zone}] * (zone != "UTC")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("datetime(2027, 7, 1, 9).timestamp()", JULY),
        ("datetime(2027, 1, 1, 9).timestamp()", 1798790400),
        ("fmt_ts(instant('2026-10-01T00:00:00+02:00'), '%Y-%m-%d')", "2026-10-01 +02:00"),
        ("fmt_ts('2027-01-01T09:00', '%H %Z'), fmt_ts(0, '%H', 0)", ["09 CET +01:00", "00 +00:00"]),
        ("fmt_ts(date(2027, 7, 1))", "Thu 2027-07-01 00:00 +02:00"),
        ("instant('2027-07-01T09:00'), instant('2027-07-01T07:00Z')", [{"$date": JULY * 1000}] * 2),
        ("instant(datetime(2027, 7, 1, 9))", {"$date": JULY * 1000}),
        ("ts_s(instant(date(2027, 7, 1))), ts_s({'$date': '2027-07-01'})", [JULY - 9 * 3600] * 2),
        ("datetime(2027, 7, 1, 9).strftime('%s')", str(JULY)),
        ("tz_offset() == datetime.now().astimezone().utcoffset().seconds", True),
        ("datetime.strptime('9 CEST', '%H %Z').hour", 9),
        ("time.strptime('CEST', '%Z').tm_isdst", 1),
        ("effect('time.now')['tz']", "Europe/Berlin"),
    ],
)
def test_a_time_with_no_offset_is_local(run, expression, expected):
    assert run(f"return {expression}").value == expected


def test_zoneinfo(run):
    assert run("""
        import copy
        zone = zoneinfo.ZoneInfo("America/New_York")
        twice = datetime(2027, 11, 7, 1, 30, tzinfo=zone)
        try:
            zoneinfo.ZoneInfo("Europe/Berln")
        except zoneinfo.ZoneInfoNotFoundError as error:
            refusal = error.args[0]
        return [twice.tzname(), twice.replace(fold=1).tzname(), str(zone), repr(zone), refusal,
                copy.deepcopy(twice).tzinfo is zone, "Asia/Tokyo" in zoneinfo.available_timezones()]
    """).value == [
        *("EDT", "EST", "America/New_York", "zoneinfo.ZoneInfo(key='America/New_York')"),
        *("no time zone 'Europe/Berln'; did you mean Europe/Berlin?", True, True),
    ]


@pytest.mark.parametrize("key", ["", "Europe", "../zones", "/etc/localtime", "tzdata.zi", "a\0"])
def test_only_a_zone_can_be_read(run, key):
    assert run(f"zoneinfo.ZoneInfo({key!r})").error["type"] == "ZoneInfoNotFoundError"


def test_a_replay_has_the_zone_data_of_its_run(run, anyrt, tmp_path):
    body = "return ts_s(date(2027, 7, 1)), datetime.now(zoneinfo.ZoneInfo('Asia/Tokyo')).tzname()"
    first = run(body)
    for name in "Europe/Berlin", "Asia/Tokyo":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes((files("tzdata") / "zoneinfo/Africa/Lagos").read_bytes())
    zoneinfo.reset_tzpath([tmp_path])
    try:
        assert run(body).value == [JULY - 8 * 3600, "WAT"]
        assert anyrt.replay(first.trace.path).value == first.value == [JULY - 9 * 3600, "JST"]
    finally:
        zoneinfo.reset_tzpath()
    assert first.trace.path.stat().st_size < 8000


def test_a_run_that_converts_nothing_records_no_zone(run):
    assert run("return now(), tz_offset(), instant(0)").calls("time.zone") == []


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ({}, ["09:00", 7200]),
        ({"offset_s": 3600, "tz": None}, ["08:00", 3600]),
        ({"tz": "Asia/Tokyo"}, ["16:00", 32400]),
        ({"offset_s": 32400, "tz": "JST-9"}, ["16:00", 32400]),
    ],
)
def test_a_mocked_clock_may_name_a_zone_or_an_offset(run, reading, expected):
    record = {"effect": "time.now", "output": {"epoch": JULY, **reading}, "repeat": True}
    body = "return f'{datetime.now():%H:%M}', tz_offset()"
    assert run(body, mock={"records": [record]}).value == expected


@pytest.fixture
def old_trace(tmp_path):
    """Recorded in Berlin before runs had a zone: never record it anew."""
    [recorded] = Path(__file__).with_name("before_zones").iterdir()
    if Trace(recorded).run.python != PYTHON:
        pytest.skip("another Python need not word its errors the same")
    path = Path(shutil.copy(recorded, tmp_path))
    return path, json.loads(path.read_text().splitlines()[-1])["value"]


def test_a_trace_from_before_zones_replays(anyrt, old_trace):
    path, value = old_trace
    again = anyrt.replay(path)
    assert again.value == anyrt.replay(again.trace.path).value == value


def test_a_run_from_before_zones_is_resumed(anyrt_sandbox, old_trace):
    path, value = old_trace
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    trace = Trace(path)
    (path.parent / LIVE).mkdir(parents=True)
    (path.parent / LIVE / trace.run.id).hardlink_to(path)

    async def resume():
        runner = Runner(
            sandbox=anyrt_sandbox.sandbox,
            effects=basic.STANDALONE | {"module.resolve": module_effect(FolderResolver())},
            traces=path.parent,
            limits=Limits(),
            device=trace.run.device,
            summaries=None,
        )
        return await runner.resume(*runner.unfinished()).result()

    assert anyrt_sandbox.wait(resume()).value == value


def test_a_sleep_is_bounded_by_the_deadline(run):
    assert run("time.sleep(1e9)", limits={"timeoutS": 0.2}).error["type"] == "Timeout"


@pytest.mark.parametrize("seconds", ["-1", "float('nan')", "float('inf')"])
def test_a_sleep_of_no_length_is_refused(run, seconds):
    assert run(f"time.sleep({seconds})").error["type"] == "ValueError"


@pytest.mark.parametrize("name", ["time.now", "sleep", "env.get", "mailbox.drain", "fuel.state"])
def test_an_effect_refuses_what_it_would_not_use(anyrt, name):
    payload = {"sleep": {"seconds": 0}, "env.get": {"name": "A"}}.get(name, {}) | {"zone": "UTC"}
    assert "zone" in anyrt.run(source=main(f"effect({name!r}, {payload})")).error["message"]


def test_a_trace_that_asked_for_help_before_zones_replays(anyrt, tmp_path):
    [recorded] = Path(__file__).with_name("help_before_zones").iterdir()
    if Trace(recorded).run.python != PYTHON:
        pytest.skip("another Python need not word its help the same")
    assert "UTC unless it says" in anyrt.replay(Path(shutil.copy(recorded, tmp_path))).value[0]


def test_a_trace_that_gave_print_a_stray_keyword_replays(anyrt, tmp_path):
    [recorded] = Path(__file__).with_name("print_before_zones").iterdir()
    assert anyrt.replay(Path(shutil.copy(recorded, tmp_path))).value == "printed"
