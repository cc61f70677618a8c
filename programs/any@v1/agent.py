"""Bundles, the chat, and the agent's own data: the turn log and its memories."""

from typing import TYPE_CHECKING, Any

from .client import (
    AnyError,
    Record,
    accepted,
    agent_space,
    object_types,
    request,
    send,
    space_id,
    without_none,
)

if TYPE_CHECKING:
    from anyrt.guest.api import instant, now, use

_AGENT_BUNDLE = "bao/v1"
_CHAT_BUNDLE = "system:general-chat/v1"
_BRAIN_SEED = "bao/brain/v1"
_LOG_SEED = "bao/log/v1"
_SEQ_TRIES = 50  # a try fails only when another writer takes the same seq

_CREATED = [{"key": "creator", "stamp": "creator"}, {"key": "createdAt", "stamp": "createTime"}]


def _fields(rules: Record | None = None, **keys_by_kind: str) -> list[Record]:
    return [
        {"key": key, "kind": kind, **(rules or {})}
        for kind, keys in keys_by_kind.items()
        for key in keys.split()
    ]


def _log_dataset(key: str, name: str, search: Record, fields: list[Record]) -> Record:
    rules = {"idRule": "user", "deleteBy": "author", "skipHistory": True}
    search = {**search, "scope": "history"}
    return {"key": key, "displayName": name, **rules, "search": search, "fields": fields + _CREATED}


def _free_dataset(key: str, name: str) -> Record:
    return {"key": key, "displayName": name, "idRule": "user", "dynamic": True, "skipHistory": True}


_TURNS = _log_dataset(
    "agent_turns",
    "Turns",
    {"title": "userText", "text": "searchText"},
    _fields(
        number="seq",
        string="fromAgent userName userText think traceRef searchText",
        array="replies effects messageIds",
        boolean="interrupted",
        object="llm",
    ),
)
_CHUNKS = _log_dataset(
    "agent_chunks",
    "Summaries",
    {"text": "summary"},
    _fields(
        number="seq level fromSeq toSeq unitsCovered",
        string="summary fromAgent",
        datetime="periodStart periodEnd",
    ),
)
_MEMORY_FIXED = [
    *_fields({"required": True}, string="category"),
    *_fields(
        string="chatId fromAgent source",
        array="entities keywords",
        datetime="validFrom",
        object="provenance",
    ),
]
_MEMORY_MUTABLE = [
    *_fields({"required": True, "mutableBy": "author"}, string="context"),
    *_fields(
        {"mutableBy": "author"},
        string="body",
        array="tags edges",
        number="confidence importance salience accessCount",
    ),
]
_MEMORY: Record = {
    "key": "agent_memory_items",
    "displayName": "Memories",
    "idRule": "auto",
    "deleteBy": "author",
    "search": {"title": "context", "text": "body", "scope": "agent"},
    "fields": [
        *_MEMORY_FIXED,
        *_MEMORY_MUTABLE,
        *_CREATED,
        {"key": "modifiedAt", "stamp": "modifyTime"},
    ],
}
_SCORES = {  # field: (least, most, default)
    "confidence": (0, 10, 5),
    "importance": (1, 10, 5),
    "salience": (0, 10, 10),
    "accessCount": (0, float("inf"), 0),
}
_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "array": (list, tuple),
    "object": (dict,),
    "number": (int, float),
}
_STORES: dict[str, Record] = {  # by the seed of the child that holds the records
    _LOG_SEED: {"xKey": "agent_log", "name": "Agent log", "datasets": [_TURNS, _CHUNKS]},
    _BRAIN_SEED: {
        "xKey": "agent_brain",
        "name": "Agent brain",
        "datasets": [
            _MEMORY,
            _free_dataset("agent_job_state", "Job state"),
            _free_dataset("agent_memory_origins", "Origins of memories"),
            _free_dataset("agent_roi_injections", "Recall log"),
        ],
    },
}

_children: dict[tuple[str, str, str], str] = {}
_chat_bundles: dict[tuple[str, str], str] = {}


def ensure_bundle(
    sc: Any,
    bundle_id: str,
    name: str | None = None,
    root_type: str | None = None,
    root_collections: list[str] | None = None,
    root_properties: Record | None = None,
    derived: bool = False,
) -> Record:
    """Find or create the one root object known as `bundle_id`: {bundle: {rootId}, installed}."""
    from . import objects, types

    if bundle_id == _AGENT_BUNDLE:
        raise ValueError(f"{_AGENT_BUNDLE} belongs to the runtime; choose another bundle id")
    space = space_id(sc)
    options = {
        "name": name,
        "rootCollections": root_collections,
        "rootProperties": objects.values_by_id(space, root_properties or {}),
        "derived": derived,
    }
    body = {key: value for key, value in options.items() if value}
    body.update(id=bundle_id, rootType=types.id_of(space, root_type) if root_type else "page")
    reply = request("post", "spaces", space, "bundles", body=body)
    return {"installed": False, **reply, "bundle": _bundle(reply["bundle"])}


def _bundle(row: Record) -> Record:
    return {"derived": False, **row}


def list_bundles(sc: Any) -> list[Record]:
    """A space's bundles: [{id, name, rootId}]."""
    rows = request("get", "spaces", space_id(sc), "bundles").get("bundles") or []
    return [_bundle(row) for row in rows]


def get_bundle(sc: Any, bundle_id: str) -> Record:
    """One bundle's row, with `synced`."""
    reply = request("get", "spaces", space_id(sc), "bundles", bundle_id)
    return {**_bundle(reply["bundle"]), "synced": reply.get("synced", False)}


def bundle_child(
    sc: Any,
    bundle_id: str,
    seed: str,
    type_key: str | None = None,
    collections: list[str] | None = None,
) -> Record:
    """Find or create a bundle's child for `seed`, the same on every device: {objectId}.

    `type_key` ("page" by default) counts only when the child is created.
    """
    from . import types

    space = space_id(sc)
    if (space, bundle_id, seed) not in _children:
        # The first call fixes a child's type for good, so a store's seed always brings its own.
        if seed in _STORES:
            declared = {**_STORES[seed], "hidden": True, "body": False}
            type_id = types.ensure_type(space, declared)
        else:
            type_id = types.id_of(space, type_key) if type_key else "page"
        body = without_none({"seed": seed, "type": type_id, "collections": collections or None})
        child = request("post", "spaces", space, "bundles", bundle_id, "children", body=body)
        _children[space, bundle_id, seed] = child["objectId"]
        if seed in _STORES:
            object_types[space, child["objectId"]] = type_id
    return {"objectId": _children[space, bundle_id, seed]}


def general_chat(sc: Any) -> str:
    """The id of a space's chat."""
    space = space_id(sc)
    try:
        bundle = get_bundle(space, _CHAT_BUNDLE)
    except AnyError as error:
        if error.code != "bundle.not_found":
            raise
        setup = request("post", "catalog", "general-chat", "setup", body={"spaceId": space})
        bundle = setup["bundles"][0]["bundle"]
    _chat_bundles[space, bundle["rootId"]] = _CHAT_BUNDLE
    return str(bundle["rootId"])


def chat_send(sc: Any, chat_id: str, body: Record | str) -> Record:
    """Post text, or {text, replyToMessageId?, attachments?}, as the agent. Returns {recordIds}.

    `attachments` is {key: {type: "link", link}}. `agent`, {name, done}, says who is speaking
    and whether more follows; it defaults to this agent, done.
    """
    route = ("spaces", space_id(sc), "objects", chat_id, "chat", "messages")
    return accepted(request("post", *route, body={"text": body} if isinstance(body, str) else body))


def chat_log(sc: Any, chat_id: str) -> Record:
    """{objectId} of the object that holds a chat's "agent_turns" and "agent_chunks"."""
    space = space_id(sc)
    if (space, chat_id) not in _chat_bundles:
        _chat_bundles.update({(space, row["rootId"]): row["id"] for row in list_bundles(space)})
    if (space, chat_id) not in _chat_bundles:
        raise AnyError(404, "bundle.not_found", f"{chat_id} is not the root of a bundle")
    return bundle_child(space, _chat_bundles[space, chat_id], _LOG_SEED)


def append_turn(sc: Any, chat_id: str, body: Record) -> Record:
    """Log a turn {userText, replies, ...}; the chat loop does this itself. Returns {seq}."""
    texts = [body.get("userText") or "", *(body.get("replies") or [])]
    # The log is write-once, and every later conversation reads it.
    if not all(isinstance(text, str) for text in texts):
        raise AnyError(400, "request.invalid_field", "userText and each reply must be text")
    searched = " ".join(filter(None, texts))
    return _append(sc, chat_id, "agent_turns", {"searchText": searched, **body})


def create_chunk(sc: Any, chat_id: str, body: Record) -> Record:
    """Log a summary {level, fromSeq, toSeq, summary, ...}; rollup does this. Returns {seq}."""
    chunk = {"level": 1, **without_none(body)}
    if missing := {"fromSeq", "toSeq", "summary"} - chunk.keys():
        raise AnyError(400, "request.missing_field", f"a chunk needs {sorted(missing)}")
    for key in "periodStart", "periodEnd":
        if key in chunk:
            chunk[key] = instant(chunk[key])
    return _append(sc, chat_id, "agent_chunks", chunk)


def _append(sc: Any, chat_id: str, dataset: str, body: Record) -> Record:
    """Write under the next `seq`, or under the body's own; never over another record."""
    space = space_id(sc)
    log = chat_log(space, chat_id)["objectId"]
    fields = without_none(body)
    for _ in range(1 if "seq" in fields else _SEQ_TRIES):
        seq = int(fields["seq"]) if "seq" in fields else _last_seq(space, log, dataset) + 1
        record = {"id": f"{seq:08d}", "fields": {**fields, "seq": seq}}
        # Unlike /modify, /upsert tells a taken id from a malformed record.
        upsert = {"objectId": log, "dataset": dataset, "records": [record]}
        result = send(space, "upsert", upsert)
        # The seq was free a moment ago, so an equal record that names this run is this very one:
        # the request was sent again after its reply was lost.
        resent = result.get("skipped") and fields.get("traceRef") and "seq" not in fields
        if result.get("created") or resent:
            return {"recordIds": [record["id"]], "seq": seq}
        for rejection in result.get("rejections") or []:
            if rejection["code"] == "upsert.rejected":
                raise AnyError(200, "record.rejected", rejection["reason"], result)
    raise AnyError(409, "log.seq_collision", f"{dataset} has used seq {seq} already")


def _last_seq(space: str, log: str, dataset: str) -> int:
    """The highest seq ever used: a deleted record's id cannot be used again, so it counts."""
    body = {"objectId": log, "dataset": dataset, "sort": ["-id"], "limit": 1}
    body.update(filter={"id": {"$regex": "^[0-9]{8}$"}}, includeDeleted=True, projection={"seq": 1})
    last = send(space, "query", body).get("records")
    return int(last[0]["id"]) if last else 0


def get_brain() -> Record:
    """{objectId} of the object in the agent's space that holds "agent_memory_items"."""
    return bundle_child(agent_space(), _AGENT_BUNDLE, _BRAIN_SEED)


def _memory_fields(given: Record, declared: list[Record]) -> Record:
    """The fields that have a value, once each is known and valid."""
    known = {field["key"]: field for field in declared}
    fields = without_none(given)
    for key, value in fields.items():
        if key not in known:
            raise AnyError(400, "request.unknown_field", f"{key} is not one of {list(known)}")
        if problem := _problem(known[key], value):
            raise AnyError(400, "request.invalid_field", f"{key} must be {problem}")
    return fields


def _problem(field: Record, value: Any) -> str | None:
    if field["kind"] != "datetime" and type(value) not in _KINDS[field["kind"]]:
        return f"of kind {field['kind']}"
    if field.get("required") and not value.strip():
        return "more than white space"
    if field["key"] in _SCORES:
        least, most, _ = _SCORES[field["key"]]
        return None if least <= value <= most else f"from {least} to {most}"
    if field["key"] == "edges":
        valid = all(isinstance(edge, dict) and isinstance(edge.get("to"), str) for edge in value)
        return None if valid else "a list of {to, type}"
    if field["kind"] == "datetime":
        try:
            instant(value)
        except (ValueError, TypeError):
            return "seconds, ISO text or an instant"
    return None


def _write_memory(record: Record, fields: Record) -> Record:
    change = {**record, "ops": [{"type": "$set", "path": "", "value": fields}]}
    return _send_memory("modify", records=[change])


def _send_memory(route: str, **body: Any) -> Record:
    memories = {"objectId": get_brain()["objectId"], "dataset": _MEMORY["key"]}
    return accepted(send(agent_space(), route, memories | body))


def check_memory(fields: Record) -> Record:
    """The fields of a new memory that have a value, or AnyError if it could not be stored."""
    given = _memory_fields(fields, _MEMORY_FIXED + _MEMORY_MUTABLE)
    if missing := {"category", "context"} - given.keys():
        raise AnyError(400, "request.missing_field", f"a memory needs {sorted(missing)}")
    return given


def create_memory(fields: Record) -> Record:
    """Store {category, context, body?, tags?} with no check for duplicates: prefer memory@v1."""
    given = check_memory(fields)
    defaults = {key: default for key, (_, _, default) in _SCORES.items()}
    valid_from = instant(given["validFrom"] if "validFrom" in given else now())
    item = {**defaults, **given, "validFrom": valid_from}
    written = _write_memory({"id": "", "upsert": True}, item)
    use("origins@v1").ledger(use("any@v1")).created(written["recordIds"][0], item)
    return written


def evolve_memory(item_id: str, fields: Record) -> Record:
    """Change a memory's context, body, tags, edges, confidence, importance or salience."""
    given = _memory_fields(fields, _MEMORY_MUTABLE)
    if not given:
        raise AnyError(400, "request.missing_field", "there is no field to change")
    return _write_memory({"id": item_id}, given)


def delete_memory(item_id: str) -> Record:
    """Forget a memory for good."""
    return _send_memory("delete-records", recordIds=[item_id])
