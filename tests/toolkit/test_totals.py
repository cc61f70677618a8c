"""any@v1.aggregate in the real sandbox, on the embedded store and on a store over HTTP."""

import pytest

CHORES = """
    space = c.create_space("chores")["id"]
    kinds = {"room": "string", "hours": "number", "due": "datetime"}
    properties = [{"xKey": key, "kind": kind} for key, kind in kinds.items()]
    c.create_type(space, {"xKey": "chore", "properties": properties})
    for name, room, hours in [("sweep", "hall", 1), ("paint", "hall", 6), ("weed", "yard", 2)]:
        values = {"chore": {"room": room, "hours": hours, "due": f"2027-0{hours}-05T12:00Z"}}
        c.create_object(space, {"type": "chore", "name": name, "initialProperties": values})
    return space
"""


@pytest.fixture
def totals(run):
    space = run(CHORES)
    body = "return c.aggregate(space, args['pipeline'])['records']"
    return lambda *pipeline: run(body, space=space, pipeline=pipeline)


def test_objects_are_grouped_by_the_keys_of_their_types_and_properties(totals):
    chores = {"$match": {"any.type": "chore"}}
    by_room = {"$group": {"_id": "$chore.room", "hours": {"$sum": "$chore.hours"}}}
    assert totals(chores, by_room, {"$match": {"hours": {"$gt": 1}}}, {"$sort": {"hours": 1}}) == [
        {"id": "yard", "hours": 2},
        {"id": "hall", "hours": 7},
    ]
    by_type = {"$group": {"_id": "$any.type", "n": {"$sum": 1}}}
    assert {"id": "chore", "n": 3} in totals(by_type)
    longest = {"$sort": {"chore.hours": -1}}, {"$limit": 1}
    [row] = totals(chores, *longest, {"$project": {"name": "$any.name", "chore": 1}})
    assert (row["name"], row["chore"]["room"]) == ("paint", "hall")


def test_a_dataset_is_added_up_by_month_and_a_misspelling_is_an_error(run):
    found, errors = run("""
        spent = {"key": "spent", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "ledger", "datasets": [spent]})
        ledger = c.create_object(space, {"type": "ledger"})["objectId"]
        days = {"2027-01-04": 5, "2027-01-20": 7, "2027-02-02": 1}
        rows = [{"id": d, "at": instant(d + "T12:00Z"), "eur": n} for d, n in days.items()]
        c.upsert_records(space, ledger, "spent", rows)
        month = {"$dateTrunc": {"date": "$at", "unit": "month"}}
        pipeline = [{"$group": {"_id": month, "eur": {"$sum": "$eur"}}}]
        errors = []
        for given in [
            (pipeline, ledger, "spend"),
            ([{"$group": {"_id": "$ledger.room"}}],),
            ([{"$group": {"_id": "$room"}}],),
            ([{"$out": "x"}], ledger, "spent"),
        ]:
            try:
                errors.append(c.aggregate(space, *given))
            except (ValueError, c.AnyError) as error:
                errors.append(str(error))
        return c.aggregate(space, pipeline, ledger, "spent")["records"], errors
    """)
    assert [(row["id"]["$date"][:7], row["eur"]) for row in found] == [
        ("2027-01", 12),
        ("2027-02", 1),
    ]
    for error, words in zip(errors, ["'spend'", "'room'", "room", "stage 1"], strict=True):
        assert isinstance(error, str)
        assert words in error
