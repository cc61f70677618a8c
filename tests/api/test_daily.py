from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from anyrt.api.daily import by_day, count


def at(text):
    return datetime.fromisoformat(text).timestamp()


def figures(runs, zone, now):
    quarters = {}
    count(quarters, runs, now=now)
    return {day.pop("day"): day for day in by_day(quarters, days=3, zone=zone, now=now)}


def test_days_begin_at_local_midnight_even_in_a_quarter_hour_zone():
    moments = ("2027-03-01T23:59:59+05:45", "2027-03-02T00:00:00+05:45")
    runs = [{"startedAt": at(moment), "status": "ok"} for moment in moments]
    now = at("2027-03-02T12:00Z")
    assert [day["runs"] for day in figures(runs, ZoneInfo("Asia/Kathmandu"), now).values()] == [
        0,
        1,
        1,
    ]
    assert [day["runs"] for day in figures(runs, UTC, now).values()] == [0, 2, 0]


def test_what_is_not_a_number_counts_as_nothing():
    now = at("2027-03-02T12:00Z")
    runs = [
        {"startedAt": now, "status": "FAILED", "costUsd": 0.1, "tokens": {"in": 5, "out": 2}},
        {"startedAt": now, "status": "ok", "costUsd": 0.2, "tokens": {"in": "many"}},
        {"startedAt": now, "status": "interrupted", "costUsd": "free", "tokens": 3},
        {"startedAt": "yesterday"},
        {"startedAt": 1e15},
        {},
    ]
    assert figures(runs, UTC, now)["2027-03-02"] == {
        "runs": 3,
        "failures": 2,
        "tokens": 7,
        "costUsd": 0.3,
        "estimatedUsd": 0,
    }
