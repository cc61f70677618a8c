"""Requests to the store, its errors, and the ids that its routes take.

Every run that uses any@v1 loads this module, so it holds only what the others all need.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect

Record = dict[str, Any]

MODULE_DATASETS = ("chat_messages", "editor_blocks")  # their names have no type id in front
_BUNDLE_TRIES = 5

object_types: dict[tuple[str, str], str] = {}  # by space and object, as far as this run knows
_space_ids: dict[str, str] = {}


class AnyError(Exception):
    """The store refused a request. Branch on `code`."""

    def __init__(self, status: int, code: str, message: str, details: Any = None) -> None:
        super().__init__(f"{status} {code}: {message}")
        self.status, self.code, self.message, self.details = status, code, message, details


def unsupported(feature: str) -> NoReturn:
    raise AnyError(501, "not_supported", f"{feature} is not supported by anyrt")


def without_none(fields: Record) -> Record:
    return {key: value for key, value in fields.items() if value is not None}


def request(verb: str, *segments: str, body: Any = None, query: str = "") -> Record:
    """Send one request to the store's `/v1/<segments>`; return its JSON, or raise AnyError."""
    text = exchange(verb, segments, {} if body is None else {"json": body}, query)
    return json.loads(text) if text else {}


def exchange(verb: str, segments: tuple[str, ...], options: Record, query: str = "") -> Any:
    """Like `request`, with any options of an HTTP effect. Gives the reply's body as it is."""
    path = "/".join(map(_segment, segments))
    payload = {"url": f"{_setting('any.base_url')}/v1/{path}{query}", **options}
    tries = 1
    while True:
        reply = effect(f"http.{verb}", payload)
        if reply["status"] < 300:
            return reply["body"]
        error = _refusal(reply["status"], reply["body"])
        if error.code != "bundle.not_ready" or tries == _BUNDLE_TRIES:
            raise error
        tries += 1
        effect("sleep", {"seconds": 2})


@cache
def _setting(key: str) -> Any:
    return effect("runtime.get", {"key": key})["value"]


def _segment(text: str) -> str:
    if not (isinstance(text, str) and text):
        raise TypeError(f"an id is non-empty text, not {text!r}")
    # Most need no quoting, and the first call of `quote` is slow in a fresh worker.
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _refusal(status: int, body: Any) -> AnyError:
    try:
        error = json.loads(body)["error"]
        return AnyError(status, error["code"], error.get("message", ""), error.get("details"))
    except (ValueError, TypeError, KeyError):
        return AnyError(status, "bad_reply", str(body)[:200])


def space_id(sc: Any) -> str:
    """The id of a space that is given by name, by id or as a mapping with `spaceId`."""
    if isinstance(sc, str) and sc:
        if sc not in _space_ids:
            _space_ids[sc] = sc if _is_id(sc) else _find_space(sc)
        return _space_ids[sc]
    given = (sc.get("spaceId") or sc.get("id")) if isinstance(sc, Mapping) else None
    if not isinstance(given, str):
        raise TypeError(f"a space is a name, an id or a mapping with spaceId, not {sc!r}")
    _space_ids[given] = given
    return given


def _is_id(text: str) -> bool:
    """Whether `text` is a generated id and no name: long, lower-case and in one piece."""
    plain = text.replace(".", "")
    return len(plain) >= 24 and plain.isascii() and plain.isalnum() and plain.islower()


def _find_space(name: str) -> str:
    """The id of the one active space with this id or name; letter case only breaks a tie."""
    spaces = {
        row["id"]: row.get("name", "") for row in request("get", "spaces").get("spaces") or []
    }
    if name in spaces:
        return name
    exact = [space for space, its in spaces.items() if its == name]
    found = exact or [space for space, its in spaces.items() if its.casefold() == name.casefold()]
    if len(found) > 1:
        raise ValueError(f"{len(found)} spaces are named {name!r}; use an id: {found}")
    if not found:
        raise ValueError(f"no space is named {name!r}; there are {sorted(spaces.values())}")
    return str(found[0])


def agent_space() -> str:
    try:
        return space_id({"spaceId": _setting("bao.space")})
    except (EffectError, TypeError):
        raise ValueError("this run has no agent space") from None


def type_of(space: str, object_id: str) -> str:
    """The id of the type that declares an object's datasets."""
    if (space, object_id) not in object_types:
        type_id = request("get", "spaces", space, "objects", object_id)["record"]["any"]["type"]
        object_types[space, object_id] = object_id if type_id == "__type__" else type_id
    return object_types[space, object_id]


def send(sc: Any, route: str, body: Record) -> Record:
    """Post to a route that takes {objectId, dataset}. The dataset is a key or a collection."""
    space, collection = space_id(sc), body["dataset"]
    if collection not in MODULE_DATASETS:
        prefix = type_of(space, body["objectId"]) + "_"
        collection = prefix + collection.removeprefix(prefix)
    try:
        return request("post", "spaces", space, route, body={**body, "dataset": collection})
    except AnyError as error:
        if error.code == "dataset.unknown":  # say which keys there are
            from .types import check_query

            check_query(space, body)
        raise


def accepted(result: Record) -> Record:
    """Turn the refusals that a 200 can carry into an error; its details are the whole result."""
    if rejections := result.get("rejections"):
        reasons = [f"{each.get('recordId')}: {each.get('reason')}" for each in rejections[:5]]
        message = f"{len(rejections)} rejected, any others written; {'; '.join(reasons)}"
        raise AnyError(200, "record.rejected", message, result)
    return result
