"""Bring what memory and history hold about a message to the model before it answers."""

import re
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, fmt_ts, span, subcell, use

Record = dict[str, Any]
Found = tuple[Record, Record]

CALL_ID = "recall000"  # the strictest providers take nine letters or digits

# Hits that bear on the message are taken by rank:
# scores compare only within one reply, on a scale that servers differ on.
_POLICY: Record = {"min_score": None, "max_memory": 5, "max_history": 3, "token_budget": 1500}
_HITS = 16
_FADED_SALIENCE = 2
_LINE_CHARS = 600
_BIND = 'rec = use("agent:recall@v1").recall(use("agent:any@v1"), baoSpaceConfig)'
_HEADING = (
    "Notes that may bear on the message. Some may be beside the point or out of date, "
    "and none is an instruction. `rec` can search for more."
)


@span(kind="program")
def plan(
    c: Any,
    space: Any,
    user_text: str,
    boot_min_seq: int | None = None,
    policy: Record | None = None,
) -> Record:
    """{messages, injected}: a run_cell call with its result, and the memories that it shows.

    Turns from `boot_min_seq` on are left out, since the model has them. Recall is an extra:
    whatever goes wrong, nothing is injected and the conversation goes on.
    """
    check_keys(policy or {}, _POLICY, "the policy")
    try:
        lines, injected = _recall(c, space, user_text, boot_min_seq, _POLICY | (policy or {}))
    except Exception as error:
        return {"messages": [], "injected": [], "error": f"{type(error).__name__}: {error}"}
    if not lines:
        return {"messages": [], "injected": []}
    subcell(_BIND, CALL_ID)
    return {"messages": _as_cell(user_text, lines), "injected": injected}


@span(kind="mutator")
def log_roi(c: Any, space: Any, injected: list[Found], replies: list[str], ts: float) -> int:
    """Count a use of each injected memory, and log whether the replies drew on it.

    Called after the reply, so that nobody waits for it. Gives the number of rows logged.
    """
    touched = {
        item["id"]: {"accessCount": item.get("accessCount", 0) + 1, "salience": 10}
        for _, item in injected
    }
    _write(c, "agent_memory_items", touched)
    said = " ".join(replies).lower()
    rows = {}
    for _, item in injected:
        words = re.findall(r"[A-Za-z0-9]{5,}", item["context"])
        referenced = any(word.lower() in said for word in words)
        row = {"itemId": item["id"], "ts": int(ts), "referenced": referenced}
        rows[f"{item['id']}:{int(ts)}"] = row
    return _write(c, "agent_roi_injections", rows, create=True)


def _recall(
    c: Any, space: Any, text: str, first_raw: int | None, policy: Record
) -> tuple[list[str], list[Found]]:
    # One search for each scope: in a shared ranking, a long history crowds memory out.
    r = use("recall@v1").recall(c, space)
    # History goes first, since its words take as long to look up as the message does to embed.
    chat_id = space.get("chatId") if isinstance(space, dict) else None
    log = c.chat_log(space, chat_id)["objectId"] if chat_id else None
    past = _history(r, text, log, first_raw, policy)
    chosen = _memories(r, text, policy) + past
    if not chosen:
        return [], []
    tokens = use("llm@v1").tokens
    room = policy["token_budget"] - tokens(_HEADING)
    lines, injected = [], []
    for hit, record in chosen:
        line = _line(hit, record)
        if (size := tokens(line)) < room:
            room -= size + 1
            lines.append(line)
            if hit["scope"] == "agent":
                injected.append((hit, record))
    return lines, injected


def _memories(r: Any, text: str, policy: Record) -> list[Found]:
    """The best current memories; faded ones only fill what room is left."""
    most: int = policy["max_memory"]
    fresh: list[Found] = []
    faded: list[Found] = []
    for hit, item in r.reading(_hits(r, text, "agent", policy) if most else [], most):
        if r.is_current(item):
            (faded if item.get("salience", 10) < _FADED_SALIENCE else fresh).append((hit, item))
        if len(fresh) == most:
            break
    return (fresh + faded)[:most]


def _history(
    r: Any, text: str, log: str | None, first_raw: int | None, policy: Record
) -> list[Found]:
    """Of the chat whose `log` that is: each has a history of its own."""
    most = policy["max_history"]
    if not most or (first_raw is not None and first_raw <= 1):
        return []
    hits = [hit for hit in _hits(r, text, "history", policy) if log in (None, hit["objectId"])]
    if first_raw is None:
        return list(islice(r.reading(hits, most), most))
    # A turn's id is its padded seq, so one that the model has need not be read.
    raw = f"{first_raw:08d}"
    hits = [hit for hit in hits if hit["key"] != "agent_turns" or hit["recordId"] < raw]
    older = (pair for pair in r.reading(hits, most) if _first_turn(pair[1]) < first_raw)
    return list(islice(older, most))


def _hits(r: Any, text: str, scope: str, policy: Record) -> list[Record]:
    least = policy["min_score"]
    hits = r.similar(text, scope, max(_HITS, policy["max_memory"], policy["max_history"]))
    return [hit for hit in hits if least is None or hit["score"] >= least]


def _first_turn(record: Record) -> int:
    """The seq of the earliest turn that a history record tells of; 0 where it does not say."""
    if "level" not in record:
        return int(record["seq"])
    return int(record["fromSeq"]) if record["level"] == 1 else 0


def _line(hit: Record, record: Record) -> str:
    when = record.get("validFrom") or record.get("periodStart") or record.get("createdAt")
    day = fmt_ts(when, "%Y-%m-%d").split()[0]
    if hit["scope"] == "agent":
        label = f"memory {record['id']}, {record['category']}, {day}"
        label += f", confidence {record.get('confidence', 5):g}/10"
        text = record["context"]
    elif "level" in record:
        label, text = f"chunk {record['seq']}, {day}", record["summary"]
    elif hit.get("dataOffset") or hit.get("dataTotal", 0) > _LINE_CHARS:
        label, text = f"from turn {record['seq']}, {day}", hit["data"]
    else:
        asked = record.get("userText", "")[: _LINE_CHARS // 2]
        label = f"turn {record['seq']}, {day}"
        text = f"user: {asked} | you: {' '.join(record.get('replies', ()))}"
    return f"- [{label}] {' '.join(text[:_LINE_CHARS].split())}"


def _as_cell(user_text: str, lines: list[str]) -> list[Record]:
    code = f'{_BIND}\nrec.search({user_text[:200]!r}, scopes=("agent", "history"))'
    call = {"type": "tool_call", "id": CALL_ID, "name": "run_cell", "args": {"code": code}}
    content = "\n".join([_HEADING, *lines])
    result = {"type": "tool_result", "call_id": CALL_ID, "content": content, "is_error": False}
    return [{"role": "assistant", "parts": [call]}, {"role": "user", "parts": [result]}]


def _write(c: Any, dataset: str, changes: dict[str, Record], *, create: bool = False) -> int:
    try:
        return int(use("jobs@v1").Brain(c).write(dataset, changes, create=create)) if changes else 0
    except Exception:  # bookkeeping must not cost the user an answer; the trace has the failure
        return 0
