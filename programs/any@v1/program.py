"""Read and write the user's spaces: objects, records, files, chat and search.

`sc` is a space: its name, its id, or a mapping with `spaceId`, such as `baoSpaceConfig`.
Types and properties go by xKey, datasets by key. An object has one type; a `page` has a
markdown body. Filters are Mongo-like and type-strict: compare times with `instant(...)`.
A refusal raises AnyError (`status`, `code`, `message`); an unknown name raises ValueError.
`help(c.<function>)` gives the shapes. Not available: links, collections, trash.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

from .client import AnyError as AnyError
from .client import Record, agent_space, request, send, space_id, unsupported, without_none

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, span

__any_tool__ = True

_QUERY_OPTIONS = ("filter", "sort", "limit", "offset", "projection", "includeDeleted")

# A run imports only the module that has the function it calls: all of them would slow it by 30%.
_RECORDS = "upsert_record upsert_records modify delete_records"
_OBJECTS = (
    "query_objects get_object get_markdown create_object update_object delete_object put_markdown"
    " append_markdown edit_markdown"
)
_TYPES = "list_types list_properties list_datasets collection"
_DECLARATIONS = "create_type add_property create_dataset"
_LOOKUP = (
    "search list_search_scopes list_programs list_skills get_skill get_ui_context create_skill"
)
_FILES = "attach_file list_files get_file file_content delete_file"
_SPACES = "list_spaces get_space list_devices list_processes create_space open_in_ui cancel_process"
_AGENT = (
    "general_chat chat_log get_brain list_bundles get_bundle chat_send append_turn create_chunk"
    " create_memory evolve_memory delete_memory ensure_bundle bundle_child"
)
_GETTER_PREFIXES = (
    "get_", "list_", "query", "aggregate", "search", "collection", "general_chat", "chat_log",
    "file_",
)  # fmt: skip
_INTERNAL = (  # for the shipped programs; `help` leaves them out
    "append_turn bundle_child chat_log collection create_chunk create_memory delete_memory"
    " ensure_bundle evolve_memory get_brain get_bundle get_ui_context list_bundles"
)
_UNSUPPORTED = (
    "links backlinks backlinks_everywhere resolve_loser trash restore set_type"
    " list_collections create_collection add_to_collection remove_from_collection move_object"
    " list_children patch_property reorder_property delete_property set_option remove_option"
    " list_apps list_available_apps setup_app"
)

_DOING = {"get": "reading", "put": "writing", "set": "setting", "upsert": "saving"}
_LABELS = {
    "search": "Searching for “{query}”",
    "create_object": "Creating {body.name|body.type}",
    "upsert_record": "Saving a record in {dataset}",
    "upsert_records": "Saving records in {dataset}",
    "delete_records": "Deleting records of {dataset}",
    "modify": "Changing {body.dataset}",
    "aggregate": "Adding up records",
    "collection": "Finding {dataset}",
    "chat_send": "Posting a message",
    "attach_file": "Attaching {name}",
    "file_content": "Reading a file",
    "general_chat": "Finding the chat",
}

__all__ = (
    f"query aggregate bao_space {_RECORDS} {_OBJECTS} {_TYPES} {_DECLARATIONS} {_LOOKUP} {_SPACES}"
    f" {_AGENT} {_FILES}"
).split()


@span(kind="getter", label="Reading {dataset}")
def query(sc: Any, object_id: str, dataset: str, **opts: Any) -> list[Record]:
    """Records of one dataset of an object. opts: filter, sort (["-field"]), limit, offset.

    Also `projection` ({field: 1} keeps, -1 drops) and `includeDeleted`. No limit means all.
    A chat's messages are its dataset "chat_messages"; sort by "-_ver.id" for newest first.
    """
    check_keys(opts, _QUERY_OPTIONS, "a query's options")
    body = {**without_none(opts), "objectId": object_id, "dataset": dataset}
    if isinstance(body.get("sort"), str):
        body["sort"] = [body["sort"]]
    found: list[Record] = send(sc, "query", body).get("records") or []
    # The store takes a misspelt dataset, or a time compared with a number, without complaint.
    # Either leaves the answer empty, unless under $or or a negation: only then pay for a check.
    operators = repr(body.get("filter"))
    if not found or "$or" in operators or "$n" in operators:
        from .types import check_query

        check_query(space_id(sc), body)
    return found


@span(kind="getter")
def bao_space() -> str:
    """The id of the agent's own space."""
    return agent_space()


# The other shipped programs call these. A user may have edited one of them, or this one, and an
# upgrade leaves such a program as it is, so the names must not change.
_call, _space_id, _query = request, space_id, query.__wrapped__  # type: ignore[attr-defined]


@cache
def __getattr__(name: str) -> Any:
    """Import a function. It gets its span here, so that calls among the modules record none."""
    module: Any
    if name in _RECORDS.split():
        from . import records as module
    elif name in _OBJECTS.split() or name == "apply_edits":
        from . import objects as module
    elif name == "aggregate":
        from . import totals as module
    elif name in _TYPES.split():
        from . import types as module
    elif name in _DECLARATIONS.split():
        from . import declarations as module
    elif name in _LOOKUP.split():
        from . import lookup as module
    elif name in _FILES.split():
        from . import files as module
    elif name in _SPACES.split():
        from . import spaces as module
    elif name in _AGENT.split() or name == "check_memory":
        from . import agent as module
    elif name in _UNSUPPORTED.split():
        return lambda *args, **options: unsupported(name)
    else:
        listed = ", ".join(each for each in __all__ if each not in _INTERNAL.split())
        raise AttributeError(f"any@v1 has no {name!r}; it has {listed}")
    function = getattr(module, name)
    function.__any_listed__ = name not in _INTERNAL.split()
    kind = "getter" if name.startswith(_GETTER_PREFIXES) else "mutator"
    return span(f"any.{name}", kind, _label(name))(function) if name in __all__ else function


def _label(name: str) -> str | None:
    """Such as "Creating object" for `create_object`."""
    if name in _INTERNAL.split():
        return None
    verb, _, rest = name.replace("_", " ").partition(" ")
    return _LABELS.get(name) or f"{_DOING.get(verb, verb.removesuffix('e') + 'ing').title()} {rest}"


def __dir__() -> list[str]:
    return ["AnyError", *__all__]
