"""How a value leaves a program: by `json.dumps`'s rules, within the limits on size and shape."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from json.encoder import c_make_encoder, encode_basestring  # type: ignore[attr-defined]

from anyrt.protocol.frames import MAX_BODY_BYTES, check_shape
from anyrt.protocol.values import Json, Object

# A quoted string is the program's data, and is matched only to be kept.
_ADDRESS = re.compile(
    r"""((?<!\w)b?'(?:[^'\\]|\\.)*+'|(?<!\w)b?"(?:[^"\\]|\\.)*+")| at 0x[0-9a-f]+(?=[>,;])"""
)
_PLAIN = frozenset({str, int, float, bool, type(None)})
_FEW = 100


class HasRef(ABC):
    """A value, such as a Blob, that is sent to the host as a reference."""

    @abstractmethod
    def ref(self) -> Object: ...


def reference(value: object) -> Object:
    if isinstance(value, HasRef):
        return value.ref()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def utf8(text: str) -> bytes:
    """Encode, with U+FFFD for each lone surrogate."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def encoder(
    default: Callable[[object], Json],
    check: Callable[[Json], None] = check_shape,
    convert: Callable[[Json], Json] = lambda value: value,
) -> Callable[[Json], bytes]:
    """A compact `json.dumps` to UTF-8. It raises ValueError for NaN, and for too much.

    A value that JSON cannot hold is tried once more, as `convert` returns it.
    """
    # The C encoder that `json.dumps` makes on each call. Through `JSONEncoder` an effect would take
    # two more frames, and a recorded run that recursed until it failed would not replay.
    chunks = c_make_encoder(None, default, encode_basestring, None, ":", ",", False, False, False)

    def dumps(value: Json) -> bytes:
        check(value)  # first, because a few shared lists can make endless JSON
        try:
            parts = chunks(value, 0)
        except (TypeError, ValueError):
            parts = None
        text = utf8("".join(parts or chunks(convert(value), 0)))
        if len(text) > MAX_BODY_BYTES:
            raise ValueError(
                f"the value takes {len(text):,} bytes as JSON and the limit is "
                f"{MAX_BODY_BYTES >> 20} MiB; keep large data in a Blob"
            )
        return text

    return dumps


def check_call(call: tuple[str, Object]) -> None:
    """Most payloads are a few plain values, which is quick to see."""
    payload = call[1]
    if len(payload) > _FEW or not _PLAIN.issuperset(map(type, payload.values())):
        check_shape(call)


to_json = encoder(reference)


def stable_repr(value: object) -> str:
    """`repr` without memory addresses, which would differ in a replay."""
    text = repr(value)
    return _ADDRESS.sub(r"\1", text) if " at 0x" in text else text
