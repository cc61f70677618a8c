"""Refresh the wording and tags of each newly linked memory from the memories it links to.

It follows linkgen@v1's cursor. The earlier wording is kept in the item's body.
A memory that somebody has edited keeps its wording.
Args: space, batch=20, tier="classify".
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

_MAX_LINKED = 8
_MAX_NEW_TAGS = 5
_TASK = """\
You get a `note` from an assistant's memory and the notes `linked` to it. If they make the note \
clearer or more exact, reword its one line; add nothing that they do not say. Suggest up to five \
short lower-case tags.
Answer {"context": "<the line, changed or not>", "tags": ["..."]}."""


def main(args: Record) -> Record:
    c, jobs = use("any@v1"), use("jobs@v1")
    jobs.check_args(args, "batch", "tier")
    brain = jobs.Brain(c)
    counts = {"evolved": 0}

    def evolve(item: Record) -> None:
        targets = [edge["to"] for edge in item["edges"] if edge.get("type") != "supersedes"]
        linked = brain.items({"id": {"$in": targets}}, _MAX_LINKED)
        if not linked:
            return
        material = {"note": jobs.note(item), "linked": list(map(jobs.note, linked))}
        answer = jobs.ask_json(_TASK, material, args.get("tier", "classify"))
        tags = jobs.listed(answer, "tags", str)[:_MAX_NEW_TAGS]
        # Read again: the item may have been edited or deleted while the model was thinking.
        for current in brain.items({"id": item["id"], "context": item["context"]}, 1):
            ledger = use("origins@v1").ledger(c)
            origin = ledger.of([current])[item["id"]]
            context = "" if origin.get("editedAt") else jobs.one_line(answer.get("context"))
            if changes := _changes(current, context, tags):
                ledger.rewording(origin, current | changes)
                c.evolve_memory(item["id"], changes)
                counts["evolved"] += 1

    linked_so_far = {
        "_ver.id": {"$lte": brain.state("linkgen").get("lastVersion", "")},
        "edges.0": {"$exists": True},
    }
    result = brain.sweep_items("evolution", jobs.count(args, "batch", 20), evolve, linked_so_far)
    return {**result, **counts}


def _changes(item: Record, context: str, tags: list[str]) -> Record:
    changes: Record = {}
    if context and context != item["context"]:
        changes["context"] = context
        changes["body"] = f"{item.get('body', '')}\n\nEarlier: {item['context']}".strip()
    had = item.get("tags", [])
    reserved = use("recall@v1").SUPERSEDED, use("recall@v1").PROFILE
    if new := [tag for tag in dict.fromkeys(tags) if tag not in (*had, *reserved)]:
        changes["tags"] = [*had, *new]
    return changes
