"""Put the memories that always matter in the profile, which every prompt has.

The profile is the current memories that have the tag "profile". Each memory is looked at once,
so one that the user takes out stays out.
Args: space, batch=400, tier="classify".
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

_PER_CALL = 20
_TASK = """\
You get notes from an assistant's memory of its user. Name those that it should have in mind in \
every conversation: {always}. Most notes are none of these.
Answer {{"always": ["<id>"]}}."""


def main(args: Record) -> Record:
    c, jobs, recall = use("any@v1"), use("jobs@v1"), use("recall@v1")
    jobs.check_args(args, "batch", "tier")
    brain, task = jobs.Brain(c), _TASK.format(always=jobs.ALWAYS)
    counts = {"added": 0}
    pending = brain.unswept("profile", jobs.count(args, "batch", 400))
    verdicts: dict[str, bool] = {}

    def judge(items: list[Record]) -> None:
        origins = use("origins@v1").ledger(c).of(items)
        said = [item for item in items if item.get("source") != "reflection"]
        open_ = [item for item in said if not origins[item["id"]].get("pinned")]
        notes = [{"id": item["id"], "context": item["context"][:200]} for item in open_]
        answer = jobs.ask_json(task, notes, args.get("tier", "classify")) if notes else {}
        chosen = jobs.listed(answer, "always", str) if notes else []
        verdicts.update({item["id"]: item in open_ and item["id"] in chosen for item in items})

    def consider(item: Record) -> None:
        if item["id"] not in verdicts:
            others = (each for each in pending if each["id"] not in {*verdicts, item["id"]})
            # After a failure it is asked about alone, so that it holds up no others.
            alone = brain.state("profile").get("attempts")
            judge([item] if alone else [item, *others][:_PER_CALL])
        # Read again: the item may have been edited or deleted while the model was thinking.
        for current in brain.items({"id": item["id"]}, 1) if verdicts[item["id"]] else ():
            if recall.PROFILE not in (tags := current.get("tags", [])):
                c.evolve_memory(item["id"], {"tags": [*tags, recall.PROFILE]})
                counts["added"] += 1

    return {**brain.sweep_items("profile", len(pending) or 1, consider), **counts}
