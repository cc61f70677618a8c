"""Generated pipelines give what a plain reading of each stage gives, whatever SQL does of them."""

import math

import pytest

from tests.store.test_filter_model import (
    DATES,
    Generator,
    elements,
    equal,
    kind,
    leaves,
    matches,
    rank,
)

ABSENT = object()
AMOUNTS = [1, 1.0, 2, -3, 0.5, 0.25, 1000, None, "7", True, [4]]  # their sums are exact
TIMES = [*DATES, {"$date": "2026-01-31T23:59:59.999Z"}, {"$date": "2026-02-01T00:00:00.000Z"}]


def deep(value):
    inner = rank(value)
    if kind(value) == "array":
        return inner[0], list(map(deep, value))
    if kind(value) == "object":
        return inner[0], [(name, deep(item)) for name, item in value.items()]
    return inner


def at(value, segments):
    if not segments:
        return value
    first, *rest = segments
    if isinstance(value, dict):
        return at(value[first], rest) if first in value else ABSENT
    if not isinstance(value, list):
        return ABSENT
    if first.isdigit():
        return at(value[int(first)], rest) if int(first) < len(value) else ABSENT
    found = [at(item, segments) for item in value if isinstance(item, dict)]
    return [item for item in found if item is not ABSENT]


def or_null(value):
    return None if value is ABSENT else value


def is_number(value):
    return type(value) in (int, float)


def evaluate(source, row):
    match source:
        case str() if source.startswith("$"):
            return at(row, source[1:].split("."))
        case {"$year": date}:
            date = or_null(evaluate(date, row))
            return int(date["$date"][:4]) if kind(date) == "datetime" else None
        case {"$dateTrunc": {"date": date, "unit": "month"}}:
            date = or_null(evaluate(date, row))
            is_date = kind(date) == "datetime"
            return {"$date": date["$date"][:8] + "01T00:00:00.000Z"} if is_date else None
        case {"$multiply": factors}:
            values = [evaluate(factor, row) for factor in factors]
            return math.prod(values) if all(map(is_number, values)) else None
        case {"$ifNull": [first, second]}:
            value = evaluate(first, row)
            return evaluate(second, row) if or_null(value) is None else value
        case {"$cond": [test, then, otherwise]}:
            return evaluate(then if evaluate(test, row) else otherwise, row)
        case {"$eq": [left, right]}:
            return equal(or_null(evaluate(left, row)), or_null(evaluate(right, row)))
        case {"$gt": [left, right]}:
            return deep(or_null(evaluate(left, row))) > deep(or_null(evaluate(right, row)))
        case dict():
            return present({name: evaluate(inner, row) for name, inner in source.items()})
    return source


def present(row):
    return {name: value for name, value in row.items() if value is not ABSENT}


def distinct(values):
    return [v for n, v in enumerate(values) if not any(equal(v, other) for other in values[:n])]


def accumulate(name, values):
    numbers = list(filter(is_number, values))
    given = [value for value in values if value is not ABSENT]
    known = [value for value in given if value is not None]
    return {
        "$sum": sum(numbers),
        "$avg": sum(numbers) / len(numbers) if numbers else None,
        "$count": len(values),
        "$min": min(known, key=deep, default=None),
        "$max": max(known, key=deep, default=None),
        "$first": values[0],
        "$last": values[-1],
        "$push": given,
        "$addToSet": distinct(given),
    }[name]


def group(rows, fields):
    keys = [or_null(evaluate(fields["_id"], row)) for row in rows]
    for key in distinct(keys):
        members = [row for row, own in zip(rows, keys, strict=True) if equal(own, key)]
        made = {"id": key}
        for name, output in fields.items():
            for how, source in output.items() if name != "_id" else ():
                made[name] = accumulate(how, [evaluate(source, row) for row in members])
        yield present(made)


def sort(rows, keys):
    for path, direction in reversed(keys.items()):

        def key(row, path=path, pick=min if direction > 0 else max):
            found = leaves(row, path)
            if path == "id" and found:
                return deep(found[0])
            return pick(map(rank, elements(found)), default=rank([] if found else None))

        rows = sorted(rows, key=key, reverse=direction < 0)
    return rows


def unwind(row, name):
    value = row.get(name)
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [row | {name: item} for item in items]


def joins(row, other, asked):
    ours = elements(leaves(row, asked["localField"]))
    theirs = elements(leaves(other, asked["foreignField"]))
    return any(equal(a, b) for a in ours for b in theirs if kind(a) not in ("null", "array"))


def run(rows, pipeline, records):
    for stage in pipeline:
        match stage:
            case {"$match": {"$expr": test}}:
                rows = [row for row in rows if evaluate(test, row)]
            case {"$match": conditions}:
                rows = [row for row in rows if matches(row, conditions)]
            case {"$sort": keys}:
                rows = sort(rows, keys)
            case {"$skip": count}:
                rows = rows[count:]
            case {"$limit": count}:
                rows = rows[:count]
            case {"$count": name}:
                rows = [{name: len(rows)}]
            case {"$group": fields}:
                rows = list(group(rows, fields))
            case {"$project": fields}:
                fields = {name: f"${name}" if it == 1 else it for name, it in fields.items()}
                rows = [evaluate(fields, row) for row in rows]
            case {"$addFields": fields}:
                made = [{name: evaluate(it, row) for name, it in fields.items()} for row in rows]
                rows = [present(row | new) for row, new in zip(rows, made, strict=True)]
            case {"$unwind": field}:
                rows = [each for row in rows for each in unwind(row, field[1:])]
            case {"$lookup": asked}:
                rows = [
                    row | {asked["as"]: [other for other in records if joins(row, other, asked)]}
                    for row in rows
                ]
            case {"$facet": pipelines}:
                rows = [{name: run(rows, inner, records) for name, inner in pipelines.items()}]
    return rows


class Pipelines(Generator):
    def record(self):
        extra = {
            "n": self.choice(AMOUNTS),
            "m": self.choice([{"n": self.choice(AMOUNTS)}, [{"n": 1}, {"n": 2}], 5]),
            "when": self.choice([*TIMES, *TIMES, "2026-01-01", None, [TIMES[0]]]),
            "long": self.choice(["x" * 3000, "x" * 3000 + "y", "x"]),
        }
        return super().record() | dict(self.sample(list(extra.items()), self.randint(2, 4)))

    def field(self):
        return "$" + self.choice([self.path(), self.path(), "n", "m.n", "when", "long", "t"])

    def amount(self):
        return self.choice(["$n", "$n", "$m.n", 1, 2.5, {"$multiply": ["$n", 2]}, "$nowhere"])

    def test(self):
        return {self.choice(["$eq", "$gt"]): [self.field(), self.choice([1, "a", "$n"])]}

    def expression(self):
        return self.choice(
            [
                *[self.field()] * 5,
                None,
                {"x": self.field(), "y": self.field()},
                {"$year": "$when"},
                {"$dateTrunc": {"date": "$when", "unit": "month"}},
                {"year": {"$year": "$when"}, "of": self.field()},
                {"$ifNull": [self.field(), "none"]},
                {"$cond": [self.test(), self.field(), 0]},
            ]
        )

    def output(self):
        name = self.choice(["$sum", "$avg", "$count", "$min", "$max"] * 4 + ["$first", "$last"])
        name = self.choice(["$push", "$addToSet"]) if self.random() < 0.08 else name
        of = self.amount() if name in ("$sum", "$avg") else self.field()
        return {name: {} if name == "$count" else of}

    def stage(self, *, nested):
        outputs = {name: self.output() for name in self.sample("nst", self.randrange(4))}
        keys = {self.path(): self.choice([1, -1]) for _ in range(self.randint(1, 2))}
        links = {"localField": self.choice("ast"), "foreignField": self.choice("st"), "as": "c"}
        stages = [
            *[{"$match": self.filter()}, {"$sort": keys}] * 3,
            *[{"$group": {"_id": self.expression(), **outputs}}] * 6,
            {"$match": {"$expr": self.test()}},
            {"$skip": self.randrange(4)},
            {"$limit": self.randrange(25)},
            {"$count": "n"},
            {"$project": {"id": 1, "n": 1, "t": self.expression() or "$t"}},
            {"$addFields": {self.choice("nst"): self.expression()}},
            {"$unwind": "$" + self.choice("abm")},
            {"$lookup": links},
        ]
        if not nested and self.random() < 0.04:
            return {"$facet": {name: self.pipeline(nested=True) for name in "ab"}}
        return self.choice(stages)

    def pipeline(self, *, nested=False):
        return [self.stage(nested=nested) for _ in range(self.randint(1, 4))]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
async def test_generated_pipelines(table, seed):
    generate = Pipelines(seed)
    await table.upsert({f"r{generate.randrange(70)}": generate.record() for _ in range(40)})
    await table.delete(*(f"r{generate.randrange(70)}" for _ in range(4)))
    records = generate.records = await table.query()
    for _ in range(300):
        pipeline = generate.pipeline()
        found, right = await table.aggregate(*pipeline), run(records, pipeline, records)
        assert len(found) == len(right), pipeline
        for ours, theirs in zip(found, right, strict=True):
            assert equal(ours, theirs), (pipeline, ours, theirs)
