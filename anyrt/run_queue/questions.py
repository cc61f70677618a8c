"""Questions that runs ask a person. Each is answered at most once, and closes with its run."""

import hashlib
import unicodedata
from typing import Literal

import msgspec
from msgspec import Struct

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.run_queue import entries, waits
from anyrt.run_queue.entries import Refused
from anyrt.run_queue.waits import Caller
from anyrt.store.engines.db import Row, Tx

CHANGED = "questions"  # what `Database.follow` hears of when one is asked, answered or closed
MAX_ANSWER_BYTES = 2**20

_COLUMNS = "id, run, state, asked_at, closed_at, answer, doc"
_OF_RUN = "FROM runs WHERE runs.id = questions.run"
_SELECT = f"SELECT {_COLUMNS}, message_id, (SELECT program {_OF_RUN}) FROM questions"
_IN_SPACE = f"(SELECT space {_OF_RUN}) = :space"


class Asked(Struct, frozen=True, kw_only=True):
    kind: Literal["ask", "permission", "budget"] = "ask"
    text: str
    choices: list[str] | None = None  # with none, any answer will do


class Question(Asked, frozen=True, kw_only=True):
    id: str
    run_id: str
    program: str
    state: Literal["open", "answered", "closed"]
    asked_at: float
    closed_at: float | None
    answer: Json
    message_id: str | None  # in the chat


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
    question = get(tx, question_id)
    if question.state != "open":
        waits.finish(tx, caller)
    return question


def answer(tx: Tx, question_id: str, given: Json) -> Question:
    """Gives the question with its answer, which is spelled as the choice is."""
    entries.get(tx, get(tx, question_id).run_id, lock=True)  # as all that change a question do
    if (question := get(tx, question_id)).state != "open":
        was = "answered already" if question.state == "answered" else "closed"
        raise Refused("question_closed", f"the question {question_id} has been {was}")
    if len(chosen := encode(choice_of(given, question.choices))) > MAX_ANSWER_BYTES:
        raise Refused("too_large", f"an answer is at most {MAX_ANSWER_BYTES >> 20} MiB")
    sql = "UPDATE questions SET state = 'answered', answer = ?, closed_at = ? WHERE id = ?"
    tx.execute(sql, (chosen.decode(), tx.now(), question_id))
    waits.wake(tx, [question_id])
    tx.notify(CHANGED)
    return msgspec.structs.replace(question, state="answered", answer=decode(chosen))


def choice_of(given: Json, choices: list[str] | None) -> Json:
    """The choice that was meant, whatever the letter case and the spacing."""
    if choices and given in choices:
        return given
    typed = _plain(given if isinstance(given, str) else encode(given).decode())
    if choices is None:
        if given is None or not typed:
            raise Refused("invalid", "the answer is empty")
        return given
    if len(meant := {each for each in choices if _plain(each) == typed}) != 1:
        raise Refused("invalid", f"the answer must be one of: {', '.join(choices)}")
    return meant.pop()


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def close_all(tx: Tx, run_id: str) -> None:
    sql = "UPDATE questions SET state = 'closed', closed_at = ? WHERE run = ? AND closed_at IS NULL"
    if closed := tx.rows(f"{sql} RETURNING id", (tx.now(), run_id)):
        waits.wake(tx, [each for (each,) in closed])  # other runs may wait for one
        tx.notify(CHANGED)


def find(tx: Tx, question_id: str) -> Question | None:
    sql = f"{_SELECT} WHERE id = ?"
    row = tx.row(sql, (question_id.replace("\0", ""),))
    return _question(row) if row else None


def get(tx: Tx, question_id: str) -> Question:
    if (question := find(tx, question_id)) is None:
        raise Refused("unknown_question", f"there is no question {question_id[:80]!r}")
    return question


def list_open(tx: Tx, space: str, limit: int, run_id: str = "", after: str = "") -> list[Question]:
    """Oldest first, from the one that follows the question `after`."""
    values: Object = {"space": space, "run": run_id.replace("\0", "")}
    # `closed_at` says what `state` does, and leaves the planner only the index of runs.
    which = "run = :run AND closed_at IS NULL" if run_id else "state = 'open'"
    if after:
        values |= {"at": get(tx, after).asked_at, "id": after}
        which += " AND asked_at >= :at AND (asked_at > :at OR id > :id)"
    sql = f"{_SELECT} WHERE {which} AND {_IN_SPACE} ORDER BY asked_at, id LIMIT {limit}"
    return list(map(_question, tx.rows(sql, values)))


def count_open(tx: Tx, space: str) -> int:
    sql = f"SELECT count(*) FROM questions WHERE state = 'open' AND {_IN_SPACE}"
    return int(tx.value(sql, {"space": space}))


def list_unshown(tx: Tx, space: str, limit: int) -> list[Question]:
    """Those that the chat lacks, or shows in an earlier state."""
    sql = f"{_SELECT} WHERE shown <> state AND {_IN_SPACE} ORDER BY asked_at LIMIT {limit}"
    return list(map(_question, tx.rows(sql, {"space": space})))


def mark_shown(tx: Tx, question: Question, message_id: str | None) -> None:
    sql = "UPDATE questions SET shown = ?, message_id = ? WHERE id = ?"
    tx.execute(sql, (question.state, message_id, question.id))


def _question(row: Row) -> Question:
    question_id, run_id, state, asked_at, closed_at, given, doc, message_id, program = row
    return Question(
        id=question_id,
        run_id=run_id,
        program=program,
        state=state,
        asked_at=asked_at,
        closed_at=closed_at,
        answer=given and decode(given),
        message_id=message_id,
        **decode(doc),
    )
