"""JSON values as the wire understands them: instants, kinds, equality, paths and patterns."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

from anyrt.protocol.caching import cached
from anyrt.protocol.values import Json, Object

Path: TypeAlias = tuple[str, ...]

MAX_PATH_SEGMENTS = 32
KINDS: dict[type, str] = {
    type(None): "null", bool: "boolean", int: "number", float: "number", str: "string",
    list: "array", dict: "object",
}  # fmt: skip

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_INDEX = re.compile(r"[0-9]{1,9}")


def instant(when: Json) -> Object:
    """The stored form of RFC 3339 text or unix milliseconds, which sorts as text in time order."""
    try:
        if type(when) is str and _RFC_3339.fullmatch(when.upper()):
            moment = datetime.fromisoformat(when.upper()).astimezone(UTC)
        elif type(when) in (int, float):
            moment = _EPOCH + timedelta(milliseconds=when)
        else:
            raise ValueError("expected RFC 3339 text with a zone, or unix milliseconds")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"bad $date {repr(when)[:60]}: {error}") from None
    return instant_at(moment)


def instant_at(moment: datetime) -> Object:
    """`moment` is in UTC."""
    return {"$date": moment.isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"}


@lru_cache(maxsize=2)
def timestamp(second: int) -> Object:
    """The instant at a whole second. The result is shared: never change it."""
    return instant(second * 1000)


def seconds_of(stored: Json) -> float:
    """Unix seconds of an instant as a store gives it; an old `any` peer wrote bare seconds."""
    if type(stored) is dict:
        return datetime.fromisoformat(instant(stored["$date"])["$date"]).timestamp()
    return float(stored or 0)


def kind_of(value: Json) -> str:
    return "datetime" if type(value) is dict and "$date" in value else KINDS[type(value)]


def identity(value: Json) -> Any:
    """A hashable form under which 1 equals 1.0 but not true, and key order plays no part."""
    if type(value) is dict:
        return frozenset((key, identity(item)) for key, item in value.items())
    if type(value) is list:
        return tuple(map(identity, value))
    return (bool, value) if type(value) is bool else value


def same(left: Json, right: Json) -> bool:
    return bool(left == right and identity(left) == identity(right))


def parse_path(text: str) -> Path:
    path = tuple(text.split("."))
    if "" in path or len(path) > MAX_PATH_SEGMENTS:
        raise ValueError(f"path {text[:80]!r} needs 1 to {MAX_PATH_SEGMENTS} non-empty segments")
    return path


def array_index(segment: str) -> int | None:
    return int(segment) if _INDEX.fullmatch(segment) else None


def reach(value: Json, path: Path) -> Iterator[Json]:
    """The values that `path` leads to: it fans out over an array's objects, unless it indexes."""
    if not path:
        yield value
    elif type(value) is dict:
        if path[0] in value:
            yield from reach(value[path[0]], path[1:])
    elif type(value) is list:
        if (index := array_index(path[0])) is None:
            for item in value:
                if type(item) is dict:
                    yield from reach(item, path)
        elif index < len(value):
            yield from reach(value[index], path[1:])


@cached(32)
def regex(pattern: str) -> Any:
    """Compile with RE2, whose matching takes linear time. Raises ValueError."""
    import re2

    re2.purge()  # it has a cache of its own, of up to 128 times `max_mem`
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2**20  # which also bounds the time to compile
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        text = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ValueError(f"bad RE2 pattern: {text[:200]}") from None
