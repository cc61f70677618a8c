"""The `aggregate` routes: operators, dates, limits, refusals and plans."""

import pytest

from anyrt.protocol.values import decode
from anyrt.query.filters import parse_filter
from anyrt.query.matching import matcher
from tests.support.wire import with_limits


def at(text):
    return {"$date": text + ":00.000Z"}


def truncated(when, unit, **options):
    return {"$dateTrunc": {"date": at(when), "unit": unit, **options}}


def added(when, amount, unit, **options):
    return {"$dateAdd": {"startDate": at(when), "unit": unit, "amount": amount, **options}}


def between(start, end, unit, **options):
    return {"$dateDiff": {"startDate": at(start), "endDate": at(end), "unit": unit, **options}}


BERLIN = {"timezone": "Europe/Berlin"}
VALUES = [
    ({"$add": ["$n", 0.5, 1]}, 4.5),
    ({"$add": ["$n", "1"]}, None),
    ({"$subtract": ["$n", 5]}, -2),
    ({"$multiply": [1e300, 1e300]}, None),
    ({"$divide": ["$n", 2]}, 1.5),
    ({"$divide": ["$n", 0]}, None),
    ({"$abs": -2}, 2),
    ({"$round": [2.5]}, 2),
    ({"$round": [1234.567, 2]}, 1234.57),
    ({"$round": [1234.567, -2]}, 1200),
    ({"$concat": ["$s", "!"]}, " a,b !"),
    ({"$concat": ["$s", "$absent"]}, None),
    ({"$split": ["$s", ","]}, [" a", "b "]),
    ({"$replaceOne": {"input": "aaa", "find": "a", "replacement": "b"}}, "baa"),
    ({"$replaceAll": {"input": "aaa", "find": "a", "replacement": "b"}}, "bbb"),
    ({"$trim": {"input": "$s"}}, "a,b"),
    ({"$ltrim": {"input": "$s", "chars": " a"}}, ",b "),
    ({"$rtrim": {"input": "$s"}}, " a,b"),
    ({"$cond": {"if": "", "then": "y", "else": "n"}}, "y"),
    ({"$cond": [0, "y", "n"]}, "n"),
    ({"$switch": {"branches": [{"case": {"$lt": ["$n", 3]}, "then": 1}], "default": 2}}, 2),
    ({"$ifNull": ["$absent", None, "$n"]}, 3),
    ({"$cmp": ["$n", "a"]}, -1),
    ({"$eq": [1, True]}, False),
    ({"$ne": ["$n", 3.0]}, False),
    ({"$gte": ["$n", 3]}, True),
    ({"$literal": "$n"}, "$n"),
    (["$n", "$absent"], [3, None]),
    ({"$year": "$s"}, None),
    ({"$year": {"date": at("2026-12-31T23:30"), **BERLIN}}, 2027),
    ({"$week": at("2027-01-02T00:00")}, 0),
    ({"$week": at("2027-01-03T00:00")}, 1),
    (truncated("2027-05-19T10:20", "quarter"), at("2027-04-01T00:00")),
    (truncated("2027-05-19T10:20", "week"), at("2027-05-16T00:00")),
    (truncated("2027-05-19T10:20", "week", startOfWeek="Mon"), at("2027-05-17T00:00")),
    (truncated("2027-05-19T11:20", "hour", binSize=2), at("2027-05-19T10:00")),
    (truncated("2027-05-31T22:30", "month", **BERLIN), at("2027-05-31T22:00")),
    (truncated("1969-05-19T10:20", "day", timezone="+05:30"), at("1969-05-18T18:30")),
    (added("2027-01-31T08:00", 1, "month"), at("2027-02-28T08:00")),
    (added("2027-03-27T08:00", 1, "day", **BERLIN), at("2027-03-28T07:00")),
    (added("2027-03-27T08:00", 24, "hour", **BERLIN), at("2027-03-28T08:00")),
    (added("2027-03-27T08:00", 1.5, "day"), None),
    (added("2027-03-27T08:00", 10**9, "year"), None),
    (between("2026-12-31T23:59", "2027-01-01T00:00", "year"), 1),
    (between("2027-01-10T00:00", "2027-01-01T00:00", "day"), -9),
]


async def test_each_operator(table):
    await table.upsert({"r": {"n": 3, "s": " a,b "}})
    for expression, right in VALUES:
        [row] = await table.aggregate({"$project": {"v": expression}})
        assert (row["v"], type(row["v"])) == (right, type(right)), expression


async def test_totals_by_the_months_of_a_zone(table):
    times = ["2027-01-15T12:00", "2027-01-31T23:30", "2027-02-10T12:00"]
    await table.upsert({f"r{n}": {"at": at(t), "eur": 10**n} for n, t in enumerate(times)})

    async def totals(**zone):
        month = {"$dateTrunc": {"date": "$at", "unit": "month", **zone}}
        group = {"$group": {"id": month, "eur": {"$sum": "$eur"}}}
        return [(row["id"], row["eur"]) for row in await table.aggregate(group)]

    assert await totals() == [(at("2027-01-01T00:00"), 11), (at("2027-02-01T00:00"), 100)]
    assert await totals(**BERLIN) == [(at("2026-12-31T23:00"), 1), (at("2027-01-31T23:00"), 110)]


@pytest.mark.parametrize(
    ("zone", "before", "after"),
    [
        ("Asia/Kolkata", "2027-01-31T18:29", "2027-01-31T18:30"),
        ("Europe/Berlin", "1880-01-31T23:06", "1880-01-31T23:07"),  # local mean time
        ("America/Goose_Bay", "2005-10-30T03:01", "2005-10-30T03:00"),  # clocks went back at 00:01
    ],
)
async def test_a_day_may_begin_within_an_hour_of_utc(table, zone, before, after):
    await table.upsert({"a": {"at": at(before)}, "b": {"at": at(after)}})
    day = {"$dateTrunc": {"date": "$at", "unit": "day", "timezone": zone}}
    assert len(await table.aggregate({"$group": {"id": day}})) == 2


async def test_a_sum_that_is_rounded_to_cents_is_the_same_in_sql_and_in_memory(table):
    await table.upsert({f"r{n}": {"eur": 0.1, "kind": "a"} for n in range(1000)})
    total = {"$group": {"_id": "$kind", "eur": {"$sum": "$eur"}}}
    in_memory = {"$addFields": {"seen": True}}
    cents = {"$set": {"eur": {"$round": ["$eur", 2]}}}
    assert await table.aggregate(total, cents) == [{"id": "a", "eur": 100}]
    assert await table.aggregate(in_memory, total, cents) == [{"id": "a", "eur": 100}]


async def test_a_pipeline_over_objects(space):
    task = await space.new_type("task")
    for name in ("a", "b", "b"):
        await space.new_object(task, any={"name": name})
    pipeline = [
        {"$match": {"any.type": task}},
        {"$group": {"_id": "$any.name", "n": {"$count": {}}}},
        {"$sort": {"n": -1}},
    ]
    found = await space.post("/objects/aggregate", {"pipeline": pipeline})
    assert found == {"records": [{"id": "b", "n": 2}, {"id": "a", "n": 1}]}


async def test_no_records_give_no_group_and_a_count_of_zero(table):
    assert await table.aggregate({"$group": {"_id": None, "n": {"$sum": "$n"}}}) == []
    assert await table.aggregate({"$count": "n"}) == [{"n": 0}]


async def test_unwind_can_keep_records_that_have_no_items(table):
    await table.upsert({"a": {"tags": [1, 2]}, "b": {"tags": []}, "c": {"tags": None}})
    unwind = {"$unwind": {"path": "$tags", "preserveNullAndEmptyArrays": True}}
    found = await table.aggregate(unwind, {"$project": {"tags": 1}})
    assert found == [{"tags": 1}, {"tags": 2}, {}, {"tags": None}]


async def test_explain_says_what_sql_does(table):
    async def plan(*pipeline):
        body = table.body(pipeline=pipeline, explain=True)
        return (await table.space.post("/aggregate", body))["plan"]

    leading = {"$match": {"n": 1}}, {"$sort": {"n": 1}}
    summed, pushed = ({"$group": {"_id": "$k", "n": {how: "$n"}}} for how in ("$sum", "$push"))
    assert await plan(*leading, summed, {"$limit": 1}) == (
        "in SQL: $match $sort $group; in memory: $limit"
    )
    assert await plan(*leading, pushed) == "in SQL: $match $sort; in memory: $group"


async def error_of(table, **body):
    reply = await table.space.raw("POST", "/aggregate", table.body(**body))
    assert reply.status == 400, reply.body
    return decode(reply.body)["error"]


def nested(depth):
    return {"$abs": nested(depth - 1)} if depth else 1


BAD = [
    ([{"$out": "x"}], "stage 1 must be one of $match"),
    ([{"$skip": 1}, {"$limit": -1}], "stage 2: $limit"),
    ([{"$match": {}, "$limit": 1}], "stage 1 must be one of"),
    ([{"$match": {"a": {"$near": 1}}}], "$near"),
    ([{"$sort": {"a": "asc"}}], "$sort"),
    ([{"$group": {"n": {"$sum": 1}}}], "takes its key as _id"),
    ([{"$group": {"_id": None, "n": "$n"}}], "$group.n must be one of $sum"),
    ([{"$group": {"_id": "$n"}}, {"$sort": {"_id": 1}}], "its key is named id"),
    ([{"$group": {"_id": "$n"}}, {"$project": {"n": "$_id.a"}}], "its key is named id"),
    ([{"$group": {"_id": "$n"}}, {"$facet": {"a": [{"$match": {"_id": 1}}]}}], "is named id"),
    ([{"$project": {"a.b": 1}}], "cannot name an output"),
    ([{"$project": {"a": 0}}], "gives only the fields that it lists"),
    ([{"$project": {"a": {"$toUpper": "$a"}}}], "there is no operator $toUpper"),
    ([{"$project": {"a": {"$divide": [1]}}}], "$divide takes 2 operands"),
    ([{"$project": {"a": "$$ROOT"}}], "there are no variables"),
    ([{"$project": {"a": nested(40)}}], "32 deep"),
    ([{"$project": {"a": truncated("2027-01-01T00:00", "months")}}], "unit is one of"),
    ([{"$project": {"a": truncated("2027-01-01T00:00", "day", timezone="../x")}}], "no timezone"),
    ([{"$unwind": "tags"}], "such as '$tags'"),
    ([{"$lookup": {"from": "other", "localField": "a", "as": "b"}}], "with itself"),
    ([{"$facet": {"a": [{"$facet": {"b": [{"$skip": 0}]}}]}}], "cannot hold another"),
    ([{"$skip": 0}] * 33, "at most 32 stages"),
]


def test_an_empty_filter_holds_for_a_row_with_no_id():
    found = [matcher(parse_filter({name: [{}]}))({"n": 1}) for name in ("$and", "$or", "$nor")]
    assert found == [True, True, False]


async def test_a_bad_pipeline_names_its_fault(table):
    for pipeline, words in BAD:
        error = await error_of(table, pipeline=pipeline)
        assert error["code"] == "aggregate.bad_pipeline", pipeline
        assert words in error["message"]
    assert (await error_of(table))["code"] == "request.missing_field"
    assert (await error_of(table, pipeline={"$count": "n"}))["code"] == "request.schema"


async def test_each_limit_is_named_when_it_is_passed(table):
    await table.upsert({f"r{n}": {"n": n, "text": "x" * 1000} for n in range(20)})
    by_n, pushed = {"_id": "$n"}, {"_id": None, "all": {"$push": "$n"}}
    doubled = [{"$set": {"text": {"$concat": ["$text", "$text"]}}}] * 30
    resorted = [{"$skip": 1}, {"$sort": {"n": -1}}]
    for limit, body in [
        ("group", {"pipeline": [{"$group": by_n}], "groupLimit": 19}),
        ("accumArray", {"pipeline": [{"$group": pushed}], "accumArrayLimit": 19}),
        ("memory", {"pipeline": resorted, "memoryLimitBytes": 10_000}),
        ("memory", {"pipeline": doubled}),
    ]:
        error = await error_of(table, **body)
        assert (error["code"], error["details"]) == ("aggregate.limit_exceeded", {"limit": limit})
    body = table.body(pipeline=[{"$group": by_n}], groupLimit=20)
    assert len((await table.space.post("/aggregate", body))["records"]) == 20


@with_limits(aggregation_s=0)
async def test_a_pipeline_ends_when_its_time_is_up(table):
    await table.upsert({"r": {"n": 1}})
    assert (await error_of(table, pipeline=[]))["details"] == {"limit": "time"}
