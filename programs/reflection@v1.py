"""Draw insights from clusters of memories that were never recalled, and flag contradictions.

Each memory is looked at once, when it is `minAgeDays` old, beside the older ones like it.
Args: space, batch=20, minAgeDays=7, tier="classify".
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import instant, now, use

Record = dict[str, Any]

_CONTRADICTED = "contradicted"
_MIN_CLUSTER = 3
_TASK = """\
You get notes from an assistant's memory that are alike. If together they show a pattern that \
none states alone, put it in one line; usually there is none. Also name the notes that \
contradict another.
Answer {"insight": "<the line, or null>", "contradictions": ["<id>"]}."""


def main(args: Record) -> Record:
    c, jobs = use("any@v1"), use("jobs@v1")
    jobs.check_args(args, "batch", "minAgeDays", "tier")
    counts = {"insights": 0, "flagged": 0}

    def reflect(seed: Record) -> None:
        recall = use("recall@v1").recall(c, args["space"])
        cluster = _cluster(seed, [item for _, item in recall.memories(seed["context"])])
        if len(cluster) < _MIN_CLUSTER:
            return
        answer = jobs.ask_json(_TASK, list(map(jobs.note, cluster)), args.get("tier", "classify"))
        contradicted = jobs.listed(answer, "contradictions", str)
        for item in cluster:
            tags = item.get("tags", [])
            if item["id"] in contradicted and _CONTRADICTED not in tags:
                c.evolve_memory(item["id"], {"tags": [*tags, _CONTRADICTED]})
                counts["flagged"] += 1
        if insight := jobs.one_line(answer.get("insight")):
            saved = use("memory@v1").memory(c).save_with_dedup(_insight(insight, cluster), recall)
            counts["insights"] += "itemId" in saved

    unrecalled = {
        "accessCount": 0,
        "source": {"$ne": "reflection"},
        "createdAt": {"$lte": instant(now() - 86400 * jobs.count(args, "minAgeDays", 7, least=0))},
    }
    batch = jobs.count(args, "batch", 20)
    return {**jobs.Brain(c).sweep_items("reflection", batch, reflect, unrecalled), **counts}


def _cluster(seed: Record, similar: list[Record]) -> list[Record]:
    """The seed and the unrecalled items before it; a later one will have its own turn."""
    return [
        item
        for item in similar
        if item["_ver"]["id"] <= seed["_ver"]["id"]
        and not item.get("accessCount")
        and item.get("source") != "reflection"
    ]


def _insight(text: str, cluster: list[Record]) -> Record:
    return {
        "category": "insight",
        "context": text,
        "confidence": 4,
        "source": "reflection",
        "edges": [{"to": item["id"], "type": "relates_to"} for item in cluster],
    }
