"""The system prompt: the same bytes for as long as skills, tools and memory categories are.

Describing the tools means loading each of them, which is far too slow to do for every message.
The text is therefore kept in `agent_job_state`, beside a digest of what it was made from.
"""

import hashlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, now, ts_s, use

Object = dict[str, Any]

_STATE = "agent_job_state"
_SOURCE_TYPES = ("program", "agent_skill")
_SETTLED_S = 2
_CATEGORY_ITEMS = 500
_CATEGORIES = 50
_HELPER = (
    "You are a helper, given one task by another agent. Nobody can answer questions. "
    "Do the task; your final reply is the report that the agent gets."
)


def build(c: Any, options: Object, traits: Object) -> tuple[str, Object]:
    """The prompt, and the fingerprints that the turn log keeps."""
    brain = c.get_brain()["objectId"]
    library = _library(c, brain, options, traits)
    soul = "" if options["quiet"] else library["soul"]
    sections = [_HELPER if options["quiet"] else soul, library["text"]]
    sections += [_overlays(c, options), _categories(c, brain), _runtime(options)]
    prompt = "\n\n".join(filter(None, sections))
    fingerprints = {"promptFingerprint": _fingerprint(prompt)}
    if soul:
        fingerprints["soulFingerprint"] = _fingerprint(soul)
    return prompt, fingerprints


def _library(c: Any, brain: str, options: Object, traits: Object) -> Object:
    """{soul, text}: all that comes from skills and tools."""
    # The full text takes some 6,000 tokens, which a small window cannot spare.
    compact = traits["prompt_style"] == "compact" or traits["context_window"] < 16_000
    spaces = dict.fromkeys([options["codeSpace"], options["space"]])
    versions = [version for space in spaces for version in _versions(c, space)]
    digest = _fingerprint(repr([*spaces, *versions]))
    record_id = "prompt-compact" if compact else "prompt-full"
    home = c.bao_space()
    for kept in c.query(home, brain, _STATE, filter={"id": record_id}):
        if kept.get("digest") == digest:
            return dict(kept)
    # Stamps are whole seconds, so a second edit may yet get the stamp of a fresh one.
    started = now()
    settled = all(abs(started - stamp) > _SETTLED_S for _, stamp in versions)
    library: Object = use("toolcaller_library@v1").render(c, options, compact=compact)
    if library.pop("complete") and settled:
        try:
            c.upsert_record(home, brain, _STATE, record_id, {**library, "digest": digest})
        except (c.AnyError, EffectError):  # not kept: slower next time, but no less right
            return library
    return library


def _versions(c: Any, space: str) -> list[tuple[str, float]]:
    """When each of a space's programs and skills last changed."""
    rows = c.list_types(space, include_hidden=True)
    types = [row["id"] for row in rows if row.get("xKey") in _SOURCE_TYPES]
    if not types:
        return []
    # query_objects has no projection, and whole rows are ten times the bytes to read and record.
    query = {"filter": {"any.type": {"$in": types}}, "projection": {"modifiedAt": 1}}
    found = c._call("post", "spaces", space, "objects", "query", body=query).get("records") or []
    return sorted((row["id"], ts_s(row.get("modifiedAt")) or 0) for row in found)


def _overlays(c: Any, options: Object) -> str:
    lines = []
    for alias, space in sorted(options["overlays"].items()):
        try:
            readme = {"any.type": "page", "any.name": "README"}
            pages = c.query_objects(space, filter=readme, sort=["createdAt", "id"], limit=1)
            text = c.get_markdown(space, pages[0]["id"]) if pages else ""
        except (c.AnyError, ValueError):  # one overlay that is out of reach must not stop the chat
            text = ""
        about = text.lstrip("# \n").partition("\n")[0][:200]
        lines.append(f"- {alias} (space {space}) {about}".rstrip())
    heading = (
        "# Overlays\n\nOther spaces of programs. List one's tools with c.list_programs(space, "
        'tools_only=True), load one with use("<alias>:<spec>"), and read it with help().'
    )
    return "\n".join([heading, *lines]) if lines else ""


def _categories(c: Any, brain: str) -> str:
    query = {"sort": ["-_ver.id"], "limit": _CATEGORY_ITEMS, "projection": {"category": 1}}
    items = c.query(c.bao_space(), brain, "agent_memory_items", **query)
    names = sorted({item["category"][:40] for item in items})[:_CATEGORIES]
    return f"# Memory categories in use\n\n{', '.join(names)}" if names else ""


def _runtime(options: Object) -> str:
    return (
        "# Runtime\n\n"
        f"Your name is {options['agentName']}. Your space is {options['space']}, and this chat is "
        f"{options['chatId']}.\nCells have baoSpaceConfig, which is {{spaceId, chatId}} of these, "
        "and currentUserSpace, which is the user's view {spaceId, objectId?, view?} or None."
    )


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
