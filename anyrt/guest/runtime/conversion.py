"""Values that JSON has no form for, such as dates, decimals and sets, when they leave a program.

This is the slow way, taken only for a value that the JSON encoder has refused.
"""

import dataclasses
import math
import sqlite3
from array import array
from collections import UserString
from collections.abc import (
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from itertools import islice
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from anyrt.guest.hostcalls import encoding, ipc
from anyrt.guest.runtime import arrays
from anyrt.guest.runtime.instants import instant
from anyrt.guest.stdlib import legacy
from anyrt.protocol.frames import MAX_ITEMS, MAX_NESTING, TOO_DEEP, TOO_MANY_ITEMS
from anyrt.protocol.values import Json, Object

Path = tuple[object, ...]  # the keys and indexes that lead to a value

_AS_TEXT = (
    *(Decimal, Fraction, UUID, PurePath, ZoneInfo, UserString),
    *(IPv4Address, IPv4Network, IPv6Address, IPv6Network),
)
_BINARY = (bytes, bytearray, memoryview)
_INSTEAD: dict[Any, str] = {
    _BINARY: "decode it, or put it in a Blob with blob.from_bytes()",
    Coroutine: "run it with asyncio.run()",
    Iterator: "make a list of it",
    BaseException: "use str() of it",
    object: "make a dict, a list or text of it",
}


class _Conversion:
    def __init__(self, subject: str, is_for_store: Callable[[Path], bool]) -> None:
        self._subject, self._is_for_store = subject, is_for_store
        self._items = 0

    def _place(self, path: Path) -> str:
        return self._subject + "".join(f"[{step!r:.60}]" for step in path)

    def plain(self, value: Any, path: Path = ()) -> Json:
        if arrays.is_theirs(value):
            value = arrays.plain(value)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(
                f"Out of range float values are not JSON compliant: {self._place(path)} is {value}"
            )
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Enum):
            return self.plain(value.value, path)
        if isinstance(value, date) and self._is_for_store(path):
            return instant(value)
        if (text := _text(value)) is not None:
            return text
        if isinstance(value, encoding.HasRef):
            return value.ref()
        if (fields := _fields(value)) is not None:
            return self._object(fields, path)
        if isinstance(value, Sequence | Set | ValuesView | array) and not isinstance(
            value, _BINARY
        ):
            return self._array(value, path)
        instead = next(text for kind, text in _INSTEAD.items() if isinstance(value, kind))
        raise TypeError(
            f"Object of type {type(value).__name__} is not JSON serializable, at "
            f"{self._place(path)}: {instead}"
        )

    def _count(self, items: int, path: Path) -> None:
        self._items += items
        if self._items > MAX_ITEMS or len(path) >= MAX_NESTING:
            raise ValueError(TOO_MANY_ITEMS if self._items > MAX_ITEMS else TOO_DEEP)

    def _array(self, value: Iterable[Any], path: Path) -> list[Json]:
        items = list(islice(value, MAX_ITEMS + 1))
        self._count(len(items), path)
        if isinstance(value, set | frozenset):
            try:
                items = sorted(items)
            except TypeError:  # then by their JSON, since the set's own order may not replay
                return sorted(self._array(items, path), key=encoding.to_json)
        return [self.plain(item, (*path, index)) for index, item in enumerate(items)]

    def _object(self, fields: Mapping[Any, Any], path: Path) -> Object:
        self._count(len(fields), path)
        made = {}
        for key, item in fields.items():
            name = self._key(key, path)
            if name in made:
                raise ValueError(f"two keys of {self._place(path)} would both be {name!r:.60}")
            made[name] = self.plain(item, (*path, name if isinstance(key, Enum) else key))
        return made

    def _key(self, key: object, path: Path) -> str:
        key = key.value if isinstance(key, Enum) else key
        if arrays.is_theirs(key):
            key = arrays.plain(key)
        if isinstance(key, str):
            return key
        if key is None or isinstance(key, int | float):
            return encoding.to_json(self.plain(key, path)).decode()
        if (text := _text(key)) is None:
            raise TypeError(
                f"a {type(key).__name__} cannot be a key in JSON, at {self._place(path)}: "
                "make text of the keys, or a list of the items"
            )
        return text


def _text(value: object) -> str | None:
    """The text from which the same value can be made again, if there is one."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(msgspec.to_builtins(timedelta() + value))  # ISO 8601
    return str(value) if isinstance(value, _AS_TEXT) else None


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, sqlite3.Row) and len(set(value.keys())) == len(value):
        return dict(value)
    return vars(value) if isinstance(value, SimpleNamespace) else None


@cache
def _store_url() -> str | None:
    with suppress(ipc.EffectError):
        return f"{ipc.effect('runtime.get', {'key': 'any.base_url'})['value']}/"
    return None


def _plain_call(call: tuple[str, Object]) -> Json:
    name, payload = call

    def is_for_store(path: Path) -> bool:
        match path:
            case ("json", *_) if name.startswith("http."):
                url = payload.get("url")
            case ("payloads", int(index), "json", *_) if name == "batch":
                url = payload["payloads"][index].get("url")
            case _:
                return False
        store = _store_url()
        return store is not None and str(url).startswith(store)

    return call if legacy.active else (name, _Conversion("payload", is_for_store).plain(payload))


def _plain_result(value: object) -> Json:
    return value if legacy.active else _Conversion("result", lambda _: False).plain(value)


result_to_json = encoding.encoder(encoding.reference, convert=_plain_result)


def install() -> None:
    ipc.call_to_json = encoding.encoder(encoding.reference, encoding.check_call, _plain_call)
