"""The operations of `/modify`, applied to a record."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from anyrt.protocol.values import Json, Object
from anyrt.query.values import Path, array_index, kind_of, parse_path, same
from anyrt.store.bodies import Body

ARRAY_OPERATIONS = ("$addToSet", "$pull")
OPERATIONS = ("$set", "$unset", "$inc", *ARRAY_OPERATIONS)
MAX_ARRAY_OPERATIONS = 1000  # in one request: each goes through a whole array
_ABSENT: Any = object()


class Op(Body, frozen=True):
    type: str = ""
    path: str | None = None
    value: Any = None


class Edit(NamedTuple):
    operation: str
    path: Path
    value: Json


def edits_of(op: Op) -> Iterator[Edit]:
    """An op on the root is one edit for each of its keys. Raises ValueError."""
    if op.path:
        targets = {op.path: op.value}
    elif op.type in ("$set", "$unset") and type(op.value) is dict:
        targets = op.value
    else:
        raise ValueError("an empty path takes $set or $unset, with an object as the value")
    for text, value in targets.items():
        path = parse_path(text)
        if "*" in path or "$date" in path:
            raise ValueError(f"path {text[:80]!r} has a reserved segment")
        yield Edit(op.type, path, value)


def apply(record: Object, edit: Edit) -> None:
    """Change `record` in place. Raises ValueError."""
    operation, path = edit.operation, edit.path
    removes = operation in ("$unset", "$pull")
    holder: Json = record
    for depth, segment in enumerate(path, 1):
        key, current = _step(holder, segment)
        if current is _ABSENT and removes:
            return
        if key is None:
            raise ValueError(f"{'.'.join(path)} leads into a value that has no {segment!r}")
        if depth < len(path):
            holder = current if current is not _ABSENT else holder.setdefault(key, {})
    if operation != "$unset":
        holder[key] = _result(edit, current)
    elif type(holder) is list:
        holder[key] = None  # its neighbours keep their places
    else:
        del holder[key]


def _step(holder: Json, segment: str) -> tuple[Any, Json]:
    """The key that `segment` names in `holder` (None if it can have none), and the value there."""
    if kind_of(holder) == "object":
        return segment, holder.get(segment, _ABSENT)
    index = array_index(segment)
    if type(holder) is list and index is not None and index < len(holder):
        return index, holder[index]
    return None, _ABSENT


def _result(edit: Edit, current: Json) -> Json:
    operation, path, value = edit
    if operation == "$set":
        return value
    if operation == "$inc":
        current = 0 if current is _ABSENT else current
        if kind_of(current) != "number" or kind_of(value) != "number":
            raise ValueError(f"$inc on {'.'.join(path)} needs two numbers")
        total = current + value
        if not math.isfinite(float(current) + float(value)) or float(total) != total:
            raise ValueError(f"$inc takes {'.'.join(path)} beyond what a float64 holds exactly")
        return total
    items = [] if current is _ABSENT else current
    if type(items) is not list:
        raise ValueError(f"{operation} on {'.'.join(path)} needs an array")
    # `in` is quick, but takes true for 1.
    others = [item for item in items if not same(item, value)] if value in items else items
    if operation == "$pull":
        return others
    return [*items, value] if len(others) == len(items) else items
