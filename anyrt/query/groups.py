"""`$group`: its accumulators, and the groups as they fill."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from anyrt.protocol.values import Json, Object
from anyrt.query.expressions import MISSING, Expression
from anyrt.query.limits import VALUE_BYTES, Budget, LimitExceeded, weight_of
from anyrt.query.matching import deep_key
from anyrt.query.operators import NUMBERS, number
from anyrt.query.values import identity


class Accumulator(ABC):
    """Gives `value`. One that may be large is counted against the budget."""

    __slots__ = ("_budget", "_weight", "value")

    def __init__(self, budget: Budget) -> None:
        self._budget, self._weight = budget, 0
        self.value: Json = None

    @abstractmethod
    def add(self, value: Json) -> None: ...

    def result(self) -> Json:
        return self.value

    def _keep(self, value: Json) -> None:
        weight = weight_of(value)
        self._budget.hold(weight - self._weight)
        self.value, self._weight = value, weight


class Sum(Accumulator):
    __slots__ = ("_count", "_total")

    def __init__(self, budget: Budget) -> None:
        self._total, self._count = 0.0, 0

    def add(self, value: Json) -> None:
        if type(value) in NUMBERS:
            self._total += value
            self._count += 1

    def add_total(self, total: float, count: int) -> None:
        self._total += total
        self._count += count

    def result(self) -> Json:
        return number(self._total)


class _Average(Sum):
    __slots__ = ()

    def result(self) -> Json:
        return number(self._total / self._count) if self._count else None


class _Extreme(Accumulator):
    __slots__ = ("_greatest", "_key")

    def __init__(self, budget: Budget, *, greatest: bool) -> None:
        super().__init__(budget)
        self._greatest, self._key = greatest, deep_key(None)

    def add(self, value: Json) -> None:
        if value is not None and value is not MISSING:
            key = deep_key(value)
            if self.value is None or (key > self._key if self._greatest else key < self._key):
                self._key = key
                self._keep(value)


class _First(Accumulator):
    __slots__ = ()

    def add(self, value: Json) -> None:
        if not self._weight:
            self._keep(value)


class _Last(Accumulator):
    __slots__ = ()

    def add(self, value: Json) -> None:
        self._keep(value)


class _Array(Accumulator):
    __slots__ = ("_seen",)

    def __init__(self, budget: Budget, *, distinct: bool) -> None:
        super().__init__(budget)
        self.value = []
        self._seen: set[Hashable] | None = set() if distinct else None

    def add(self, value: Json) -> None:
        if value is MISSING:
            return
        if self._seen is not None:
            if (mark := identity(value)) in self._seen:
                return
            self._seen.add(mark)
        if len(self.value) >= (most := self._budget.limits.array_items):
            raise LimitExceeded("accumArray", f"a group gathers values of over {most:,} records")
        self._budget.hold(weight_of(value) * (1 if self._seen is None else 2))
        self.value.append(value)


ACCUMULATORS: dict[str, Callable[[Budget], Accumulator]] = {
    "$sum": Sum,
    "$count": Sum,  # of ones
    "$avg": _Average,
    "$min": partial(_Extreme, greatest=False),
    "$max": partial(_Extreme, greatest=True),
    "$first": _First,
    "$last": _Last,
    "$push": partial(_Array, distinct=False),
    "$addToSet": partial(_Array, distinct=True),
}


class Output(NamedTuple):
    name: str
    accumulator: str
    of: Expression


@dataclass(frozen=True, slots=True)
class Group:
    """The stage."""

    NAME = "$group"
    key_name: str
    key: Expression
    outputs: tuple[Output, ...]


class Groups:
    """In the order in which they were first seen."""

    def __init__(self, stage: Group, budget: Budget) -> None:
        self._stage, self._budget = stage, budget
        self._groups: dict[Hashable, tuple[Json, list[Accumulator]]] = {}
        self._inputs = [output.of.evaluate for output in stage.outputs]

    def add(self, row: Object) -> None:
        for accumulator, evaluate in zip(self.of(row), self._inputs, strict=True):
            accumulator.add(evaluate(row))

    def of(self, row: Object) -> list[Accumulator]:
        """Those of the row's group, one for each output."""
        if (key := self._stage.key.evaluate(row)) is MISSING:
            key = None
        if (found := self._groups.get(mark := identity(key))) is None:
            budget, outputs = self._budget, self._stage.outputs
            if len(self._groups) >= (most := budget.limits.groups):
                raise LimitExceeded("group", f"the records fall into over {most:,} groups")
            budget.hold(2 * weight_of(key) + 2 * VALUE_BYTES * (2 + len(outputs)))
            made = [ACCUMULATORS[output.accumulator](budget) for output in outputs]
            found = self._groups[mark] = key, made
        return found[1]

    def rows(self) -> Iterator[Object]:
        for key, accumulators in self._groups.values():
            row = {self._stage.key_name: key}
            for output, accumulator in zip(self._stage.outputs, accumulators, strict=True):
                if (value := accumulator.result()) is not MISSING:
                    row[output.name] = value
            yield row
