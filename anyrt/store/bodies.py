"""Request bodies, parsed once into structs, and the refusals that routes share."""

import codecs
import re
from contextlib import suppress
from functools import cache
from typing import TypeVar, get_args

import msgspec

from anyrt.protocol.values import Json, Object, decode
from anyrt.protocol.wire import WireError
from anyrt.query.values import instant

MAX_DEPTH = 200


class Body(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """As on an `any` server, a field that is absent or null has its zero value."""


B = TypeVar("B", bound=Body)


def refusal(code: str, message: str, details: Object | None = None) -> WireError:
    return WireError(400, code, message, details)


def invalid(message: str) -> WireError:
    return refusal("request.invalid_field", message)


def not_supported(feature: str) -> WireError:
    message = f"not_supported: the embedded store has no {feature}; an `any` server does"
    return WireError(501, "sdk.not_implemented", message)


def require(**fields: object) -> None:
    for name, value in fields.items():
        if not value:
            raise refusal("request.missing_field", f"{name} is required")


def check_match(name: str, text: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(text):
        raise invalid(f"{name} must match {pattern.pattern}")


def check_size(name: str, text: str, most: int, code: str = "request.invalid_field") -> None:
    if (size := len(text.encode())) > most:
        details = {"max_bytes": most, "got_bytes": size}
        raise refusal(code, f"{name} is {size} bytes; the most is {most}", details)


def parse(body: bytes, shape: type[B], *, closed: bool = True, bad_date: str | None = None) -> B:
    """Read a body. With `bad_date`, instants get their stored form or that error code.

    A shape that forbids unknown fields itself is decoded in one step: a fifth off a bulk upsert.
    """
    body = body.removeprefix(codecs.BOM_UTF8).strip() or b"{}"
    if _too_deep(body):
        raise refusal("request.bad_json", f"the body nests deeper than {MAX_DEPTH} levels")
    needs_cleaning = _needs_cleaning(body)
    if shape.__struct_config__.forbid_unknown_fields and not needs_cleaning:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # the long way says what is wrong
            return msgspec.json.decode(body, type=shape)
    try:
        value = decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise refusal("request.bad_json", f"the body is not JSON: {error}") from None
    if type(value) is not dict:
        raise refusal("request.bad_json", "the body must be a JSON object")
    if needs_cleaning:
        _clean(value, bad_date)
    return convert(value, shape, stray="request.unknown_field" if closed else None)


def convert(
    value: Json, shape: type[B], code: str = "request.bad_json", *, stray: str | None = None
) -> B:
    """Refuses a value of the wrong type with `code`, and an unknown key with `stray`, if given."""
    try:
        return msgspec.convert(_without_nulls(value, shape, stray), shape)
    except msgspec.ValidationError as error:
        raise refusal(code, str(error)) from None


def _without_nulls(value: Json, shape: type[Body], stray: str | None) -> Json:
    """Leave out the null fields of a body, and of the bodies within it. Users' values stay."""
    if type(value) is list:
        return [_without_nulls(item, shape, stray) for item in value]
    if type(value) is not dict:
        return value
    fields = _fields(shape)
    if stray and not fields.keys() >= value.keys():
        unknown = sorted(value.keys() - fields.keys())
        message = f"unknown field {unknown[0][:80]!r}; there are {', '.join(fields)}"
        raise refusal(stray, message, {"fields": unknown, "accepted": list(fields)})
    return {
        key: _without_nulls(item, inner, stray) if (inner := fields.get(key)) else item
        for key, item in value.items()
        if item is not None
    }


@cache
def _fields(shape: type[Body]) -> dict[str, type[Body] | None]:
    """By the wire's name of each field: the shape of the bodies that it holds, if any."""
    return {
        field.encode_name: next(filter(_is_body, get_args(field.type)), None)
        for field in msgspec.structs.fields(shape)
    }


def _is_body(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Body)


def given(body: Body) -> Object:
    """The fields that differ from their defaults, under their wire names."""
    fields: Object = msgspec.to_builtins(body)
    return fields


# Walking a large body in Python costs more than storing it, so these two look at its bytes.
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DIGITS = bytes(48 if 48 <= byte <= 57 else 46 if byte == 46 else 32 for byte in range(256))


def _too_deep(body: bytes) -> bool:
    if len(body) <= MAX_DEPTH:
        return False
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        outer = brackets.replace(b"[]", b"")
        if len(outer) == len(brackets):
            return len(outer) > MAX_DEPTH  # what is left is unbalanced
        brackets = outer
    return bool(brackets)


def _needs_cleaning(body: bytes) -> bool:
    escapes = b"\\" in body and b"\\u00" in body
    return escapes or b"$date" in body or b" " + b"0" * 16 in body.translate(_DIGITS)


def _clean(value: Json, bad_date: str | None) -> None:
    kind = type(value)
    if kind is str:
        if "\0" in value:
            raise refusal("request.bad", "a string holds a NUL character")
    elif kind is int:
        if abs(value) > 2**53 and (value.bit_length() > 1023 or float(value) != value):
            message = "an integer beyond 2^53 cannot be held exactly; send it as a string"
            raise refusal("request.bad", message)
    elif kind is list:
        for item in value:
            _clean(item, bad_date)
    elif kind is dict:
        if bad_date and "$date" in value:
            if len(value) > 1:
                raise refusal(bad_date, "$date must be the only key of its object")
            try:
                value.update(instant(value["$date"]))
            except ValueError as error:
                raise refusal(bad_date, str(error)) from None
            return
        _clean("".join(value), bad_date)
        for item in value.values():
            _clean(item, bad_date)
