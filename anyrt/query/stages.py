"""A pipeline, parsed into its stages."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from anyrt.protocol.values import Json, Object, encode
from anyrt.protocol.wire import WireError
from anyrt.query.expressions import Compiler, Expression, constant, field, first_present, typed
from anyrt.query.filters import Filter, parse_filter
from anyrt.query.groups import ACCUMULATORS, Group, Output
from anyrt.query.limits import MAX_STAGES, BadPipeline, Limits
from anyrt.query.matching import Sort
from anyrt.query.values import Path, parse_path

MAX_FIELDS = 200  # that one stage makes or sorts by
_OLD_KEY = re.compile(rb'"\$_id[".]')


@dataclass(frozen=True, slots=True)
class Match:
    NAME = "$match"
    conditions: tuple[Filter, ...]
    null_exists: bool = True


@dataclass(frozen=True, slots=True)
class Expr:
    """The `$expr`s of a `$match`."""

    NAME = "$expr"
    tests: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class SortBy:
    NAME = "$sort"
    keys: tuple[Sort, ...]


@dataclass(frozen=True, slots=True)
class Skip:
    NAME = "$skip"
    count: int


@dataclass(frozen=True, slots=True)
class Limit:
    NAME = "$limit"
    count: int


@dataclass(frozen=True, slots=True)
class Count:
    NAME = "$count"
    name: str


@dataclass(frozen=True, slots=True)
class Project:
    NAME = "$project"
    row: Expression


@dataclass(frozen=True, slots=True)
class AddFields:
    NAME = "$addFields"
    fields: Expression  # a field that is MISSING there is removed


@dataclass(frozen=True, slots=True)
class Unwind:
    NAME = "$unwind"
    path: Path
    keeps_empty: bool


@dataclass(frozen=True, slots=True)
class Lookup:
    NAME = "$lookup"
    local: Path
    foreign: Path
    name: str


@dataclass(frozen=True, slots=True)
class Facet:
    NAME = "$facet"
    pipelines: "dict[str, list[Stage]]"


Stage: TypeAlias = (
    Match | Expr | SortBy | Skip | Limit | Count | Project | AddFields | Unwind | Lookup | Facet
    | Group
)  # fmt: skip

_Fields = Annotated[dict[str, Any], Meta(min_length=1, max_length=MAX_FIELDS)]
_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Unwind(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    path: str
    preserve_null_and_empty_arrays: bool = False


class _Lookup(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    local_field: str
    name: str = msgspec.field(name="as")
    foreign_field: str = "id"
    collection: str = msgspec.field(name="from", default="")


def parse(source: Json, limits: Limits, *, collection: str, traces: bool = False) -> list[Stage]:
    """Raises BadPipeline.

    Records are held to what an `any` server takes. Over `traces`, a group's key keeps the name
    that it was given, `$project` may leave fields out, an output's name may hold a dot, and null
    is the same as missing to `$exists` and to `$project`.
    """
    return _Parser(limits, collection, traces).pipeline(source)


def conditions_of(source: Json) -> tuple[Filter, ...]:
    """Raises BadPipeline."""
    try:
        return parse_filter(source)
    except WireError as error:
        raise BadPipeline(error.message) from None


def _sort_of(keys: Json) -> tuple[Sort, ...]:
    directions = typed(typed(keys, _Fields, "$sort"), dict[str, Literal[1, -1]], "$sort")
    return tuple(Sort(parse_path(path), direction < 0) for path, direction in directions.items())


def _refuse_old_key(stage: str, source: Json) -> None:
    """MongoDB's name for a group's key would be missing from every row, and raise no error."""
    named = source if type(source) is dict and stage in ("$match", "$sort", "$project") else {}
    read = [key for key, it in named.items() if stage != "$project" or (type(it) in _FLAGS and it)]
    if any(key.partition(".")[0] == "_id" for key in read) or _OLD_KEY.search(encode(source)):
        raise BadPipeline("after $group, its key is named id, not _id")


def _makes_old_key(stage: str, source: Json) -> bool:
    is_maker = stage in ("$project", "$addFields", "$set") and type(source) is dict
    return is_maker and type(source.get("_id", 0)) not in _FLAGS


class _Parser:
    def __init__(self, limits: Limits, collection: str, traces: bool) -> None:
        self._compiler, self._collection, self._traces = Compiler(limits), collection, traces
        self._count = 0
        self._in_facet = self._key_is_renamed = False
        self._stages: dict[str, Callable[[Json], Iterable[Stage]]] = {
            "$match": self._match,
            "$sort": lambda keys: [SortBy(_sort_of(keys))],
            "$skip": lambda count: [Skip(typed(count, _Count, "$skip"))],
            "$limit": lambda count: [Limit(typed(count, _Count, "$limit"))],
            "$count": lambda name: [Count(self._name(typed(name, str, "$count")))],
            "$project": self._project,
            "$addFields": self._add_fields,
            "$set": self._add_fields,
            "$unwind": self._unwind,
            "$group": self._group,
            "$lookup": self._lookup,
            "$facet": self._facet,
        }

    def pipeline(self, source: Json) -> list[Stage]:
        stages: list[Stage] = []
        for place, stage in enumerate(typed(source, list[Object], "a pipeline"), 1):
            self._count += 1
            if self._count > MAX_STAGES:
                raise BadPipeline(f"a pipeline has at most {MAX_STAGES} stages")
            if len(stage) != 1 or (name := next(iter(stage))) not in self._stages:
                raise BadPipeline(f"stage {place} must be one of {', '.join(self._stages)}")
            try:
                if self._key_is_renamed and name != "$facet":
                    _refuse_old_key(name, stage[name])
                    self._key_is_renamed = not _makes_old_key(name, stage[name])
                stages += self._stages[name](stage[name])
            except ValueError as error:
                raise BadPipeline(f"stage {place}: {error}") from None
        return stages

    def _name(self, name: str) -> str:
        if not name or name[0] == "$" or ("." in name and not self._traces):
            raise BadPipeline(f"{name[:80]!r} cannot name an output: it has a dot, or a first $")
        return name

    def _match(self, source: Json) -> Iterable[Stage]:
        expressions: list[Json] = []

        def without_expr(part: Json) -> Json:
            if type(part) is not dict:
                return part
            if "$expr" in part:
                expressions.append(part["$expr"])
            rest = {name: value for name, value in part.items() if name != "$expr"}
            if type(rest.get("$and")) is list:
                rest["$and"] = list(map(without_expr, rest["$and"]))
            return rest

        conditions = conditions_of(without_expr(typed(source, Object, "$match")))
        yield Match(conditions, null_exists=not self._traces)
        if expressions:
            yield Expr(tuple(map(self._compiler.compile, expressions)))

    def _project(self, source: Json) -> Iterable[Stage]:
        fields = typed(source, _Fields, "$project")
        left_out = {name for name, it in fields.items() if type(it) in _FLAGS and not it}
        if self._traces and left_out == fields.keys():
            return [Project(Expression(lambda row: {k: row[k] for k in row if k not in left_out}))]
        if not self._traces and (left_out - {"_id"} or left_out == fields.keys()):
            raise BadPipeline("$project gives only the fields that it lists, so it takes no 0")
        members = {
            self._name(name): self._projected(name, it)
            for name, it in fields.items()
            if name not in left_out
        }
        return [Project(self._compiler.object(members))]

    def _projected(self, name: str, source: Json) -> Expression:
        is_flag = type(source) in _FLAGS
        value = field(parse_path(name)) if is_flag else self._compiler.compile(source)
        return first_present([value, constant(None)]) if self._traces else value

    def _add_fields(self, source: Json) -> Iterable[Stage]:
        fields = typed(source, _Fields, "$addFields")
        members = {self._name(name): self._compiler.compile(it) for name, it in fields.items()}
        return [AddFields(self._compiler.fields(members))]

    def _unwind(self, source: Json) -> Iterable[Stage]:
        asked = typed({"path": source} if type(source) is str else source, _Unwind, "$unwind")
        if not asked.path.startswith("$"):
            raise BadPipeline(f"$unwind takes a field, such as '${asked.path[:80]}'")
        return [Unwind(parse_path(asked.path[1:]), asked.preserve_null_and_empty_arrays)]

    def _group(self, source: Json) -> Iterable[Stage]:
        fields = typed(source, _Fields, "$group")
        keys = [name for name in ("_id", "id") if name in fields]
        if len(keys) != 1 and not self._traces:
            raise BadPipeline("$group takes its key as _id or as id; null makes one group")
        given = keys[0] if keys else "_id"
        outputs = tuple(self._output(name, it) for name, it in fields.items() if name != given)
        key = self._compiler.compile(fields.get(given))
        self._key_is_renamed = not self._traces
        return [Group(given if self._traces else "id", key, outputs)]

    def _output(self, name: str, source: Json) -> Output:
        if type(source) is not dict or len(source) != 1 or not source.keys() <= ACCUMULATORS.keys():
            raise BadPipeline(f"$group.{name[:80]} must be one of {', '.join(ACCUMULATORS)}")
        [(accumulator, of)] = source.items()
        if accumulator != "$count":
            return Output(self._name(name), accumulator, self._compiler.compile(of))
        if of != {}:
            raise BadPipeline("$count in a $group takes {}")
        return Output(self._name(name), accumulator, constant(1))

    def _lookup(self, source: Json) -> Iterable[Stage]:
        asked = typed(source, _Lookup, "$lookup")
        if asked.collection not in ("", self._collection):
            raise BadPipeline("$lookup joins a collection with itself, so leave out `from`")
        paths = parse_path(asked.local_field), parse_path(asked.foreign_field)
        return [Lookup(*paths, self._name(asked.name))]

    def _facet(self, source: Json) -> Iterable[Stage]:
        if self._in_facet:
            raise BadPipeline("a $facet cannot hold another")
        self._in_facet = True
        fields = typed(source, _Fields, "$facet")
        if not all(fields.values()):
            raise BadPipeline("each pipeline of a $facet needs a stage")
        pipelines, before = {}, self._key_is_renamed
        for name, inner in fields.items():
            self._key_is_renamed = before
            pipelines[self._name(name)] = self.pipeline(inner)
        self._in_facet = self._key_is_renamed = False
        return [Facet(pipelines)]


_FLAGS = (bool, int, float)
