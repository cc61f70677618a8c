"""Aggregation pipelines, with types and properties by xKey."""

from typing import Any

from . import types
from .client import Record, request, send, space_id
from .objects import USUAL, filter_by_id, path_by_id

_RESHAPING = ("$project", "$group", "$count", "$facet")


def aggregate(
    sc: Any, pipeline: list[Record], object_id: str | None = None, dataset: str | None = None
) -> Record:
    """Run a Mongo-like pipeline over a dataset, or with neither over objects. Returns {records}.

    Stages: $match $group $sort $skip $limit $count $project $addFields $unwind $facet $lookup.
    A group's key comes out as `id`. By month: {"$dateTrunc": {"date": "$at", "unit": "month"}}.
    Objects' paths are as in query_objects, such as "$task.hours".
    """
    if not (isinstance(pipeline, list | tuple) and all(isinstance(s, dict) for s in pipeline)):
        raise TypeError("a pipeline is a list of stages, such as [{'$count': 'n'}]")
    if (object_id is None) != (dataset is None):
        raise ValueError("give both object_id and dataset, or neither")
    space = space_id(sc)
    first = (pipeline[0].get("$match") if pipeline else None) or {}
    if object_id is not None:
        body = {"objectId": object_id, "dataset": dataset}
        # The store takes a misspelt dataset, or a time compared with text, and finds nothing.
        types.check_query(space, {**body, "filter": first})
        return {"records": send(sc, "aggregate", {**body, "pipeline": pipeline})["records"] or []}
    named = filter_by_id(space, {key: it for key, it in first.items() if key != "$expr"})
    usual = {"$match": {path: it for path, it in USUAL.items() if path not in named}}
    keys = {each["id"]: each.get("xKey") or each["id"] for each in types.list_types(sc, True)}
    ids = {name: type_id for type_id, key in keys.items() for name in (key, type_id)}
    stages = [usual, *_Paths(space, ids).pipeline(pipeline)]
    found = request("post", "spaces", space, "objects", "aggregate", body={"pipeline": stages})
    return {"records": _by_key(space, keys, found.get("records") or [])}


class _Paths:
    """Turns the xKeys in a pipeline over objects into ids."""

    def __init__(self, space: str, type_ids: dict[str, str]) -> None:
        self.space, self.type_ids = space, type_ids
        self.made: set[str] = set()  # the names of earlier stages' outputs
        self.reshaped = False

    def pipeline(self, stages: Any) -> list[Record]:
        return [{name: self.stage(name, it) for name, it in each.items()} for each in stages]

    def stage(self, name: str, given: Any) -> Any:
        if not isinstance(given, dict):
            result = self.expression(given)
        elif name == "$match":
            return self.match(given)
        elif name == "$sort":
            return {self.path(path): direction for path, direction in given.items()}
        elif name == "$lookup":
            self.made.add(given.get("as", ""))
            return {key: self.path(it) if "Field" in key else it for key, it in given.items()}
        elif name == "$facet":
            result = {key: self.copy().pipeline(stages) for key, stages in given.items()}
        else:
            is_kept = {key: name == "$project" and it in (1, True) for key, it in given.items()}
            result = {
                self.type_id(key) if is_kept[key] else key: self.expression(it)
                for key, it in given.items()
            }
            self.made.update(key for key in given if name != "$unwind" and not is_kept[key])
        self.reshaped |= name in _RESHAPING
        return result

    def copy(self) -> "_Paths":
        other = _Paths(self.space, self.type_ids)
        other.made, other.reshaped = set(self.made), self.reshaped
        return other

    def match(self, conditions: Record) -> Record:
        found: Record = {}
        for path, condition in conditions.items():
            if path == "$expr":
                found[path] = self.expression(condition)
            elif path in ("$and", "$or", "$nor"):
                found[path] = [self.match(branch) for branch in condition]
            elif self.is_stored(path):
                found |= filter_by_id(self.space, {path: condition})
            else:
                found[path] = condition
        return found

    def expression(self, given: Any) -> Any:
        if isinstance(given, str) and given.startswith("$"):
            return "$" + self.path(given[1:])
        if isinstance(given, list | tuple):
            return [self.expression(each) for each in given]
        if isinstance(given, dict) and "$literal" not in given:
            return {key: self.expression(each) for key, each in given.items()}
        return given

    def path(self, path: str) -> str:
        if not self.is_stored(path):
            return path
        if (whole := self.type_id(path)) != path:
            return whole
        return path_by_id(self.space, path)[0]

    def is_stored(self, path: str) -> bool:
        """Whether it leads into an object's row, and not into what a stage made."""
        owner = path.partition(".")[0]
        return owner not in self.made and (not self.reshaped or self.type_id(owner) != owner)

    def type_id(self, name: str) -> str:
        return name if name in self.made else self.type_ids.get(name, name)


def _by_key(space: str, keys: dict[str, str], value: Any) -> Any:
    """A result with xKeys for the ids of types and of their properties."""
    if isinstance(value, list):
        return [_by_key(space, keys, item) for item in value]
    if not isinstance(value, dict):
        return keys.get(value, value) if isinstance(value, str) else value
    shaped = {}
    for name, item in value.items():
        if name in keys and isinstance(item, dict):
            item = {
                (types.find(space, "properties", key, name) or {}).get("xKey") or key: inner
                for key, inner in item.items()
            }
        shaped[keys.get(name, name)] = _by_key(space, keys, item)
    return shaped
