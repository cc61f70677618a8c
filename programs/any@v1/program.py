"""Read and write the user's spaces: objects, records, types, chat and search.

`sc` is a space: its name, its id, or a mapping with `spaceId`, such as `baoSpaceConfig`.
Types and properties go by xKey, datasets by key. An object has one type; a `page` has a
markdown body. Filters are Mongo-like and type-strict: compare times with `instant(...)`.
A refusal raises AnyError (`status`, `code`, `message`); an unknown name raises ValueError.
`help(c.<function>)` gives the shapes. Not available: aggregate, files, links, collections, trash.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .client import AnyError as AnyError
from .client import Record, agent_space, collection_of, request, space_id, unsupported, without_none

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, span

__any_tool__ = True

_QUERY_OPTIONS = ("filter", "sort", "limit", "offset", "projection", "includeDeleted")
_UNSUPPORTED = (
    "aggregate links backlinks backlinks_everywhere resolve_loser trash restore set_type"
    " list_collections create_collection add_to_collection remove_from_collection move_object"
    " list_children patch_property reorder_property delete_property set_option remove_option"
    " list_apps list_available_apps setup_app list_files file_content attach_file"
)

# The other shipped programs call these, and `_query`. A user may have edited one of them, or this
# one, and an upgrade leaves such a program as it is, so the names must not change.
_call, _space_id = request, space_id

_functions: dict[str, Any] = {}


@span(kind="getter")
def query(sc: Any, object_id: str, dataset: str, **opts: Any) -> list[Record]:
    """Records of one dataset of an object. opts: filter, sort (["-field"]), limit, offset.

    Also `projection` ({field: 1} keeps, -1 drops) and `includeDeleted`. No limit means all.
    A chat's messages are its dataset "chat_messages"; sort by "-_ver.id" for newest first.
    """
    return _query(sc, object_id, dataset, **opts)


def _query(sc: Any, object_id: str, dataset: str, **opts: Any) -> list[Record]:
    """`query` with no span, which would copy the records into the trace a second time."""
    check_keys(opts, _QUERY_OPTIONS, "a query's options")
    space = space_id(sc)
    collection = collection_of(space, object_id, dataset)
    body = {**without_none(opts), "objectId": object_id, "dataset": collection}
    found: list[Record] = request("post", "spaces", space, "query", body=body).get("records") or []
    # The store takes a misspelt dataset, or a time compared with a number, without complaint.
    # Either leaves the answer empty, unless under $or or a negation: only then pay for a check.
    operators = repr(body.get("filter"))
    if not found or "$or" in operators or "$n" in operators:
        from .types import check_query

        check_query(space, object_id, collection, body.get("filter"))
    return found


@span(kind="getter")
def bao_space() -> str:
    """The id of the agent's own space."""
    return agent_space()


def _modules() -> Iterator[Any]:
    """Import the modules one at a time, most used first. Loading them all slows a run by 30%."""
    from . import records

    yield records
    from . import objects, types

    yield from (objects, types)
    from . import agent

    yield agent
    from . import lookup

    yield lookup
    from . import spaces

    yield spaces


def _listed() -> list[str]:
    """The functions that `help` shows, in its order."""
    from . import agent, lookup, objects, records, spaces, types

    exports = [module.EXPORTS for module in (records, objects, types, lookup, spaces, agent)]
    listed = [each for kinds in exports for each in (*kinds["getter"], *kinds["mutator"])]
    return ["query", "bao_space", *(function.__name__ for function in listed)]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return _listed()
    if name.startswith("_"):
        raise AttributeError(f"any@v1 has no {name!r}")
    if name not in _functions:
        _functions[name] = _find(name)
    return _functions[name]


def _find(name: str) -> Any:
    """A function from a module's EXPORTS. It gets its span here, so calls among them have none."""
    for module in _modules():
        found: Any = getattr(module, name, None)
        for kind, functions in module.EXPORTS.items():
            if found in functions:
                return found if kind == "unlisted" else span(f"any.{name}", kind=kind)(found)
    if name in _UNSUPPORTED.split():
        return lambda *args, **options: unsupported(name)
    raise AttributeError(f"any@v1 has no {name!r}; it has {', '.join(_listed())}")


def __dir__() -> list[str]:
    return ["AnyError", *_listed()]
