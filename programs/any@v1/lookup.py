"""Search, and finding programs, skills and the user's view."""

from typing import TYPE_CHECKING, Any

from . import objects, types
from .client import Record, request, space_id

if TYPE_CHECKING:
    from anyrt.guest.api import ts_s, use

_SKILL_TYPE = {
    "xKey": "agent_skill",
    "name": "Agent Skill",
    "properties": [{"xKey": "name", "name": "Name", "kind": "string"}],
}


def search(
    sc: Any,
    query: str,
    scopes: list[str] | None = None,
    limit: int | None = None,
    mode: str | None = None,
    enrich: bool = True,
) -> Record:
    """Search by meaning, words, "phrases" or prefix*: {hits: [{data, objectId, key, recordId}]}.

    Best first; `limit` is 10 by default and 100 at most. A hit also has `scope`, `score` and
    `dataset`, whose key is `key`. `enrich` adds its object's `title` and `type`.
    """
    space = space_id(sc)
    wanted = [scopes] if isinstance(scopes, str) else scopes
    options = {"scopes": wanted, "limit": limit, "mode": mode}
    body = {"query": query, **{key: value for key, value in options.items() if value}}
    reply = request("post", "spaces", space, "search", body=body)
    hits = [{**hit, "key": types.dataset_key(hit["dataset"])} for hit in reply.get("hits") or []]
    if any(hit["scope"] in ("agent", "history", "chat") for hit in hits):
        hits = use("origins@v1").hits_without_forgotten(use("any@v1"), space, hits)
    if enrich and hits:
        _enrich(space, hits)
    return {**reply, "hits": hits}


def _enrich(space: str, hits: list[Record]) -> None:
    ids = sorted({hit["objectId"] for hit in hits})
    rows = objects.query_objects(space, filter={"id": {"$in": ids}})
    owners = {row["id"]: row["any"] for row in rows}
    for hit in hits:
        owner = owners.get(hit["objectId"], {})  # a hit can outlive its object
        hit.update(title=owner.get("name", ""), type=owner.get("type"))


def list_search_scopes(sc: Any) -> list[str]:
    """The scopes that search takes in this space."""
    searched = [row.get("schema", {}).get("x-search") for row in types.list_datasets(sc)]
    declared = {each.get("scope") or "basic" for each in searched if each}
    return sorted({"basic", "chat", "props", *declared})


def _of_type(sc: Any, type_key: str) -> list[Record]:
    """The objects of a type, oldest first; none if the space lacks the type."""
    space = space_id(sc)
    if not types.find(space, "types", type_key):
        return []
    oldest_first = ["createdAt", "_ver.id", "id"]
    rows = objects.query_objects(space, filter={"any.type": type_key}, sort=oldest_first)
    return [{type_key: {}, **row} for row in rows]


def list_programs(sc: Any, tools_only: bool = False) -> list[Record]:
    """A space's programs, oldest first: [{objectId, spec, name, version, anyTool, summary}]."""
    programs = [(row["id"], row["program"]) for row in _of_type(sc, "program")]
    return [
        {
            "objectId": object_id,
            "spec": f"{program.get('name')}@{program.get('version')}",
            "name": program.get("name"),
            "version": program.get("version"),
            "anyTool": bool(program.get("any_tool")),
            "summary": program.get("summary", ""),
        }
        for object_id, program in programs
        if program.get("any_tool") or not tools_only
    ]


def list_skills(sc: Any) -> list[Record]:
    """A space's skills, oldest first: [{objectId, name, description}]."""
    skills: dict[str, Record] = {}
    for row in _of_type(sc, "agent_skill"):
        name = row["agent_skill"].get("name") or row["any"].get("name", "")
        description = row["any"].get("description", "")
        skills.setdefault(name, {"objectId": row["id"], "name": name, "description": description})
    return list(skills.values())


def get_skill(sc: Any, name: str) -> str:
    """The markdown of the skill with this name."""
    skills = {skill["name"]: skill["objectId"] for skill in list_skills(sc)}
    if name not in skills:
        raise ValueError(f"{name!r} is not among the skills of this space: {sorted(skills)}")
    return objects.get_markdown(sc, skills[name])


def create_skill(sc: Any, name: str, markdown: str, description: str = "") -> Record:
    """Save a skill; its description says when to read it. Change one with edit_markdown."""
    if not name.strip() or any(skill["name"] == name for skill in list_skills(sc)):
        raise ValueError(f"the skill name {name!r} is blank or taken")
    types.ensure_type(space_id(sc), _SKILL_TYPE)
    body = {"type": "agent_skill", "name": name, "description": description, "markdown": markdown}
    made = objects.create_object(sc, {**body, "initialProperties": {"agent_skill": {"name": name}}})
    if made["objectId"] not in [skill["objectId"] for skill in list_skills(sc)]:
        objects.delete_object(sc, made["objectId"])
        raise ValueError(f"the skill name {name!r} was taken by another run just now")
    return made


def get_ui_context(sc: Any) -> Record | None:
    """What the user is looking at, {spaceId, objectId, view, updatedAt}, or None.

    `sc` is the agent's space, where a client keeps this pointer.
    """
    rows = _of_type(sc, "ui_context")
    if not rows:
        return None
    newest = max(rows, key=_freshness)["ui_context"]
    return {
        "spaceId": newest.get("space_id"),
        "objectId": newest.get("object_id"),
        "view": newest.get("view"),
        "updatedAt": newest.get("updated_at"),
    }


def _freshness(row: Record) -> tuple[float, float]:
    return ts_s(row["ui_context"].get("updated_at")) or 0, ts_s(row.get("modifiedAt")) or 0
