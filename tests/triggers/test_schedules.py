"""When things are due: pure functions, with the time passed in."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.triggers.model import Once, parse_trigger, parse_when
from anyrt.triggers.progress import Progress, armed, first_slots, next_slot, take_slot
from anyrt.triggers.schedules import Every, parse_cron

ZONES = ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"]
ZONES += ["America/Havana", "Pacific/Apia"]


def at(text):
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def times(expression, start, count, zone="UTC"):
    when = parse_when("cron", {"cron": expression, "tz": zone})
    slots = first_slots(when, at(start), count)
    shown = (datetime.fromtimestamp(slot, ZoneInfo(zone)).isoformat() for slot in slots)
    return [text.removesuffix("+00:00") for text in shown]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("15 6 * * *", ["2030-01-01T06:15:00", "2030-01-02T06:15:00"]),
        ("0 0 * * 0", ["2030-01-06T00:00:00", "2030-01-13T00:00:00"]),
        ("0 0 * * 7", ["2030-01-06T00:00:00", "2030-01-13T00:00:00"]),
        ("0 0 * * 1", ["2030-01-07T00:00:00", "2030-01-14T00:00:00"]),
        ("0 0 * * Fri-SUN", ["2030-01-04T00:00:00", "2030-01-05T00:00:00", "2030-01-06T00:00:00"]),
        ("0 0 * march monday", ["2030-03-04T00:00:00", "2030-03-11T00:00:00"]),
        ("0 0 5 * thu", ["2030-01-03T00:00:00", "2030-01-05T00:00:00", "2030-01-10T00:00:00"]),
        ("0 0 12 ? * WED", ["2030-01-02T12:00:00", "2030-01-09T12:00:00"]),
        ("0 0 L * *", ["2030-01-31T00:00:00", "2030-02-28T00:00:00"]),
        ("0 9 * * mon#2", ["2030-01-14T09:00:00", "2030-02-11T09:00:00"]),
        (" @Daily\n", ["2030-01-02T00:00:00", "2030-01-03T00:00:00"]),
        ("@weekly", ["2030-01-06T00:00:00"]),
        ("*/20 * * * * *", ["2030-01-01T00:00:20", "2030-01-01T00:00:40", "2030-01-01T00:01:00"]),
        ("0 0 0 1 1 * 2040,2100-2199/45", ["2040-01-01T00:00:00", "2100-01-01T00:00:00"]),
        ("0\t0  29 2 *", ["2032-02-29T00:00:00", "2036-02-29T00:00:00"]),
    ],
)
def test_expressions_have_their_crontab_meaning(expression, expected):
    assert times(expression, "2030-01-01", len(expected)) == expected


def test_a_year_runs_out():
    assert times("0 0 0 1 6 * 2030", "2030-01-01", 3) == ["2030-06-01T00:00:00"]


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *", "0 30 2 * * * 2030"])
def test_a_daily_job_runs_once_on_each_clock_change_day(expression):
    assert times(expression, "2030-03-30T12:00", 2, "Europe/Berlin") == [
        "2030-03-31T03:00:00+02:00",
        "2030-04-01T02:30:00+02:00",
    ]
    assert times(expression, "2030-10-26T12:00", 2, "Europe/Berlin") == [
        "2030-10-27T02:30:00+02:00",
        "2030-10-28T02:30:00+01:00",
    ]
    during_the_repeat = "2030-10-27T02:10+01:00"
    assert times(expression, during_the_repeat, 1, "Europe/Berlin") == ["2030-10-28T02:30:00+01:00"]


def test_an_hourly_job_keeps_its_spacing_through_a_clock_change():
    assert times("30 * * * *", "2030-10-27T02:00+02:00", 3, "Europe/Berlin") == [
        "2030-10-27T02:30:00+02:00",
        "2030-10-27T02:30:00+01:00",
        "2030-10-27T03:30:00+01:00",
    ]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("expression", ["0 0 * * *", "15 2 * * *", "30 23 * * *"])
def test_a_daily_job_runs_once_a_day_all_year(zone, expression):
    days = [text[:10] for text in times(expression, "2018-01-01", 365, zone)]
    assert len(set(days)) == 365
    assert (datetime.fromisoformat(days[-1]) - datetime.fromisoformat(days[0])).days == 364


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    second=st.sampled_from(["0", "0", "10,40"]),
    minute=st.sampled_from(["*/15", "0", "10,50", "*/7"]),
    hour=st.sampled_from(["*", "*/5", "0", "1-3", "2,23"]),
    weekday=st.sampled_from(["*", "sun", "mon-fri"]),
    zone=st.sampled_from(ZONES),
    change=st.sampled_from(
        ["2018-03-25", "2018-10-28", "2018-02-18", "2018-11-04", "2018-04-01", "2018-10-07"]
    ),
    before=st.integers(0, 2 * 86400),
    length=st.integers(0, 4 * 86400),
)
def test_counting_in_strides_agrees_with_counting_one_by_one(
    second, minute, hour, weekday, zone, change, before, length
):
    cron = parse_cron(f"{second} {minute} {hour} * * {weekday}", ZoneInfo(zone))
    start = at(change) - before
    slots = [start]
    while (slot := cron.after(slots[-1])) <= start + length:
        assert slot > slots[-1]
        slots.append(slot)
    assert cron.count(start, start + length) == (len(slots) - 1, (slots[1:] or [None])[-1])


def test_years_of_downtime_are_counted_exactly():
    start, end = at("2030-01-01"), at("2033-01-01T00:00:07")
    assert parse_cron("* * * * * *", ZoneInfo("Europe/Berlin")).count(start, end) == (
        end - start,
        end,
    )
    assert Every(100, start).count(start, end) == ((end - start) * 10, end)


NOON = at("2030-01-01T12:00")


def arm(spec, kind="cron", now=NOON, **fields):
    record = {"id": "t", "kind": kind, "spec": spec, "program": "p@v1", **fields}
    trigger = parse_trigger(record)
    return trigger.when, armed(Progress(), trigger, record, now)


def test_arming_never_fires_at_once():
    when, progress = arm({"cron": "0 12 * * *"})
    assert take_slot(when, progress, now=NOON, ready_at=0) == (progress, None)


def test_a_slot_is_taken_once():
    when, progress = arm({"every_s": 600})
    progress, slot = take_slot(when, progress, now=NOON + 600.004, ready_at=NOON)
    assert (slot, progress.missed) == (NOON + 600, 0)
    assert take_slot(when, progress, now=NOON + 601, ready_at=NOON) == (progress, None)
    assert next_slot(when, progress, NOON + 601) == NOON + 1200


def test_a_restart_does_not_reset_a_period():
    when, progress = arm({"every_s": 600})
    progress, slot = take_slot(when, progress, now=NOON + 500, ready_at=NOON + 499)
    assert (slot, next_slot(when, progress, NOON + 500)) == (None, NOON + 600)


def test_slots_during_downtime_are_skipped_and_counted():
    when, progress = arm({"cron": "* * * * *"})
    progress, slot = take_slot(when, progress, now=NOON + 602, ready_at=NOON + 601)
    assert (slot, progress.missed) == (None, 10)


def test_slots_during_a_suspend_are_skipped_and_counted():
    when, progress = arm({"cron": "@hourly"})
    progress, slot = take_slot(when, progress, now=NOON + 8.5 * 3600, ready_at=0)
    assert (slot, progress.missed) == (None, 8)


def test_a_short_stall_runs_the_latest_slot_only():
    when, progress = arm({"every_s": 1})
    progress, slot = take_slot(when, progress, now=NOON + 5.5, ready_at=0)
    assert (slot, progress.missed) == (NOON + 5, 4)


@pytest.mark.parametrize(("late_s", "ran", "missed"), [(900, True, 2), (901, False, 3)])
def test_catch_up_allows_one_late_run(late_s, ran, missed):
    when, progress = arm({"cron": "@hourly", "catchUpS": 900})
    now = NOON + 3 * 3600 + late_s
    progress, slot = take_slot(when, progress, now=now, ready_at=now)
    assert (slot, progress.missed) == (NOON + 3 * 3600 if ran else None, missed)


def test_a_clock_set_back_repeats_no_slot():
    when, progress = arm({"cron": "*/10 * * * *"})
    progress, _ = take_slot(when, progress, now=NOON + 600, ready_at=0)
    for now in NOON - 3000, NOON, NOON + 600:
        assert take_slot(when, progress, now=now, ready_at=0) == (progress, None)
        assert next_slot(when, progress, now) == NOON + 1200


@pytest.mark.parametrize("spec", [{"cron": "*/10 * * * *"}, {"every_s": 600}])
def test_a_clock_that_was_a_year_ahead_does_not_silence_a_trigger(spec):
    when, progress = arm(spec, now=NOON + 365 * 86400)
    progress, slot = take_slot(when, progress, now=NOON, ready_at=NOON + 365 * 86400)
    assert (slot, next_slot(when, progress, NOON)) == (None, NOON + 600)
    assert take_slot(when, progress, now=NOON + 600, ready_at=NOON + 365 * 86400)[1] == NOON + 600


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    spec=st.sampled_from([{"every_s": 0.7}, {"every_s": 45}, {"cron": "*/7 * * * * *"}]),
    steps=st.lists(st.tuples(st.floats(-50, 400), st.booleans()), max_size=25),
)
def test_each_slot_is_run_once_or_counted_however_the_clock_moves(spec, steps):
    when, progress = arm(spec)
    latest, ready_at, ran = NOON, NOON, []
    for step, restarted in steps:
        now = latest + step
        latest, ready_at = max(latest, now), now if restarted else ready_at
        progress, slot = take_slot(when, progress, now=now, ready_at=ready_at)
        ran += [slot] if slot else []
    assert ran == sorted(set(ran))
    period_s = spec.get("every_s")
    slots = Every(round(period_s * 1000), NOON) if period_s else when.schedule
    assert len(ran) + progress.missed == slots.count(NOON, latest).slots


def test_a_once_fires_however_late_and_only_once():
    when, progress = arm({"at": NOON + 60}, "once")
    assert take_slot(when, progress, now=NOON + 59, ready_at=0) == (progress, None)
    progress, slot = take_slot(when, progress, now=NOON + 10**8, ready_at=NOON + 10**8)
    assert slot == NOON + 60
    for now in NOON, NOON + 60, NOON + 10**9:
        assert take_slot(when, progress, now=now, ready_at=0) == (progress, None)
    assert take_slot(Once(NOON + 61), progress, now=NOON + 61, ready_at=0)[1] == NOON + 61


def test_a_once_that_another_runtime_fired_stays_spent():
    when, progress = arm({"at": NOON - 60}, "once", lastRunAt=NOON - 59)
    assert next_slot(when, progress, NOON) is None
