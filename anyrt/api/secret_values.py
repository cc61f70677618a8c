"""Keeps the values of `agent_secrets` from browsers and from the control port. No I/O.

Such a caller may list the rows and store a value. It may not read one, test one with a filter, or
keep one while changing the hosts that it is sent to, or its place in a request.
"""

import re

import msgspec

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.protocol.wire import WireError

SECRETS = "agent_secrets"

_MAY_NAME_SECRETS = re.compile(rb"secrets|\\u", re.IGNORECASE)
_BINDING = ("hosts", "meta")
_READS = ("/query", "/query/subscribe")
_WRITES = ("/modify", "/upsert", "/delete-records")


def screen(path: str, body: bytes) -> tuple[bytes, bool]:
    """The body to pass on, and whether its reply must go through `withhold`. Raises `WireError`."""
    if path.rstrip("/").endswith("/search"):
        return body, True  # an `any` server can be told to index any field
    if not _MAY_NAME_SECRETS.search(body):
        return body, False
    try:
        request = decode(body)
        # Encoded again, so that a server cannot read a repeated key another way.
        if not _names_secrets(request):
            return encode(request), False
        _check(path, request)
        return encode(request), True
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WireError(400, "request.bad_json", str(error)) from None


def withhold(reply: bytes) -> bytes:
    """A reply or a stream's frame, without secrets' values and search hits."""
    if b'"value"' not in reply and SECRETS.encode() not in reply:
        return reply
    return encode(_without_values(decode(reply)))


def _check(path: str, request: Object) -> None:
    if path.endswith(_READS):
        tests = [part for key, part in request.items() if key.casefold() in ("filter", "sort")]
        if _mentions(tests, "value"):
            raise _forbidden("filter or sort on a secret's value")
    elif not path.endswith(_WRITES):
        raise _forbidden("read secrets by this route")
    else:
        for records in (part for key, part in request.items() if key.casefold() == "records"):
            for record in records if isinstance(records, list) else ():
                if any(_mentions(record, each) for each in _BINDING) and not _sets_value(record):
                    raise _forbidden("change a secret's hosts or place without its value")


def _forbidden(what: str) -> WireError:
    return WireError(403, "request.forbidden", f"a browser or the control port may not {what}")


def _names_secrets(holder: Json) -> bool:
    """An `any` server matches a request's keys in any letter case."""
    return isinstance(holder, dict) and any(
        key.casefold() == "dataset" and str(name).strip().casefold().endswith(SECRETS)
        for key, name in holder.items()
    )


def _mentions(part: Json, field: str) -> bool:
    """Whether any key or text in `part` is a path that starts at the field."""
    if isinstance(part, dict):
        return _mentions([*part, *part.values()], field)
    if isinstance(part, list):
        return any(_mentions(item, field) for item in part)
    return isinstance(part, str) and part.strip(" +-$").partition(".")[0] == field


def _sets_value(record: Json) -> bool:
    match record:
        case {"fields": {"value": str()}} if "ops" not in record:
            return True
        case {"ops": list(ops)} if "fields" not in record:
            return any(map(_op_sets_value, ops))
    return False


def _op_sets_value(op: Json) -> bool:
    match op:
        case {"type": "$set", "path": "value", "value": str()}:
            return True
        case {"type": "$set", "path": "", "value": {"value": str()}}:
            return True
    return False


def _without_values(part: Json) -> Json:
    if isinstance(part, dict):
        return {key: _without_values(item) for key, item in part.items() if key != "value"}
    if isinstance(part, list):
        return [_without_values(item) for item in part if not _shows_value(item)]
    return part


def _shows_value(item: Json) -> bool:
    """A stream's op on the field, or a search hit in the dataset."""
    match item:
        case {"path": ["value", *_]}:
            return True
    return _names_secrets(item)
