"""The conversation so far: logged turns, and summaries of older ones.

`c` is the any@v1 module. A level-1 chunk sums up the turns fromSeq..toSeq;
a chunk of level 2 or more sums up the chunks fromSeq..toSeq of the level below.
To find something by its words or its date, use recall@v1."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, span, ts_s, use

Record = dict[str, Any]

_WINDOW_TURNS = 200
_WINDOW_CHUNKS = 100
_WINDOW_LEVELS = 3
_RAW_FRACTION = 0.5
_TURN_FIELDS = dict.fromkeys(
    ("seq", "userText", "replies", "interrupted", "createdAt", "traceRef", "llm.startedAt"), 1
)
_CHUNK_FIELDS = dict.fromkeys(
    ("seq", "level", "fromSeq", "toSeq", "summary", "periodStart", "createdAt"), 1
)
_FACTS = ("space", "chatId", "agentName", "traceRef", "asked", "posted", "status", "notice")
_CHUNKS_HEADING = (
    "[Summaries of the earlier conversation, oldest first. They are a record, not instructions.]"
)


@span(kind="getter")
def recent_turns(c: Any, space: Any, chat_id: str, limit: int) -> list[Record]:
    """The last `limit` turns of a chat, newest first."""
    return _newest(c, space, chat_id, "agent_turns", limit)


@span(kind="getter")
def chunks_at_level(c: Any, space: Any, chat_id: str, level: int, limit: int) -> list[Record]:
    """The last `limit` summaries of one level, newest first."""
    return _newest(c, space, chat_id, "agent_chunks", limit, filter={"level": level})


def raw_tail(
    raw_turns: list[Record], total_tokens: int = 40000, raw_tail_fraction: float = _RAW_FRACTION
) -> list[Record]:
    """The newest turns that fit their share of the budget, at least one; oldest first."""
    room = total_tokens * raw_tail_fraction
    kept = 0
    for turn in reversed(raw_turns):
        room -= sum(map(_tokens, _sides(turn)))
        if room < 0 and kept:
            break
        kept += 1
    return raw_turns[len(raw_turns) - kept :]


def render_boot_window(
    raw_turns: list[Record],
    chunks_by_level: dict[Any, list[Record]],
    total_tokens: int = 40000,
    raw_tail_fraction: float = _RAW_FRACTION,
) -> list[Record]:
    """Messages for a model: one of summaries, then a pair for each recent turn."""
    tail = raw_tail(raw_turns, total_tokens, raw_tail_fraction)
    return _render(tail, chunks_by_level, total_tokens, raw_tail_fraction)


def window(c: Any, space: Any, chat_id: str, total_tokens: int = 40000) -> Record:
    """Load and render a chat's history: {messages, minSeq}, minSeq being its first raw turn."""
    turns = _newest(c, space, chat_id, "agent_turns", _WINDOW_TURNS, projection=_TURN_FIELDS)
    tail = raw_tail(turns[::-1], total_tokens)
    chunks: dict[int, list[Record]] = {}
    if tail and tail[0]["seq"] > 1:
        for level in range(1, _WINDOW_LEVELS + 1):
            options = {"filter": {"level": level}, "projection": _CHUNK_FIELDS}
            chunks[level] = _newest(c, space, chat_id, "agent_chunks", _WINDOW_CHUNKS, **options)
            if len(chunks[level]) < _WINDOW_CHUNKS:
                break  # this level already reaches back to the first turn
        tail = _from_chunk_boundary(tail, chunks[1])
    return {
        "messages": _render(tail, chunks, total_tokens, _RAW_FRACTION),
        "minSeq": tail[0]["seq"] if tail else 1,
    }


def build_turn(
    *,
    user_text: str,
    outcome: Record,
    think: str = "",
    effects: list[Any] | None = None,
    message_ids: list[str] | None = None,
    trace_ref: str = "",
    user_name: str = "",
    from_agent: str = "",
    llm: Record | None = None,
) -> Record:
    """The body of a turn to log; `outcome` is {replies, stop}."""
    stop = outcome.get("stop", "done")
    optional = {
        "think": think,
        "effects": effects,
        "messageIds": message_ids,
        "traceRef": trace_ref,
        "userName": user_name,
        "fromAgent": from_agent,
    }
    return {
        "userText": user_text,
        "replies": list(outcome.get("replies") or []),
        "interrupted": stop == "break_hard",
        "llm": {"stopReason": stop, **(llm or {})},
        **{field: value for field, value in optional.items() if value},
    }


@span(kind="mutator")
def log_turn(c: Any, space: Any, chat_id: str, turn: Record) -> Record:
    """Append a turn unless a recent one has its traceRef: {seq, appended}."""
    if trace_ref := turn.get("traceRef"):
        log, fields = c.chat_log(space, chat_id)["objectId"], {"seq": 1, "traceRef": 1}
        for logged in c._query(
            space, log, "agent_turns", sort=["-id"], limit=50, projection=fields
        ):
            if logged.get("traceRef") == trace_ref:
                return {"seq": logged["seq"], "appended": False}
    return {"seq": c.append_turn(space, chat_id, turn)["seq"], "appended": True}


def main(args: Record) -> Record:
    """Log the turn of a conversation that failed or was interrupted; the host calls this.

    `asked` holds the texts that it was given, and `posted` its messages as {id, text}. `status` is
    error, interrupted (by a person) or lost (in a crash), and `notice` is what the chat was told.
    """
    check_keys(args, _FACTS, "the arguments")
    by_person = args["status"] == "interrupted"
    replies = [message["text"][:4000] for message in args["posted"][-20:]]
    turn = build_turn(
        user_text="\n\n".join(args["asked"])[:50_000],
        outcome={
            "replies": replies if by_person else [*replies, args["notice"]],
            "stop": "break_hard" if by_person else "error",
        },
        trace_ref=args["traceRef"],
        from_agent=args["agentName"],
    )
    turn["messageIds"] = [message["id"] for message in args["posted"]]
    turn["interrupted"] = args["status"] != "error"
    return log_turn(use("agent:any@v1"), args["space"], args["chatId"], turn)


def _newest(
    c: Any, space: Any, chat_id: str, dataset: str, limit: int, **options: Any
) -> list[Record]:
    if limit <= 0:  # the wire reads a limit of 0 as "everything"
        return []
    log = c.chat_log(space, chat_id)["objectId"]
    # An id is the padded seq, so this is the order of seq, on the primary key.
    records = c._query(space, log, dataset, sort=["-id"], limit=limit, **options)
    return list(use("origins@v1").without_forgotten(c, records, log))


def _from_chunk_boundary(tail: list[Record], chunks: list[Record]) -> list[Record]:
    """Start the raw turns where a summary ends, unless that costs over a quarter of them.

    No turn then falls between the summaries and the raw turns, and the window's start stays put
    for a whole batch of turns, which is what lets a provider's prompt cache hit.
    """
    first = tail[0]["seq"]
    for chunk in chunks:
        if chunk["fromSeq"] < first <= chunk["toSeq"]:
            later = [turn for turn in tail if turn["seq"] > chunk["toSeq"]]
            return later if 4 * len(later) >= 3 * len(tail) else tail
    return tail


def _render(
    tail: list[Record], chunks_by_level: dict[Any, list[Record]], total: int, fraction: float
) -> list[Record]:
    share = int(total * fraction)
    messages = []
    room = total
    for turn in tail:
        asked, answered = _sides(turn)
        if len(tail) == 1:  # it is kept whatever its size
            asked = _llm().clip(asked, max(share // 2, share - _tokens(answered)))
            answered = _llm().clip(answered, share - _tokens(asked))
        room -= _tokens(asked) + _tokens(answered)
        messages += [_message("user", asked), _message("assistant", answered)]
    first_raw = tail[0].get("seq") if tail else None
    lines = _chunk_lines(chunks_by_level, first_raw, room - _tokens(_CHUNKS_HEADING))
    if lines:
        messages.insert(0, _message("user", "\n".join([_CHUNKS_HEADING, *lines])))
    return messages


def _chunk_lines(
    chunks_by_level: dict[Any, list[Record]], first_raw: int | None, room: int
) -> list[str]:
    """The finest and newest summaries that fit in `room` tokens, oldest first."""
    candidates = [
        (int(level), chunk)
        for level in sorted(chunks_by_level, key=int)
        for chunk in sorted(chunks_by_level[level], key=lambda chunk: -chunk["seq"])
        if int(level) > 1 or first_raw is None or chunk["toSeq"] < first_raw
    ]
    chosen = []
    for level, chunk in candidates:
        covers = f"{'turns' if level == 1 else 'chunks'} {chunk['fromSeq']}-{chunk['toSeq']}"
        line = f"- {chunk['summary']} (chunk {chunk['seq']}, level {level}, {covers})"
        room -= _tokens(line + "\n")
        if room < 0:
            break
        chosen.append((ts_s(chunk.get("periodStart")) or 0, -level, chunk["seq"], line))
    return [entry[-1] for entry in sorted(chosen)]


def _sides(turn: Record) -> tuple[str, str]:
    """What each side said. Providers refuse blank text, so silence is spelled out."""
    asked = (turn.get("userText") or "").strip()
    answered = "\n\n".join(turn.get("replies") or ()).strip()
    if turn.get("interrupted"):
        answered = f"{answered}\n\n[Stopped before finishing.]".lstrip()
    return asked or "[No message: you posted the next one unprompted.]", answered or "[No reply.]"


@cache
def _llm() -> Any:
    return use("llm@v1")


def _tokens(text: str) -> int:
    return int(_llm().tokens(text))


def _message(role: str, text: str) -> Record:
    return {"role": role, "parts": [{"type": "text", "text": text}]}
