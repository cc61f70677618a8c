"""Runs a pipeline's stages. Rows stream through, and only sorts and groups hold any."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.query.expressions import MISSING, is_true
from anyrt.query.filters import Test
from anyrt.query.groups import Group, Groups
from anyrt.query.limits import VALUE_BYTES, Budget, check_size, weight_of
from anyrt.query.matching import Sort, matcher, sort_key
from anyrt.query.stages import (
    AddFields,
    Count,
    Expr,
    Facet,
    Limit,
    Lookup,
    Match,
    Project,
    Skip,
    SortBy,
    Stage,
    Unwind,
)
from anyrt.query.values import Path, identity, kind_of, reach

Rows: TypeAlias = Iterable[Object]
# Does as many of the leading stages as it can. Gives their rows, and the stages that are left.
Source: TypeAlias = Callable[[Sequence[Stage]], tuple[Rows, Sequence[Stage]]]

_LOOKED_UP_AT_ONCE = 500
_SORTED_AT_ONCE = 1000  # beside those that a `$limit` will keep


class Pipeline:
    """One run. Its methods raise LimitExceeded."""

    def __init__(self, source: Source, budget: Budget) -> None:
        self._source, self._budget = source, budget

    def gathered(self, rows: Rows) -> list[Object]:
        found = []
        for row in rows:
            self._budget.hold(weight_of(row))
            found.append(row)
        return found

    def rows(self, stages: Sequence[Stage]) -> Rows:
        for place, stage in enumerate(stages):
            if isinstance(stage, Facet):
                # Each pipeline reads the source for itself, so no input has to be held.
                row = self._facets(stage, lambda inner, n=place: self.rows([*stages[:n], *inner]))
                return self._through([row], stages[place + 1 :])
        return self._through(*self._source(stages))

    def _through(self, rows: Rows, stages: Sequence[Stage]) -> Rows:
        for place, stage in enumerate(stages):
            rows = self._apply(stage, self._in_time(rows), stages[place + 1 :])
        return rows

    def _in_time(self, rows: Rows) -> Rows:
        check = self._budget.check_time
        for row in rows:
            check()
            yield row

    def _apply(self, stage: Stage, rows: Rows, later: Sequence[Stage]) -> Rows:
        match stage:
            case Match(conditions, null_exists):
                return filter(matcher(conditions, null_exists=null_exists), rows)
            case Expr(tests):
                return (row for row in rows if all(is_true(t.evaluate(row)) for t in tests))
            case SortBy(keys):
                return self._sort(rows, keys, _rows_used(later))
            case Skip(count):
                return itertools.islice(rows, count, None)
            case Limit(count):
                return itertools.islice(rows, count)
            case Count(name):
                return [{name: sum(1 for _ in rows)}]
            case Project(made):
                return map(made.evaluate, rows)
            case AddFields(fields):
                return (_present(row | fields.evaluate(row)) for row in rows)
            case Unwind():
                return (each for row in rows for each in _unwound(row, stage))
            case Lookup():
                return self._look_up(iter(rows), stage)
            case Group():
                groups = Groups(stage, self._budget)
                for row in rows:
                    groups.add(row)
                return groups.rows()
            case Facet():
                held = self.gathered(rows)
                return [self._facets(stage, lambda inner: self._through(held, inner))]

    def _facets(self, stage: Facet, run: Callable[..., Rows]) -> Object:
        return {name: self.gathered(run(inner)) for name, inner in stage.pipelines.items()}

    def _sort(self, rows: Rows, keys: Sequence[Sort], used: int | None) -> Rows:
        """Rows wait as text, which takes a fraction of the memory."""
        waiting: list[tuple[Any, ...]] = []  # each has its keys, its weight and its text

        def put_in_order() -> None:
            for place, by in reversed(list(enumerate(keys))):
                waiting.sort(key=operator.itemgetter(place), reverse=by.descending)
            while used is not None and len(waiting) > used:
                self._budget.release(waiting.pop()[-2])

        for row in rows:
            values, text = [sort_key(row, by) for by in keys], encode(row)
            weight = len(text) + weight_of(values) + VALUE_BYTES
            self._budget.hold(weight)
            waiting.append((*values, weight, text))
            if used is not None and len(waiting) > 2 * used + _SORTED_AT_ONCE:
                put_in_order()
        put_in_order()
        waiting.reverse()
        while waiting:
            *_, weight, text = waiting.pop()
            self._budget.release(weight)
            yield decode(text)

    def _look_up(self, rows: Iterator[Object], stage: Lookup) -> Rows:
        budget = self._budget
        while batch := self.gathered(itertools.islice(rows, _LOOKED_UP_AT_ONCE)):
            wanted = {mark: it for row in batch for mark, it in _links(row, stage.local).items()}
            among = Match((Test(stage.foreign, "$in", list(wanted.values())),))
            found = self.gathered(self.rows([among])) if wanted else []
            weights = list(map(weight_of, found))
            places: dict[Hashable, list[int]] = {}
            for place, row in enumerate(found):
                for mark in _links(row, stage.foreign):
                    places.setdefault(mark, []).append(place)
            for row in batch:
                links = _links(row, stage.local)
                joined = sorted({place for mark in links for place in places.get(mark, ())})
                check_size(sum(weights[place] for place in joined), budget.limits)
                yield row | {stage.name: [found[place] for place in joined]}
            budget.release(sum(weights) + sum(map(weight_of, batch)))


def _rows_used(later: Sequence[Stage]) -> int | None:
    """How many leading rows these stages look at; None for all."""
    match later:
        case [Limit(count), *_]:
            return count
        case [Skip(skipped), Limit(count), *_]:
            return skipped + count
    return None


def _present(row: Object) -> Object:
    return {name: value for name, value in row.items() if value is not MISSING}


def _links(row: Object, path: Path) -> dict[Hashable, Json]:
    """The values that a row is joined by. Null joins nothing."""
    found = (it for at in reach(row, path) for it in (at if type(at) is list else [at]))
    return {identity(it): it for it in found if kind_of(it) not in ("null", "array")}


def _unwound(row: Object, stage: Unwind) -> Rows:
    value: Json = row
    for segment in stage.path:
        value = value.get(segment) if kind_of(value) == "object" else None
    if type(value) is not list:
        return [row] if value is not None or stage.keeps_empty else []
    items = value or ([MISSING] if stage.keeps_empty else [])
    return (_replaced(row, stage.path, item) for item in items)


def _replaced(holder: Object, path: Path, value: Json) -> Object:
    inner = _replaced(holder[path[0]], path[1:], value) if path[1:] else value
    changed = holder | {path[0]: inner}
    return _present(changed) if inner is MISSING else changed
