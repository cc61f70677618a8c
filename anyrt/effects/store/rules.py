"""What a program may ask of the store. No I/O.

The routes are an allow-list. A request is taken apart, judged, and put together again from the
parts that were judged, so the store cannot read it differently than these rules did.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote

from anyrt.agent_space.responder_record import is_responder
from anyrt.effects.base import EffectError
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import match_path

SECRETS = "agent_secrets"
HOST_ONLY = tuple(
    f"_agent_{name}" for name in ("runs", "cursors", "manifests", "versions", "deliveries")
)
# How the names of these collections end, in any space.
CONFIG, TRIGGERS, SOURCES = "agent_config", "agent_triggers", "program_source"
HOST_ATTACHMENTS = ("credential_request", "credential_set", "oauth_request", "question", "undo")
HOST_EVENTS = ("bao.", "anyrt.")
MAX_PATH_CHARS = 2048

# An id has nothing that a server or a proxy might decode again or take for a path.
ID = re.compile(r"(?!\.+\Z)[\w.:@=+~-]+", re.ASCII)
FREE_TEXT = re.compile(r"(?!.*(?:\A|/)\.+(?:/|\Z))[^%\\\x00-\x1f]+")


@dataclass(frozen=True, kw_only=True)
class Protected:
    """What belongs to the host, and is kept from programs."""

    agent_name: str
    space: str
    read_only_spaces: frozenset[str]
    secrets_object: str
    host_objects: frozenset[str]  # the chat, and the objects of the host's stores
    host_types: frozenset[str]
    config: tuple[str, str]  # object and collection
    triggers: tuple[str, str]
    standing: Callable[[], Collection[str]]  # the ids of the triggers that manifests declare


Ids = dict[str, str]
Rule = Callable[[Protected, Ids, Object], Object]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    noun: str  # the last word of its template, such as `objects` for `objects/:object`
    path: str  # in its one spelling
    ids: Ids
    reads: bool
    shows_spaces: bool  # its reply is a space or a list of them
    rule: Rule | None

    @property
    def attaches(self) -> bool:
        """Whether its body is a file."""
        return self.method == "POST" and self.noun == "files"


def check(protected: Protected, route: Route, body: Object | None) -> Object | None:
    """Return the body to send, or raise `forbidden` or `host_only`."""
    ids = route.ids
    if protected.secrets_object in ids.values():
        raise _no_secrets()
    if not route.reads and ids.get("space") in protected.read_only_spaces:
        raise forbidden("write to an overlay; it changes by `anyrt deploy`")
    return route.rule(protected, ids, body or {}) if route.rule else body


@lru_cache(maxsize=512)
def find_route(method: str, path: str) -> Route:
    """Raises `not_supported` or `forbidden` for what is not on the list."""
    segments = [unquote(segment) for segment in path[:MAX_PATH_CHARS].split("/")[1:]]
    if len(path) <= MAX_PATH_CHARS:
        asked = ["GET" if method == "HEAD" else method, *segments]
        for template, reads, rule in _ROUTES:
            ids = match_path(template, asked)
            if ids is not None and all(map(_is_plain, ids, ids.values())):
                spelled = "".join(f"/{quote(segment, safe='')}" for segment in segments)
                shows_spaces = segments[1] == "spaces" and (len(segments) <= 3 or "name" in ids)
                noun = next(word for word in reversed(template) if word[0] != ":")
                return Route(method, noun, spelled, ids, reads, shows_spaces, rule)
    if "subscribe" in segments:
        raise EffectError(
            "not_supported",
            "a program cannot subscribe, since its calls return once: query, "
            "or have an event trigger start it",
        )
    raise forbidden(f"use the store's route {method} {path[:200]}")


def _is_plain(name: str, segment: str) -> bool:
    return bool((FREE_TEXT if name in ("bundle", "emoji") else ID).fullmatch(segment))


def forbidden(what: str) -> EffectError:
    return EffectError("forbidden", f"a program may not {what}")


def _no_secrets() -> EffectError:
    return forbidden("read or write secrets; pass one as a request's `credential`")


def field_of(value: Json, name: str) -> Json:
    """`value[name]`, or None. An `any` server matches keys blind to case, so others are refused."""
    if not isinstance(value, dict):
        return None
    folded = name.casefold()
    for key in value:
        if key != name and key.casefold() == folded:
            raise forbidden(f"spell the key {name!r} as {key!r}")
    return value.get(name)


def text_of(value: Json, name: str) -> str:
    return _word(field_of(value, name))


def _word(value: Json) -> str:
    return value.strip() if isinstance(value, str) else ""


def items_of(value: Json, name: str) -> list[Json]:
    items = field_of(value, name)
    return items if isinstance(items, list) else []


def trigger_id_of(record_id: str) -> str:
    """A trigger that is added again under a deleted id has the record `:<n>:<id>`."""
    return re.sub(r"\A:\d+:", "", record_id)


def _trigger_ids(record_ids: list[Json]) -> set[str]:
    return {trigger_id_of(_word(each)) for each in record_ids}


def _read_records(protected: Protected, ids: Ids, body: Object) -> Object:
    # By name too: the store may hold another agent's secrets, in another space.
    dataset = text_of(body, "dataset").casefold()
    if dataset.endswith(SECRETS) or text_of(body, "objectId") == protected.secrets_object:
        raise _no_secrets()
    return body


def _write_records(protected: Protected, ids: Ids, body: Object) -> Object:
    _read_records(protected, ids, body)
    address = _, dataset = text_of(body, "objectId"), text_of(body, "dataset")
    if address == protected.triggers:
        named = [field_of(record, "id") for record in items_of(body, "records")]
        if any(map(is_responder, _trigger_ids(named + items_of(body, "recordIds")))):
            raise forbidden("change the chat responder's record")
    elif dataset == "chat_messages":
        raise forbidden("write chat messages as records; post them to the chat")
    elif address != protected.config and (
        dataset.partition("_")[0] in protected.host_types or dataset.endswith(HOST_ONLY)
    ):
        raise forbidden(f"write to {dataset}, which is the host's")
    return body


def _delete_records(protected: Protected, ids: Ids, body: Object) -> Object:
    dataset, given = text_of(body, "dataset"), items_of(body, "recordIds")
    if dataset == protected.config[1]:
        raise forbidden("delete config, whose keys could never be set again; store null")
    if dataset == protected.triggers[1] and _trigger_ids(given).intersection(protected.standing()):
        raise forbidden("delete a built-in trigger; switch it off with `enabled: false`")
    return _write_records(protected, ids, body)


def _change_object(protected: Protected, ids: Ids, body: Object) -> Object:
    if ids["object"] in protected.host_objects or ids["object"] in protected.host_types:
        raise forbidden("change or delete the chat or the host's objects")
    return body


def _change_type(protected: Protected, ids: Ids, body: Object) -> Object:
    if ids["type"] in protected.host_types or ids["type"] in protected.host_objects:
        raise forbidden("change the host's types")
    return _declare(protected, ids, body)


def _declare(protected: Protected, ids: Ids, body: Object) -> Object:
    """Nobody else declares a secrets store, which a later boot in that space would adopt."""
    parts = [body, *items_of(body, "parts")]
    drafts = parts + [draft for part in parts for draft in items_of(part, "datasets")]
    names = [text_of(body, "xKey"), *(text_of(draft, "key") for draft in drafts)]
    if any(name.casefold().endswith(SECRETS) for name in names):
        raise _no_secrets()
    return body


def _change_dataset(protected: Protected, ids: Ids, body: Object) -> Object:
    # Elsewhere, the dataset could be another agent's secrets: its `value` stays out of search.
    if ids["space"] != protected.space and _mentions(field_of(body, "set"), "value"):
        raise forbidden("add a field named `value` to search outside the agent space")
    return _change_type(protected, ids, body)


def _mentions(value: Json, word: str) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(_mentions(item, word) for item in items)
    return _word(value) == word


def _set_up(protected: Protected, ids: Ids, body: Object) -> Object:
    if text_of(body, "spaceId") in protected.read_only_spaces:
        raise forbidden("write to an overlay")
    return body


def _post_message(protected: Protected, ids: Ids, body: Object) -> Object:
    attachments = field_of(body, "attachments")
    for attachment in attachments.values() if isinstance(attachments, dict) else ():
        if text_of(attachment, "type").casefold() in HOST_ATTACHMENTS:
            message = "only the host asks for a key or posts a question, and a person answers"
            raise EffectError("host_only", message)
    if field_of(body, "control") is not None:
        raise forbidden("post a control message, such as a break")
    if field_of(body, "agent"):
        return body
    return {**body, "agent": {"name": protected.agent_name, "done": True}}


def may_change_message(message: Object) -> bool:
    """Programs and people share one identity, so the store's own author check is no help."""
    attachments = (message.get("attachments") or {}).values()
    return bool(message.get("agent")) and not any(
        attachment.get("type") in HOST_ATTACHMENTS for attachment in attachments
    )


def _post_event(protected: Protected, ids: Ids, body: Object) -> Object:
    if text_of(body, "type").startswith(HOST_EVENTS):
        raise forbidden("post the host's events, such as bao.status")
    return body


_S = "spaces/:space"
_T = f"{_S}/types/:type"
_O = f"{_S}/objects/:object"
_READS: dict[str, Rule | None] = {
    "GET health": None,
    "GET auth": None,
    "GET account": None,
    "GET devices": None,
    "POST devices/query": None,
    "GET processes": None,
    "GET spaces": None,
    "GET spaces/derived": None,
    f"GET {_S}": None,
    f"POST {_S}/query": _read_records,
    f"POST {_S}/objects/query": _read_records,
    f"POST {_S}/aggregate": _read_records,
    f"POST {_S}/objects/aggregate": _read_records,
    f"POST {_S}/search": None,
    f"GET {_S}/datasets": None,
    f"GET {_S}/bundles": None,
    f"GET {_S}/bundles/:bundle": None,
    f"GET {_S}/properties/:object": None,
    f"GET {_S}/files": None,
    f"GET {_S}/files/:file": None,
    f"GET {_S}/files/:file/content": None,
    f"GET {_S}/types": None,
    f"GET {_T}": None,
    f"GET {_T}/properties": None,
    f"GET {_T}/parts": None,
    f"GET {_T}/datasets": None,
    f"GET {_O}": None,
    f"GET {_O}/editor/editor_blocks/markdown": None,
}
_WRITES: dict[str, Rule | None] = {
    f"POST {_S}/modify": _write_records,
    f"POST {_S}/upsert": _write_records,
    f"POST {_S}/delete-records": _delete_records,
    f"POST {_O}/chat/messages": _post_message,
    f"PATCH {_O}/chat/messages/:edited": None,
    f"DELETE {_O}/chat/messages/:edited": None,
    f"POST {_O}/chat/messages/:message/reactions/:emoji": None,
    f"POST {_S}/objects": None,
    f"DELETE {_O}": _change_object,
    f"PUT {_O}/editor/editor_blocks/markdown": _change_object,
    f"PATCH {_O}/editor/editor_blocks/markdown": _change_object,
    f"POST {_O}/editor/editor_blocks/markdown/append": _change_object,
    f"POST {_S}/properties/:object/set/:owner": _change_object,
    f"POST {_O}/files": None,
    f"DELETE {_S}/files/:file": None,
    f"POST {_S}/types": _declare,
    f"PATCH {_T}": _change_type,
    f"POST {_T}/properties": _change_type,
    f"POST {_T}/parts": _change_type,
    f"POST {_T}/parts/:part/datasets": _change_type,
    f"PATCH {_T}/datasets/:dataset": _change_dataset,
    f"POST {_T}/datasets/:dataset/fields": _change_type,
    f"POST {_S}/bundles": _declare,
    f"POST {_S}/bundles/:bundle/children": None,
    "POST catalog/general-chat/setup": _set_up,
    "POST spaces": None,
    "POST spaces/derived/:name": None,
    "POST events": _post_event,
    "POST processes": None,
    "POST processes/:process/progress": None,
    "POST processes/:process/finish": None,
    "POST processes/:process/cancel": None,
}
_ROUTES = [  # each template begins with its method
    (line.replace(" ", "/v1/").split("/"), line in _READS, rule)
    for line, rule in (_READS | _WRITES).items()
]
