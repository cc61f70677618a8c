"""Sum up each full batch of turns in a chunk, and each full batch of chunks in a higher one.

The newest chunk of a level says how far that level has come, so there is no cursor to lose.
Chunks may have no gaps, so a batch that the model keeps failing on gets an excerpt for a summary.
Args: space, chatId, batch=10, maxLevel=2, tier="classify".
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

c, jobs = use("any@v1"), use("jobs@v1")

_MAX_CHUNKS_PER_LEVEL = 50  # in one run: a long backlog is worked off over several
_EXCERPT_TOKENS = 250
_EASY_BATCH = [{"userText": "When does the bakery open?", "replies": ["At seven."]}]
_TASK = """\
Sum up this stretch of a conversation between a person and their assistant in two to four \
sentences. You get {what}, oldest first. Keep the names, numbers, decisions and open questions \
that someone might search for later, and write days as dates. Answer with the summary alone."""


def main(args: Record) -> Record:
    jobs.check_args(args, "batch", "maxLevel", "tier")
    return dict(jobs.in_each_chat(c, args, lambda chat_id: _roll_up(chat_id, args)))


def _roll_up(chat_id: str, args: Record) -> Record:
    space, tier = args["space"], args.get("tier", "classify")
    batch = jobs.count(args, "batch", 10, least=2)
    result: Record = {"created": 0, "byLevel": {}}
    for level in range(1, jobs.count(args, "maxLevel", 2) + 1):
        for units in _uncovered(space, chat_id, level, batch):
            try:
                summary = _summary_or_excerpt(units, level, tier, f"rollup:{chat_id}")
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
        yield use("origins@v1").without_forgotten(c, units, log)
        covered = units[-1]["seq"]


def _summary_or_excerpt(units: list[Record], level: int, tier: str, job: str) -> str:
    try:
        return _summarize(units, level, tier)
    except Exception as error:
        if not jobs.is_fault_of_item(error):
            raise
        brain, batch = jobs.Brain(c), [level, units[0]["seq"]]
        state = brain.state(job)
        attempts = 1 + (state["attempts"] if state.get("batch") == batch else 0)
        brain.save_state(job, {"batch": batch, "attempts": attempts})
        if attempts < jobs.ATTEMPTS:
            raise
    _summarize(_EASY_BATCH, 1, tier)  # if this fails too, the fault is the tier's: wait for a fix
    clip, share = use("llm@v1").clip, max(_EXCERPT_TOKENS // len(units), 20)
    texts = (u.get("summary") or u.get("userText") or " ".join(u.get("replies", ())) for u in units)
    return "Excerpts: " + " | ".join(" ".join(clip(text, share).split()) for text in texts)


def _summarize(units: list[Record], level: int, tier: str) -> str:
    of_parts = _TASK.format(what="summaries of its parts")
    if level == 1:
        task, entries = _TASK.format(what="its turns"), [jobs.exchange(turn) for turn in units]
    else:
        task, entries = of_parts, [chunk["summary"] for chunk in units]
    summaries = jobs.ask_in_pieces(task, entries, tier)
    return str(summaries[0] if len(summaries) == 1 else jobs.ask(of_parts, summaries, tier))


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
