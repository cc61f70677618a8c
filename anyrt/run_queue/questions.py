"""Questions that runs ask a person. Each is answered at most once, and closes with its run."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.run_queue import waits
from anyrt.run_queue.entries import Refused, get
from anyrt.run_queue.waits import Caller
from anyrt.store.engines.db import Row, Tx

CHANGED = "questions"  # what `Database.follow` hears of when one is asked, answered or closed

_COLUMNS = "id, run, state, asked_at, closed_at, answer, doc"


class Asked(Struct, frozen=True, kw_only=True):
    kind: Literal["ask", "permission", "budget"] = "ask"
    text: str
    choices: list[str] | None = None  # with none, any answer will do


class Question(Asked, frozen=True, kw_only=True):
    id: str
    run_id: str
    state: Literal["open", "answered", "closed"]
    asked_at: float
    closed_at: float | None
    answer: Json


def id_for(caller: Caller) -> str:
    return "q_" + hashlib.sha256(f"{caller.run_id}:{caller.seq}".encode()).hexdigest()[:16]


def ask(tx: Tx, caller: Caller, asked: Asked, waits_for: Object | None) -> Question:
    """Ask it, unless this call has. If `waits_for` is None, the time is up and it is closed."""
    question_id = id_for(caller)
    waits.begin(tx, caller, question_id, waits_for)
    if find(tx, question_id) is None:
        row = question_id, caller.run_id, "open", tx.now(), None, None, encode(asked).decode()
        tx.insert(f"questions ({_COLUMNS})", [row])
        tx.notify(CHANGED)
    if waits_for is None:
        close_all(tx, caller.run_id)
    question = find(tx, question_id)
    assert question
    if question.state != "open":
        waits.finish(tx, caller)
    return question


def answer(tx: Tx, question_id: str, given: Json) -> Question:
    """Gives the question with its answer, which is spelled as the choice is."""
    if (question := find(tx, question_id)) is None:
        raise Refused("unknown_question", f"there is no question {question_id[:80]!r}")
    get(tx, question.run_id, lock=True)
    chosen = encode(choice_of(given, question.choices)).decode()
    if not tx.execute(
        "UPDATE questions SET state = 'answered', answer = ?, closed_at = ?"
        " WHERE id = ? AND state = 'open'",
        (chosen, tx.now(), question_id),
    ).rowcount:
        was = "answered already" if _state(tx, question_id) == "answered" else "closed"
        raise Refused("question_closed", f"the question {question_id} has been {was}")
    waits.wake(tx, [question_id])
    tx.notify(CHANGED)
    return msgspec.structs.replace(question, state="answered", answer=decode(chosen))


def choice_of(given: Json, choices: list[str] | None) -> Json:
    """The choice that was meant, whatever the letter case and the spaces around it."""
    if choices is None or given in choices:
        return given
    typed = given.strip().casefold() if isinstance(given, str) else encode(given).decode()
    if len(meant := [each for each in choices if each.strip().casefold() == typed]) != 1:
        raise Refused("invalid", f"the answer must be one of: {', '.join(choices)}")
    return meant[0]


def close_all(tx: Tx, run_id: str) -> None:
    sql = "UPDATE questions SET state = 'closed', closed_at = ? WHERE run = ? AND closed_at IS NULL"
    if tx.execute(sql, (tx.now(), run_id)).rowcount:
        tx.notify(CHANGED)


def find(tx: Tx, question_id: str) -> Question | None:
    sql = f"SELECT {_COLUMNS} FROM questions WHERE id = ?"
    row = tx.row(sql, (question_id.replace("\0", ""),))
    return _question(row) if row else None


def list_open(tx: Tx, limit: int) -> list[Question]:
    """Oldest first."""
    sql = f"SELECT {_COLUMNS} FROM questions WHERE state = 'open' ORDER BY asked_at LIMIT ?"
    return list(map(_question, tx.rows(sql, (limit,))))


def _state(tx: Tx, question_id: str) -> str:
    return str(tx.value("SELECT state FROM questions WHERE id = ?", (question_id,)))


def _question(row: Row) -> Question:
    question_id, run_id, state, asked_at, closed_at, given, doc = row
    return Question(
        id=question_id,
        run_id=run_id,
        state=state,
        asked_at=asked_at,
        closed_at=closed_at,
        answer=given and decode(given),
        **decode(doc),
    )
