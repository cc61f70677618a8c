"""Link each new memory to the memories, turns and pages that it bears on.

Args: space, batch=20, maxLinks=3, tier="classify".
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

_EDGE_TYPES = (
    "relates_to",
    "caused_by",
    "supersedes",
    "decided_in",
    "part_of",
    "owned_by",
    "discussed_in",
)
_CANDIDATES = 8
_TASK = f"""\
You get a `note` from an assistant's memory, and `candidates` that are like it. Name the \
candidates that the note really bears on, the closest first; often there is none.
Answer {{"edges": [{{"to": "<a candidate's id>", "type": "{"|".join(_EDGE_TYPES)}"}}]}}."""


def main(args: Record) -> Record:
    c, jobs = use("any@v1"), use("jobs@v1")
    jobs.check_args(args, "batch", "maxLinks", "tier")
    space, tier = args["space"], args.get("tier", "classify")
    max_links = jobs.count(args, "maxLinks", 3)
    brain = jobs.Brain(c)
    counts = {"linked": 0}

    def link(item: Record) -> None:
        candidates = _candidates(use("recall@v1").recall(c, space), item)
        if not candidates:
            return
        shown = [{"id": target, "text": text} for target, text in candidates.items()]
        answer = jobs.ask_json(_TASK, {"note": jobs.note(item), "candidates": shown}, tier)
        chosen = {
            edge["to"]: edge["type"]
            for edge in jobs.listed(answer, "edges", dict)
            if edge.get("to") in list(candidates) and edge.get("type") in _EDGE_TYPES
        }
        edges = [{"to": target, "type": kind} for target, kind in chosen.items()][:max_links]
        # Read again: the item may have been edited or deleted while the model was thinking.
        for current in brain.items({"id": item["id"]}, 1) if edges else ():
            c.evolve_memory(item["id"], {"edges": [*current.get("edges", ()), *edges]})
            counts["linked"] += len(edges)

    return {**brain.sweep_items("linkgen", jobs.count(args, "batch", 20), link), **counts}


def _candidates(recall: Any, item: Record) -> dict[str, str]:
    """Excerpts by id: a record's for memory and history, the object's for a page."""
    known = {item["id"], *(edge.get("to") for edge in item.get("edges", ()))}
    text = item["context"]
    query, scopes = recall.terms(text), ("agent", "history", "basic")
    hits = recall.bearing(text, recall.search(query, scopes, _CANDIDATES + 1) if query else [])
    memories = recall.hydrate([hit for hit in hits if hit["scope"] == "agent"])
    known.update(old["id"] for _, old in memories if not recall.is_current(old))
    found: dict[str, str] = {}
    for hit in hits:  # where two share an id, the better one stands for it
        target = hit["objectId" if hit["scope"] == "basic" else "recordId"]
        if target not in known and len(found) < _CANDIDATES:
            found.setdefault(target, hit["data"])
    return found
