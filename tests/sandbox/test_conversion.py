"""Dates, decimals, sets and their relatives, when they leave a program."""

import pytest

from tests.support.guest import main

PRELUDE = """
import array, collections, dataclasses, enum, ipaddress, pathlib, sqlite3, types, uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
Day = enum.Enum("Day", {"FIRST": date(2027, 1, 1)})
Pair = dataclasses.make_dataclass("Pair", ["a", "b"])
db = sqlite3.connect(":memory:")
db.row_factory = sqlite3.Row
"""
FORMS = {
    "date(2027, 3, 2), time(9, 30)": ["2027-03-02", "09:30:00"],
    "datetime(2027, 3, 2, 9, 0, 0, 1)": "2027-03-02T09:00:00.000001",
    "datetime(2027, 3, 2, tzinfo=UTC)": "2027-03-02T00:00:00+00:00",
    "timedelta(1, 90.5), -timedelta(hours=1)": ["P1DT90.5S", "-PT3600S"],
    "Decimal('0.10'), Fraction(1, 3)": ["0.10", "1/3"],
    "uuid.UUID(int=1)": "00000000-0000-0000-0000-000000000001",
    "pathlib.Path('a/b'), ipaddress.ip_network('10.0.0.0/8')": ["a/b", "10.0.0.0/8"],
    "{10, 9}, frozenset('bca'), {1, 'a', None}": [[9, 10], ["a", "b", "c"], ["a", 1, None]],
    "{Decimal(10), Decimal(9)}": ["9", "10"],
    "{2: 0, 1: 0}.keys(), {1: 2}.values(), {1: 2}.items()": [[2, 1], [2], [[1, 2]]],
    "range(2), collections.deque([1]), array.array('b', [1])": [[0, 1], [1], [1]],
    "Pair(Day.FIRST, types.SimpleNamespace(x={1}))": {"a": "2027-01-01", "b": {"x": [1]}},
    "collections.ChainMap({'a': 1}), db.execute('select 1 n').fetchone()": [{"a": 1}, {"n": 1}],
    "{Day.FIRST: 1, Decimal(2): 2, None: 3, 1.5: 4}": {
        "2027-01-01": 1,
        "2": 2,
        "null": 3,
        "1.5": 4,
    },
    "{1}, Blob('sha256:0', 1, 'a/b')": [[1], {"__blob": "sha256:0", "bytes": 1, "mime": "a/b"}],
}


@pytest.mark.parametrize("expression", FORMS)
async def test_a_result_and_a_payload_take_the_same_form(host, expression):
    host.effects["echo"] = lambda payload: payload["v"]
    source = PRELUDE + main(f"v = {expression}\nreturn v, effect('echo', {{'v': v}})")
    assert await host.value(source) == [FORMS[expression]] * 2


@pytest.mark.parametrize(
    ("body", "type_", "text"),
    [
        ("return {'rows': [0, Pair(1, b'')]}", "TypeError", "at result['rows'][1]['b']: decode it"),
        ("effect('e', {'v': [map(str, 'a')]})", "TypeError", "at payload['v'][0]: make a list"),
        ("return [{(1, 2): 0}]", "TypeError", "a tuple cannot be a key in JSON, at result[0]"),
        ("return {'mean': float('nan')}", "ValueError", "result['mean'] is nan"),
        ("return [{Decimal(1): 0, '1': 0}]", "ValueError", "two keys of result[0] would both be"),
        ("return Pair", "TypeError", "type is not JSON serializable, at result:"),
        ("async def f(): pass\nreturn f()", "TypeError", "asyncio.run()"),
        ("p = Pair(0, 0)\np.a = p\nreturn p", "ValueError", "contains itself"),
        ("return range(10**30)", "ValueError", "2,000,000 items"),
        (
            "p = Pair(0, range(10**5))\nfor _ in range(60): p = Pair(p, p)\nreturn p",
            "ValueError",
            "items",
        ),
    ],
)
async def test_what_has_no_form_is_named_by_its_path(host, body, type_, text):
    error = await host.error(PRELUDE + main(body))
    assert error["type"] == type_
    assert text in error["message"]


async def test_a_time_is_an_instant_only_in_a_body_for_the_store(host):
    host.effects |= {"runtime.get": {"value": "http://store"}, "http.post": {}, "batch": {}}
    source = PRELUDE + main("""
        at = datetime.fromtimestamp(1.5, UTC)
        calls = [{"url": url, "json": [at], "params": {"at": at}} for url in args["urls"]]
        effect("batch", {"name": "http.post", "payloads": calls})
        for call in calls:
            effect("http.post", call)
    """)
    await host.value(source, {"urls": ["http://store/v1", "http://store.example/v1"]})
    text = "1970-01-01T00:00:01.500000+00:00"
    sent = host.payloads("http.post")
    assert [each["json"] for each in sent] == [[{"$date": 1500}], [text]]
    assert [each["params"] for each in sent] == [{"at": text}] * 2
    assert host.payloads("batch")[0]["payloads"] == sent
