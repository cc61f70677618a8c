"""Generated filters and sorts give what a plain reading of the wire's rules gives."""

import operator
import random
import re

import pytest

from tests.support.wire import with_limits

KEYS = ["a", "b", "c", "0", 'q"']
DATES = [{"$date": f"{year}-01-01T00:00:00.000Z"} for year in (1969, 2026, 2027)]
NUMBERS = [0, -0.0, 1, 1.0, -1, 2, -2.5, 0.1, 1e300, -1e300, 2**53, 2**70]
STRINGS = ["", "a", "A", "ab", "b", "1", "é", "😀", "\uffff", "[1]", DATES[1]["$date"], "z" * 300]
SCALARS = [None, True, False, *NUMBERS, *STRINGS, *DATES]
RANKS = ["null", "number", "string", "boolean", "array", "object", "datetime"]
COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind(value):
    if isinstance(value, dict):
        return "datetime" if "$date" in value else "object"
    names = {type(None): "null", bool: "boolean", str: "string", list: "array"}
    return names.get(type(value), "number")


def equal(left, right):
    if kind(left) != kind(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    return left == right


def rank(value):
    name = kind(value)
    within = 0 if name in ("null", "array", "object") else value
    return RANKS.index(name), value["$date"] if name == "datetime" else within


def leaves(record, path):
    found = [record]
    for segment in path.split("."):
        step = []
        for value in found:
            if isinstance(value, list) and segment.isdigit():
                step += value[int(segment) : int(segment) + 1]
            else:
                holders = value if isinstance(value, list) else [value]
                step += [h[segment] for h in holders if isinstance(h, dict) and segment in h]
        found = step
    return found


def elements(found):
    return [item for value in found for item in (value if isinstance(value, list) else [value])]


def holds(found, name, operand):
    candidates = found + elements(found) if found else [None]
    match name:
        case "$eq":
            return any(equal(value, operand) for value in candidates)
        case "$ne":
            return not holds(found, "$eq", operand)
        case "$in":
            return any(holds(found, "$eq", item) for item in operand)
        case "$nin":
            return not holds(found, "$in", operand)
        case "$all":
            return bool(operand) and all(holds(found, "$eq", item) for item in operand)
        case "$exists":
            return bool(found) == operand
        case "$size":
            return any(isinstance(value, list) and len(value) == operand for value in found)
        case "$type":
            names = [str(v).lower() if isinstance(v, bool) else kind(v) for v in candidates]
            return bool(found) and operand in names
        case "$regex":
            return any(isinstance(v, str) and re.search(operand, v) for v in candidates)
        case "$not":
            return not all(holds(found, *test) for test in operand.items())
    return any(
        kind(v) == kind(operand) and COMPARE[name](rank(v), rank(operand)) for v in candidates
    )


def matches(record, conditions):
    def one(key, value):
        if key in ("$and", "$or", "$nor"):
            results = [matches(record, part) for part in value]
            return {"$and": all(results), "$or": any(results), "$nor": not any(results)}[key]
        is_operators = kind(value) == "object" and any(name[0] == "$" for name in value)
        tests = value.items() if is_operators else [("$eq", value)]
        return all(holds(leaves(record, key), *test) for test in tests)

    return all(one(*condition) for condition in conditions.items())


def answer(records, query):
    found = [record for record in records if matches(record, query["filter"])]
    if query["sort"] and query["sort"][0][0] == "-":
        found.reverse()
    for key in reversed(query["sort"]):
        path, descending = key.removeprefix("-"), key[0] == "-"

        def sort_key(record, path=path, pick=max if descending else min):
            values = leaves(record, path)
            return pick(map(rank, elements(values)), default=rank([] if values else None))

        found.sort(key=sort_key, reverse=descending)
    return [record["id"] for record in found][query["offset"] :][: query["limit"] or None]


class Generator(random.Random):
    def value(self, depth=2):
        roll = self.random()
        if depth and roll < 0.25:
            return [self.value(depth - 1) for _ in range(self.randrange(4))]
        if depth and roll < 0.5:
            return self.fields(depth - 1)
        return self.choice(SCALARS)

    def fields(self, depth=3):
        return {key: self.value(depth) for key in self.sample(KEYS, self.randrange(5))}

    def record(self):
        """`s` and `t` never hold an array, which lets an index bound a range."""
        return self.fields() | {"s": self.choice(SCALARS), "t": self.choice([1, 2, "a", "z" * 300])}

    def path(self):
        if self.random() < 0.35:
            return self.choice(["s", "s", "t", "t", "id", "_ver.id", "_addSeq"])
        return ".".join(self.choices(KEYS, k=self.choice([1, 1, 1, 2, 2, 3])))

    def operand(self, path, *, scalar=False):
        """Mostly a value that some record has there, so that filters find things."""
        found = leaves(self.choice(self.records), path)
        value = self.choice([*found, *elements(found), self.value()])
        return self.choice(SCALARS) if scalar and kind(value) in ("array", "object") else value

    def operators(self, path):
        makers = {
            **dict.fromkeys(("$eq", "$ne"), lambda: self.operand(path)),
            **dict.fromkeys(COMPARE, lambda: self.operand(path, scalar=True)),
            **dict.fromkeys(
                ("$in", "$nin", "$all"),
                lambda: [self.operand(path) for _ in range(self.randrange(4))],
            ),
            "$exists": lambda: self.random() < 0.5,
            "$size": lambda: self.randrange(3),
            "$type": lambda: self.choice([*RANKS[:3], "true", "false", *RANKS[4:]]),
            "$regex": lambda: self.choice(["a", "^a$", "(?i)^a", r"\d", "^.$", r"\bz"]),
            "$not": lambda: self.operators(path),
        }
        return {name: makers[name]() for name in self.sample(list(makers), self.choice([1, 1, 2]))}

    def filter(self, depth=2):
        conditions = {}
        for _ in range(self.choice([0, 1, 1, 1, 2, 2])):
            path, roll = self.path(), self.random()
            if depth and roll < 0.2:
                parts = [self.filter(depth - 1) for _ in range(self.randint(1, 3))]
                conditions[self.choice(["$and", "$or", "$nor"])] = parts
            else:
                conditions[path] = self.operand(path) if roll < 0.5 else self.operators(path)
        return conditions

    def query(self):
        sort = [self.choice(["", "-"]) + self.path() for _ in range(self.randrange(3))]
        conditions = self.filter()
        if sort and self.random() < 0.3:
            path = sort[0].removeprefix("-")
            conditions[path] = {self.choice(list(COMPARE)): self.operand(path, scalar=True)}
        limit, offset = self.choice([0, 0, 3, 10]), self.choice([0, 0, 0, 2])
        return {"filter": conditions, "sort": sort, "limit": limit, "offset": offset}


async def fill(table, generate):
    await table.upsert({f"r{generate.randrange(90)}": generate.record() for _ in range(50)})
    await table.delete(*(f"r{generate.randrange(90)}" for _ in range(4)))
    generate.records = await table.query()


async def check(table, generate, query):
    assert await table.ids(**query) == answer(generate.records, query), query


@pytest.mark.parametrize("seed", range(2))
async def test_scans(table, seed):
    generate = Generator(seed)
    await fill(table, generate)
    for _ in range(200):
        await check(table, generate, generate.query())


@pytest.mark.parametrize("seed", [2, 27, 30, 88])
@with_limits(index_from_records=1, indexes_per_dataset=100, index_step_records=30)
async def test_indexes_once_built_and_after_more_writes(store, table, seed):
    generate = Generator(seed)
    await fill(table, generate)
    queries = [generate.query() for _ in range(40)]
    for query in queries:
        await check(table, generate, query)
    for _ in range(2):
        await fill(table, generate)
        await store.upkeep.settle()
        for query in queries:
            await check(table, generate, query)
