"""Read and write the user's spaces: objects, records, types, chat and search.

`sc` is a space: its name, its id, or a mapping with `spaceId`, such as `baoSpaceConfig`.
Types and properties go by xKey, datasets by key. An object has one type; a `page` has a
markdown body. Filters are Mongo-like and type-strict: compare times with `instant(...)`.
A refusal raises AnyError (`status`, `code`, `message`); an unknown name raises ValueError.
`help(c.<function>)` gives the shapes. Not available: aggregate, files, links, collections, trash.
"""

# Most runs load this program and use little of it, so it holds only the wire and `query`.
# The rest lives in the programs of _PARTS, each loaded when one of its names is first read.

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect, span, use

__any_tool__ = True

Record = dict[str, Any]

_PARTS = {  # program: (getters, mutators)
    "any_records": ("", "upsert_record upsert_records modify delete_records"),
    "any_objects": (
        "query_objects get_object get_markdown",
        "create_object update_object delete_object put_markdown append_markdown edit_markdown",
    ),
    "any_types": (
        "list_types list_properties list_datasets collection",
        "create_type add_property create_dataset",
    ),
    "any_finder": (
        "search list_search_scopes list_programs list_skills get_skill get_ui_context",
        "create_skill",
    ),
    "any_spaces": (
        "list_spaces get_space list_devices list_processes",
        "create_space open_in_ui cancel_process",
    ),
    "any_agent": (
        "general_chat chat_log get_brain list_bundles get_bundle",
        "chat_send append_turn create_chunk create_memory evolve_memory delete_memory"
        " ensure_bundle bundle_child",
    ),
}
_HOMES = {
    name: (part, kind)
    for part, groups in _PARTS.items()
    for kind, names in zip(("getter", "mutator"), groups, strict=True)
    for name in names.split()
}
_UNSUPPORTED = (
    "aggregate links backlinks backlinks_everywhere resolve_loser trash restore set_type"
    " list_collections create_collection add_to_collection remove_from_collection move_object"
    " list_children patch_property reorder_property delete_property set_option remove_option"
    " list_apps list_available_apps setup_app list_files file_content attach_file"
)
_MODULE_DATASETS = ("chat_messages", "editor_blocks")
_QUERY_OPTIONS = {"filter", "sort", "limit", "offset", "projection", "includeDeleted"}
_BUNDLE_TRIES = 5

__all__ = ["query", "bao_space", *_HOMES]

_parts: dict[str, Any] = {}
_functions: dict[str, Any] = {}
_settings: dict[str, Any] = {}
_space_ids: dict[str, str] = {}
_object_types: dict[tuple[str, str], str] = {}


class AnyError(Exception):
    """The store refused a request. Branch on `code`."""

    def __init__(self, status: int, code: str, message: str, details: Any = None) -> None:
        super().__init__(f"{status} {code}: {message}")
        self.status, self.code, self.message, self.details = status, code, message, details


def __getattr__(name: str) -> Any:
    if name in _functions:
        return _functions[name]
    if name in _HOMES:
        part, kind = _HOMES[name]
        _functions[name] = span(f"any.{name}", kind=kind)(getattr(_part(part), name))
        return _functions[name]
    if name in _UNSUPPORTED.split():
        return lambda *args, **options: _unsupported(name)
    raise AttributeError(f"any@v1 has no {name!r}; it has {', '.join(__all__)}")


def __dir__() -> list[str]:
    return ["AnyError", *__all__]


def _unsupported(feature: str) -> NoReturn:
    raise AnyError(501, "not_supported", f"{feature} is not supported by anyrt")


def _part(name: str) -> Any:
    if name not in _parts:
        _parts[name] = use(f"{name}@v1")
    return _parts[name]


def _setting(key: str) -> Any:
    if key not in _settings:
        _settings[key] = effect("runtime.get", {"key": key})["value"]
    return _settings[key]


def _segment(text: str) -> str:
    if not (isinstance(text, str) and text):
        raise TypeError(f"an id is non-empty text, not {text!r}")
    # Most need no quoting, and a fresh worker pays dearly for its first call of `quote`.
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _call(verb: str, *segments: str, body: Any = None, query: str = "") -> Record:
    """Send one request to `/v1/<segments>`; return its JSON, or raise AnyError."""
    path = "/".join(map(_segment, segments))
    request = {"url": f"{_setting('any.base_url')}/v1/{path}{query}"}
    if body is not None:
        request["json"] = body
    tries = 1
    while True:
        reply = effect(f"http.{verb}", request)
        if reply["status"] < 300:
            return json.loads(reply["body"]) if reply["body"] else {}
        error = _refusal(reply["status"], reply["body"])
        if error.code != "bundle.not_ready" or tries == _BUNDLE_TRIES:
            raise error
        tries += 1
        effect("sleep", {"seconds": 2})


def _refusal(status: int, body: Any) -> AnyError:
    try:
        error = json.loads(body)["error"]
        return AnyError(status, error["code"], error.get("message", ""), error.get("details"))
    except (ValueError, TypeError, KeyError):
        return AnyError(status, "bad_reply", str(body)[:200])


def _is_id(text: str) -> bool:
    """Whether `text` is a generated id and no name: long, lower-case and in one piece."""
    plain = text.replace(".", "")
    return len(plain) >= 24 and plain.isascii() and plain.isalnum() and plain.islower()


def _space_id(sc: Any) -> str:
    if isinstance(sc, str) and sc:
        if sc not in _space_ids:
            _space_ids[sc] = sc if _is_id(sc) else _part("any_spaces").find_space(sc)
        return _space_ids[sc]
    given = (sc.get("spaceId") or sc.get("id")) if isinstance(sc, Mapping) else None
    if not isinstance(given, str):
        raise TypeError(f"a space is a name, an id or a mapping with spaceId, not {sc!r}")
    _space_ids[given] = given
    return given


def _agent_space() -> str:
    try:
        return _space_id({"spaceId": _setting("bao.space")})
    except (EffectError, TypeError):
        raise ValueError("this run has no agent space") from None


def _type_of(space: str, object_id: str) -> str:
    """The id of the type that declares an object's datasets."""
    if (space, object_id) not in _object_types:
        type_id = _call("get", "spaces", space, "objects", object_id)["record"]["any"]["type"]
        _object_types[space, object_id] = object_id if type_id == "__type__" else type_id
    return _object_types[space, object_id]


def _collection(space: str, object_id: str, dataset: str) -> str:
    """The storage collection that `dataset`, a key or a collection, means on an object."""
    if dataset in _MODULE_DATASETS:
        return dataset
    prefix = _type_of(space, object_id) + "_"
    return prefix + dataset.removeprefix(prefix)


@span(kind="getter")
def query(sc: Any, object_id: str, dataset: str, **opts: Any) -> list[Record]:
    """Records of one dataset of an object. opts: filter, sort (["-field"]), limit, offset.

    Also `projection` ({field: 1} keeps, -1 drops) and `includeDeleted`. No limit means all.
    A chat's messages are its dataset "chat_messages"; sort by "-_ver.id" for newest first.
    """
    return _query(sc, object_id, dataset, **opts)


def _query(sc: Any, object_id: str, dataset: str, **opts: Any) -> list[Record]:
    """`query` with no span, which would copy the records into the trace a second time."""
    if unknown := opts.keys() - _QUERY_OPTIONS:
        raise ValueError(f"unknown option {min(unknown)!r}; use {sorted(_QUERY_OPTIONS)}")
    space = _space_id(sc)
    collection = _collection(space, object_id, dataset)
    body = {key: value for key, value in opts.items() if value is not None}
    body.update(objectId=object_id, dataset=collection)
    records: list[Record] = _call("post", "spaces", space, "query", body=body).get("records") or []
    # The store takes a misspelt dataset, or a time compared with a number, without complaint.
    # Either leaves the answer empty, unless under $or or a negation: only then pay for a check.
    wording = repr(body.get("filter"))
    if not records or "$or" in wording or "$n" in wording:
        _part("any_types").check_query(space, object_id, collection, body.get("filter"))
    return records


@span(kind="getter")
def bao_space() -> str:
    """The id of the agent's own space."""
    return _agent_space()
