"""How a value leaves a program: by `json.dumps`'s rules, within the limits on size and shape."""

import re
from collections.abc import Callable
from json.encoder import c_make_encoder, encode_basestring  # type: ignore[attr-defined]

from anyrt.protocol.frames import MAX_BODY_BYTES, check_shape, may_be_misshapen
from anyrt.protocol.values import Json, Object

_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=[>,;])")


class Referent:
    """Something that crosses to the host as a reference to it."""

    def ref(self) -> Object:
        raise NotImplementedError


def _reference(value: object) -> Object:
    if isinstance(value, Referent):
        return value.ref()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def encoder(default: Callable[[object], Json]) -> Callable[[Json], bytes]:
    """Compact `json.dumps` to UTF-8 that refuses NaN, with the C encoder set up only once."""
    chunks = c_make_encoder(None, default, encode_basestring, None, ":", ",", False, False, False)
    return lambda value: utf8("".join(chunks(value, 0)))


_dumps = encoder(_reference)


def utf8(text: str) -> bytes:
    """Encode, with U+FFFD for each lone surrogate."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def to_json(value: Json) -> bytes:
    """Raises TypeError for what JSON cannot hold, and ValueError for NaN or too much."""
    try:
        text = _dumps(value)
    except RecursionError:
        text = None
    if text is None or may_be_misshapen(text):
        check_shape(value)
    if text is None:
        raise RecursionError("maximum recursion depth exceeded while encoding a value")
    if len(text) > MAX_BODY_BYTES:
        raise ValueError(
            f"the value takes {len(text):,} bytes as JSON and the limit is "
            f"{MAX_BODY_BYTES >> 20} MiB; keep large data in a Blob"
        )
    return text


def stable_repr(value: object) -> str:
    """`repr` without memory addresses, which would differ in a replay."""
    text = repr(value)
    return text if isinstance(value, str) else _ADDRESS.sub("", text)
