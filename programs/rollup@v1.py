"""Sum up each full batch of turns in a chunk, and each full batch of chunks in a higher one.

The newest chunk of a level says how far that level has come, so there is no cursor to lose.
Args: space, chatId, batch=10, maxLevel=2, tier="classify".
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

c, jobs = use("any@v1"), use("jobs@v1")

_MAX_CHUNKS_PER_LEVEL = 50  # in one run: a long backlog is worked off over several
_TASK = """\
Sum up this stretch of a conversation between a person and their assistant in two to four \
sentences. You get {what}, oldest first. Keep the names, numbers, decisions and open questions \
that someone might search for later. Answer with the summary alone."""


def main(args: Record) -> Record:
    jobs.check_args(args, "batch", "maxLevel", "tier")
    space, chat_id, tier = args["space"], args["chatId"], args.get("tier", "classify")
    batch = jobs.count(args, "batch", 10, least=2)
    result: Record = {"created": 0, "byLevel": {}}
    for level in range(1, jobs.count(args, "maxLevel", 2) + 1):
        for units in _uncovered(space, chat_id, level, batch):
            try:
                summary = _summarize(units, level, tier)
            except Exception as error:
                return {**result, **jobs.model_failure(error)}
            c.create_chunk(space, chat_id, _chunk(units, level, summary))
            result["created"] += 1
            result["byLevel"][str(level)] = result["byLevel"].get(str(level), 0) + 1
    return result


def _uncovered(space: Any, chat_id: str, level: int, batch: int) -> Iterator[list[Record]]:
    """Full batches of the units below `level` that no chunk covers yet."""
    log = c.chat_log(space, chat_id)["objectId"]
    newest = use("history@v1").chunks_at_level(c, space, chat_id, level, 1)
    covered = newest[0]["toSeq"] if newest else 0
    dataset, below = ("agent_turns", {}) if level == 1 else ("agent_chunks", {"level": level - 1})
    for _ in range(_MAX_CHUNKS_PER_LEVEL):
        matching = jobs.after_seq(covered) | below
        units = c.query(space, log, dataset, filter=matching, sort=["id"], limit=batch)
        if len(units) < batch:
            return
        yield units
        covered = units[-1]["seq"]


def _summarize(units: list[Record], level: int, tier: str) -> str:
    if level == 1:
        what, material = "its turns", [jobs.exchange(turn) for turn in units]
    else:
        what, material = "summaries of its parts", [chunk["summary"] for chunk in units]
    return str(jobs.ask(_TASK.format(what=what), material, tier))


def _chunk(units: list[Record], level: int, summary: str) -> Record:
    first, last = units[0], units[-1]
    chunk = {
        "level": level,
        "fromSeq": first["seq"],
        "toSeq": last["seq"],
        "unitsCovered": len(units),
        "summary": summary,
        "periodStart": first.get("periodStart", first["createdAt"]),
        "periodEnd": last.get("periodEnd", last["createdAt"]),
    }
    if last.get("fromAgent"):
        chunk["fromAgent"] = last["fromAgent"]
    return chunk
