"""Questions that the host asks on a run's behalf, of permission or of budget.

Each has an `asker`, which many runs may share, and `terms`, which say what it is about. A run does
not ask what its asker has open already. It waits for that question, and then decides again.
"""

import time

from msgspec import Struct

from anyrt.protocol.values import Object, encode
from anyrt.run_queue import questions, waits
from anyrt.run_queue.questions import Asked, Question
from anyrt.run_queue.waits import Caller
from anyrt.store.engines.db import Tx

PATIENCE_S = 86400.0
MAX_OPEN = 3  # of one asker
_EXPIRED = "null"  # the `answer` of one that was closed because nobody answered


class Asking(Struct, frozen=True, kw_only=True):
    text: str
    choices: tuple[str, ...]
    asker: str
    terms: str = ""
    about: str = ""  # what else an answer is bound to, beside the run, its call and the text
    until: float | None = None  # when it is closed unanswered, if not after `PATIENCE_S`


def put(tx: Tx, caller: Caller, question_id: str, asked: Asked, asking: Asking) -> Question:
    """The question that the caller is to wait for: its own, asked now or before, or another's.

    One that it asked before is withdrawn if it now reads otherwise, as after a change of limit.
    """
    tx.lock(f"asker {asking.asker}")
    sql = "SELECT id FROM questions WHERE run = ? AND closed_at IS NULL AND asker = ? AND id <> ?"
    for (outdated,) in tx.rows(sql, (caller.run_id, asking.asker, question_id)):
        _close(tx, outdated, None)
    sql = "DELETE FROM questions WHERE id = ? AND state = 'closed' AND answer IS NULL"
    tx.execute(sql, (question_id,))  # it was withdrawn, and is needed again
    if not (question := questions.find(tx, question_id) or _shared(tx, caller, asking)):
        row = question_id, caller.run_id, "open", tx.now(), encode(asked).decode()
        columns = "id, run, state, asked_at, doc, asker, terms"
        tx.insert(f"questions ({columns})", [(*row, asking.asker, asking.terms)])
        tx.notify(questions.CHANGED)
        question = questions.get(tx, question_id)
    waits.begin(tx, caller, question.id, waits_for(question, asking))
    return question


def waits_for(question: Question, asking: Asking) -> Object:
    until = asking.until or question.asked_at + PATIENCE_S
    return {"kind": "question", "id": question.id, "until": until}


def look(tx: Tx, question: Question, asking: Asking) -> Question:
    """The question, which is closed if its time is up.

    Call it after `put` has committed. It waits for an answer that is being written, which may have
    missed that the caller is to be woken.
    """
    tx.execute(f"SELECT 1 FROM questions WHERE id = ? {tx.dialect.for_update}", (question.id,))
    if time.time() >= waits_for(question, asking)["until"]:
        _close(tx, question.id, _EXPIRED)
    return questions.get(tx, question.id)


def withdraw(tx: Tx, caller: Caller, question_ids: list[str]) -> list[Question]:
    """The caller waits no more. Gives these questions of its own, of which none is open now."""
    waits.finish(tx, caller)
    for question_id in question_ids:
        _close(tx, question_id, None)
    return [found for each in question_ids if (found := questions.find(tx, each))]


def settled(tx: Tx, asker: str) -> list[tuple[str, str, float]]:
    """The answer, the terms and the age of each that got no `once`; `deny` if it expired."""
    sql = "SELECT answer, terms, closed_at FROM questions WHERE asker = ? AND answer <> '\"once\"'"
    now = tx.now()
    return [
        ("deny" if answer == _EXPIRED else answer.strip('"'), terms, now - at)
        for answer, terms, at in tx.rows(sql, (asker,))
    ]


def terms_of(tx: Tx, question_id: str) -> str:
    return str(tx.value("SELECT terms FROM questions WHERE id = ?", (question_id,)))


def wake_all(tx: Tx, kind: str) -> None:
    """Have the runs that wait for questions of this kind decide again."""
    sql = "SELECT id FROM questions WHERE state = 'open' AND asker LIKE ?"
    waits.wake(tx, [each for (each,) in tx.rows(sql, (f"{kind} %",))])


def _shared(tx: Tx, caller: Caller, asking: Asking) -> Question | None:
    sql = (
        "SELECT id, terms FROM questions WHERE asker = ? AND closed_at IS NULL AND run <> ?"
        " ORDER BY asked_at"
    )
    others = tx.rows(sql, (asking.asker, caller.run_id))
    alike = [row for row in others if row[1] == asking.terms or len(others) >= MAX_OPEN]
    return questions.get(tx, alike[0][0]) if alike else None


def _close(tx: Tx, question_id: str, answer: str | None) -> None:
    if tx.execute(
        "UPDATE questions SET state = 'closed', closed_at = ?, answer = ?"
        " WHERE id = ? AND state = 'open'",
        (tx.now(), answer, question_id),
    ).rowcount:
        waits.wake(tx, [question_id])
        tx.notify(questions.CHANGED)
