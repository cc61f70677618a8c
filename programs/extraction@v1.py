"""Save the lasting facts of new turns that the agent did not save itself.

Args: space, chatId, batch=20, tier="classify".
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

c, jobs, origins = use("any@v1"), use("jobs@v1"), use("origins@v1")

_CATEGORIES = ("preference", "decision", "lesson", "fact")
_MAX_CONFIDENCE = 6  # nobody confirmed these
_MAX_PER_TURN = 3
_TASK = """\
You get one turn of a conversation between a person and their assistant. Pick out what will \
still matter in a month: a preference of the person, a decision with its reason, a lesson, or a \
fact about their world. Leave out what merely happened, small talk, guesses, passwords and keys. \
Most turns hold nothing; none holds more than three. Write in the person's language. The turn was \
`said` at the time given: write "tomorrow", "next Monday" and the like as the dates that they \
meant then, as YYYY-MM-DD. Set `always` only for {always}.
Answer {{"items": [{{"category": "preference|decision|lesson|fact", \
"context": "<one line that stands alone>", "confidence": <1-6>, "always": <true|false>}}]}}."""


def main(args: Record) -> Record:
    jobs.check_args(args, "batch", "tier")
    origins.ledger(c).catch_up()
    return dict(jobs.in_each_chat(c, args, lambda chat_id: _extract(chat_id, args)))


def _extract(chat_id: str, args: Record) -> Record:
    space, tier = args["space"], args.get("tier", "classify")
    batch = jobs.count(args, "batch", 20)
    log = c.chat_log(space, chat_id)["objectId"]
    counts = {"saved": 0, "deduplicated": 0, "skipped": 0}

    task = _TASK.format(always=jobs.ALWAYS)

    def extract(turn: Record) -> None:
        if not turn.get("userText", "").strip():
            return  # nobody told the agent anything
        ledger = origins.ledger(c)
        (turn,) = origins.without_forgotten(c, [turn], log)
        if turn["userText"] == "[forgotten]":
            return
        offered = jobs.listed(jobs.ask_json(task, jobs.exchange(turn), tier), "items", dict)
        said = {"provenance": {"fromSeq": turn["seq"]}, "validFrom": ledger.said_at(turn)}
        known = {"source": "extraction", "chatId": chat_id, **said}
        candidates = [found | known for item in offered if (found := _candidate(item))]
        if candidates:
            ledger.catch_up()  # with what was edited while the model was thinking
        memory, recall = use("memory@v1").memory(c), use("recall@v1").recall(c, space)
        for candidate in candidates[:_MAX_PER_TURN]:
            merged = memory.save_with_dedup(candidate, recall).get("deduplicated")
            counts["deduplicated" if merged else "saved"] += 1
        counts["skipped"] += len(offered) - len(candidates[:_MAX_PER_TURN])

    # Each chat counts its own turns, so each needs its own cursor.
    general = chat_id == c.general_chat(c.bao_space())
    result = jobs.Brain(c).sweep(
        "extraction" if general else f"extraction:{chat_id}",
        fetch=lambda matching: c.query(
            space, log, "agent_turns", filter=matching, sort=["id"], limit=batch
        ),
        unseen=lambda state: jobs.after_seq(state.get("lastSeq", 0)),
        cursor_at=lambda turn: {"lastSeq": turn["seq"]},
        work=extract,
    )
    return {"scanned": result.pop("swept"), **counts, **result}


def _candidate(item: Record) -> Record | None:
    context = jobs.one_line(item.get("context"))
    if not context or item.get("category") not in _CATEGORIES:
        return None
    confidence = item.get("confidence")
    if not isinstance(confidence, (int, float)) or not confidence >= 0:
        confidence = 5
    return {
        "category": item["category"],
        "context": context,
        "confidence": int(min(confidence, _MAX_CONFIDENCE)),
        **({"tags": [use("recall@v1").PROFILE]} if item.get("always") is True else {}),
    }
