"""Parsing trigger records, and what is written on them."""

import time
from datetime import UTC, datetime

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.cli.trigger import Duration
from anyrt.durable import Ending
from anyrt.election.ownership import pin_of
from anyrt.protocol.values import encode
from anyrt.triggers.catalog import describe
from anyrt.triggers.model import BadTrigger, Once, Repeat, parse_trigger, parse_when
from anyrt.triggers.progress import Progress, TriggerClaim
from anyrt.triggers.status import ending_fields, health_fields, owner_fields

RECORD = {"id": "t", "kind": "cron", "spec": {"every_s": 60}, "program": "p@v1"}
NINE = 1896080400  # 2030-01-31T09:00:00Z


@pytest.mark.parametrize(
    "spec",
    [
        {"at": NINE},
        {"at": str(NINE)},
        {"at": "2030-01-31T09:00:00Z"},
        {"at": " 2030-01-31t09:00z\r\n"},
        {"at": "2030-01-31 09:00"},
        {"at": "20300131T100000+0100"},
        {"at": "2030-01-31T10:00", "tz": "europe/berlin"},
        {"at": "2030-01-31T04:00:00.000-05:00", "tz": "Europe/Berlin"},
        {"at": {"$date": "2030-01-31T09:00:00.000Z"}},
        {"at": {"$date": NINE * 1000}},
    ],
)
def test_spellings_of_one_time(spec):
    assert parse_when("once", spec) == Once(NINE)


@pytest.mark.parametrize("text", ["5400", "90m", "1.5H", " 1h 30m ", "1 hour 30 mins", "5400 sec"])
def test_spellings_of_one_duration(text):
    assert Duration()(text) == 5400


@pytest.mark.parametrize("text", ["", "1h30", "1 2", "500ms", "1 month", "-5", "1,5h", "h"])
def test_a_duration_is_not_guessed_at(text):
    with pytest.raises(click.BadParameter, match="1h30m"):
        Duration()(text)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"kind": "hourly"}, "kind must be"),
        ({"program": 7}, "program must"),
        ({"spec": []}, "spec must be an object"),
        ({"spec": {}}, 'needs "cron"'),
        ({"spec": {"every_s": 0}}, "every_s"),
        ({"spec": {"every_s": True}}, "every_s"),
        ({"spec": {"every_s": "60"}}, "every_s"),
        ({"spec": {"every_s": 60, "catchUpS": -1}}, "catchUpS"),
        ({"spec": {"cron": "61 * * * *"}}, "bad minute"),
        ({"spec": {"cron": "0 0 30 2 *"}}, "bad day-of-month"),
        ({"spec": {"cron": "0 0 0 * * * 30"}}, "bad year"),
        ({"spec": {"cron": "0 0 0 29 2 * 2025-9000/4"}}, "1970 to 2199"),
        ({"spec": {"cron": "@reboot"}}, "five fields"),
        ({"spec": {"cron": "1," * 600 + "1 * * * *"}}, "longer than"),
        ({"spec": {"cron": "@daily", "tz": "../../etc/passwd"}}, "not a time zone"),
        ({"kind": "once", "spec": {"at": NINE * 1000}}, "milliseconds"),
        ({"kind": "once", "spec": {"at": "31/01/2030"}}, "ISO 8601"),
        ({"kind": "once", "spec": {}}, "spec.at must"),
        ({"kind": "event", "spec": {"dataset": "chat_messages"}}, "objectId"),
        ({"kind": "event", "spec": {"dataset": "d", "objectId": ".."}}, "an object's id"),
        ({"kind": "event", "spec": {"dataset": "d", "objectId": "x" * 70000}}, "an object's id"),
        ({"kind": "event", "spec": {"dataset": "d", "objectId": "o", "spaceId": "."}}, "spaceId"),
        ({"enabled": "false"}, "enabled must"),
        ({"owner": 5}, "owner must"),
        ({"limits": {"timeoutS": -1}}, "timeoutS"),
        ({"maxConsecutiveFailures": 0}, "maxConsecutiveFailures"),
    ],
)
def test_a_bad_record_says_why(fields, reason):
    with pytest.raises(BadTrigger, match=reason):
        parse_trigger(RECORD | fields)


def test_only_the_timing_decides_whether_a_trigger_is_armed_anew():
    key = parse_trigger(RECORD).key
    same = {"program": "q@v1", "args": {"a": 1}, "spec": {"every_s": 60.0, "catchUpS": 5}}
    assert parse_trigger(RECORD | same).key == key
    assert parse_trigger(RECORD | {"spec": {"every_s": 61}}).key != key


@pytest.mark.parametrize(
    ("kind", "spec", "key"),
    [
        ("cron", {"every_s": 60}, "09870bb14d2f8c77"),
        ("cron", {"cron": "@daily", "tz": "Europe/Berlin"}, "7e0d48e63668b076"),
        ("once", {"at": 1}, "98a87b1dd7857427"),
        ("event", {"dataset": "d", "objectId": "o", "filter": {"a": 1}}, "6056711e1b09965f"),
    ],
)
def test_stored_keys_stay_the_same(kind, spec, key):
    """Or an upgrade would arm every trigger anew, and drop the events that were waiting."""
    assert parse_trigger(RECORD | {"kind": kind, "spec": spec}).key == key


@pytest.mark.parametrize(
    ("fields", "pin"),
    [
        ({}, None),
        ({"owner": ""}, None),
        ({"owner": "anyrt-4242"}, None),
        ({"owner": "A", "claimedBy": "A"}, None),
        ({"owner": "A"}, "A"),
        ({"owner": "B", "claimedBy": "A"}, "B"),
    ],
)
def test_an_owner_is_a_pin_unless_the_runtime_wrote_it(fields, pin):
    assert pin_of(RECORD | fields) == pin


def test_a_pin_is_never_claimed():
    assert owner_fields(RECORD, "A") == {"owner": "A", "claimedBy": "A"}
    assert owner_fields(RECORD | {"owner": "A"}, "A") == {}


def after_run(record, run, status, **ending):
    claim = TriggerClaim(run=run, device="A", at=1)
    ending = Ending(status=status, error=None, at=2, **ending)
    return record | ending_fields(record, claim, ending)


def test_the_breaker_counts_each_failed_run_once_and_no_outage():
    record = after_run(after_run(RECORD, "r1", "error"), "r1", "error")
    record = after_run(record, "r2", "error", blameless=True)
    record = after_run(after_run(record, "stopped", "interrupted"), "r3", "error")
    assert (record["consecutiveFailures"], record.get("enabled")) == (2, None)
    assert after_run(record, "r4", "ok")["consecutiveFailures"] == 0
    tripped = after_run(after_run(record, "r4", "error"), "r4", "error")
    assert (tripped["enabled"], tripped["lastStatus"]) == (False, "auto_disabled")


def test_a_new_time_that_our_write_overtook_still_arms_the_once():
    record = RECORD | {"kind": "once", "spec": {"at": 200}, "enabled": False, "spentAt": 100}
    fields = health_fields(record, parse_trigger(record), None, Progress(spent=100))
    assert fields == {"enabled": True, "spentAt": None}


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("$date"), inner),
    max_leaves=3,
)
PIECES = [*"*,-/#?LW0123579", "*", "*", "12", "31", "LW", "mon", "FEB", "2030", "²", "٣"]
FIELD = st.just("*") | st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
TIME = st.datetimes().map(str) | st.from_regex(r"[0-9]{1,22}[-T:+Z.W0-9]{0,12}", fullmatch=True)
SPEC = st.fixed_dictionaries(
    {},
    optional={
        "cron": st.lists(FIELD, min_size=5, max_size=7).map(" ".join) | JSON,
        "at": TIME | JSON,
        "tz": st.sampled_from(["Pacific/Apia", "Australia/Lord_Howe", "Europe", ""]) | JSON,
        **dict.fromkeys(["every_s", "catchUpS", "dataset", "objectId", "spaceId", "filter"], JSON),
    },
)
OTHERS = "name args limits owner enabled maxConsecutiveFailures lastRunAt consecutiveFailures"


def survives(record):
    """Any record is either refused with a reason, or can be shown and put on the alarm clock."""
    shown = describe(record, Progress(), time.time())
    encode(shown)
    try:
        trigger = parse_trigger(record)
    except BadTrigger as flaw:
        assert shown["lastError"] == str(flaw) != ""
        return
    after_run(record, "r", "error")
    if shown["nextRunAt"] is not None:
        due = datetime.fromtimestamp(shown["nextRunAt"], UTC).timestamp()
        if isinstance(trigger.when, Repeat):
            following = trigger.when.schedule.after(due)
            assert following is None or following > due


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(["cron", "once", "event"]),
    SPEC,
    st.dictionaries(st.sampled_from(OTHERS.split()), JSON, max_size=2),
)
def test_fuzzed_records(kind, spec, others):
    survives(RECORD | {"kind": kind, "spec": spec} | others)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 6), FIELD, st.sampled_from(["UTC", "Australia/Lord_Howe"]))
def test_fuzzed_cron_fields(position, field, zone):
    fields = ["0", "*", "*", "*", "*", "*", "*"]
    fields[position] = field
    survives(RECORD | {"spec": {"cron": " ".join(fields), "tz": zone}})


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TIME | JSON, st.sampled_from(["UTC", "Pacific/Kiritimati"]))
def test_fuzzed_times(at, zone):
    survives(RECORD | {"kind": "once", "spec": {"at": at, "tz": zone}})
