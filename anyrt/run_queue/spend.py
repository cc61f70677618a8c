"""What has been spent on models: an account for each day, and for each tree of runs with a limit.

A call takes a *hold* before it is sent, for the most that it may cost, and swaps it for its real
cost afterwards. It gets one only while the accounts and the other holds are under the limits, so
calls that are made at once pass a limit by no more than one call does. A hold that is no longer
renewed belonged to a process that died, and counts as spent, at its estimate.
"""

import math
from typing import Literal, NamedTuple

from anyrt.protocol.values import decode
from anyrt.run_queue import questions
from anyrt.store.engines.db import Tx

HOLD_S = 30  # unless it is renewed
_KEPT_S = 3 * 86400

# The choices at the day's limit. The first is followed by the new limit.
RAISE_TO, NO_LIMIT, STOP = "raise to $", "no limit today", "stop"

# `run` and `day` name the limit that has been reached. `busy`: other calls may be about to.
Verdict = Literal["go", "busy", "run", "day"]


class Hold(NamedTuple):
    id: str
    run_id: str
    token: str  # of the run's attempt; empty if it has no row
    most_usd: float
    estimate_usd: float


class Standing(NamedTuple):
    spent_usd: float
    estimated_usd: float  # the part of it that is an estimate
    held_usd: float
    limit_usd: float
    limit_set_at: float = 0  # by `set_limit`


def verdict(day: Standing, tree: Standing | None) -> Verdict:
    if tree and tree.spent_usd >= tree.limit_usd:
        return "run"
    if day.spent_usd >= day.limit_usd:
        return "day"
    is_busy = any(each and each.spent_usd + each.held_usd >= each.limit_usd for each in (day, tree))
    return "busy" if is_busy else "go"


def reserve(
    tx: Tx, hold: Hold, day: str, per_day: float, per_run: float | None
) -> tuple[Verdict, Standing]:
    """Take the hold if the verdict is `go`. Also gives the account that the verdict is about."""
    tx.lock("spend")
    tx.execute("DELETE FROM spend_holds WHERE id = ?", (hold.id,))  # this may be a second try
    tx.execute(  # those of an attempt that crashed
        "UPDATE spend_holds SET expires = :now WHERE run = :run AND token <> :token"
        " AND expires > :now",
        {"run": hold.run_id, "token": hold.token, "now": tx.now()},
    )
    root = None if per_run is None else _root(tx, hold.run_id)
    today = of_day(tx, day, per_day)
    tree = _standing(tx, root, per_run) if root and per_run else None
    if (found := verdict(today, tree)) == "go":
        row = *hold, day, root, tx.now() + HOLD_S
        tx.insert("spend_holds (id, run, token, most, estimate, day, tree, expires)", [row])
    return found, tree if tree and found == "run" else today


def renew(tx: Tx, hold_id: str) -> None:
    tx.execute("UPDATE spend_holds SET expires = ? WHERE id = ?", (tx.now() + HOLD_S, hold_id))


def settle(tx: Tx, hold_id: str, usd: float, *, estimated: bool) -> None:
    """Does nothing the second time."""
    tx.lock("spend")
    accounts = tx.row("SELECT day, tree FROM spend_holds WHERE id = ?", (hold_id,)) or ()
    tx.execute("DELETE FROM spend_holds WHERE id = ?", (hold_id,))
    if accounts and not tx.value("SELECT 1 FROM spend WHERE account = ?", accounts[:1]):
        _prune(tx)
    for account in filter(None, accounts):
        tx.execute(
            "INSERT INTO spend (account, usd, estimated, at) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (account) DO UPDATE SET usd = spend.usd + excluded.usd,"
            " estimated = spend.estimated + excluded.estimated, at = excluded.at",
            (account, usd, usd * estimated, tx.now()),
        )


def of_day(tx: Tx, day: str, per_day: float) -> Standing:
    """Its limit is the one that a person chose last, or else `per_day`."""
    sql = "SELECT limit_usd, limit_at FROM spend WHERE account = ? AND limit_usd IS NOT NULL"
    limit, set_at = tx.row(sql, (day,)) or (per_day, 0)
    for answer in _answers(tx, day, since=set_at):
        if answer != STOP:
            limit = math.inf if answer == NO_LIMIT else max(limit, float(answer[len(RAISE_TO) :]))
    return _standing(tx, day, limit)._replace(limit_set_at=set_at)


def set_limit(tx: Tx, day: str, limit_usd: float) -> None:
    """This stands for an answer to the day's open question, whose runs then decide again."""
    tx.execute(
        "INSERT INTO spend (account, usd, estimated, at, limit_usd, limit_at)"
        " VALUES (:day, 0, 0, :now, :usd, :now)"
        " ON CONFLICT (account) DO UPDATE SET limit_usd = :usd, limit_at = :now",
        {"day": day, "usd": limit_usd, "now": tx.now()},
    )
    sql = "SELECT run FROM questions WHERE asker = ? AND state = 'open'"
    for (run_id,) in tx.rows(sql, (f"budget {day}",)):
        questions.close_all(tx, run_id)


def was_told_to_stop(tx: Tx, day: str, run_id: str) -> bool:
    """Whether a person has answered `STOP` since the run's tree began."""
    began = tx.value("SELECT created_at FROM runs WHERE id = ?", (_root(tx, run_id),))
    return STOP in _answers(tx, day, since=began or 0)


def spent_by_tree(tx: Tx, run_id: str) -> float:
    return _standing(tx, _root(tx, run_id), math.inf).spent_usd


def _answers(tx: Tx, day: str, *, since: float) -> list[str]:
    sql = "SELECT answer FROM questions WHERE asker = ? AND state = 'answered' AND closed_at > ?"
    return [decode(answer) for (answer,) in tx.rows(sql, (f"budget {day}", since))]


def _standing(tx: Tx, account: str, limit_usd: float) -> Standing:
    sql = "SELECT usd, estimated FROM spend WHERE account = ?"
    usd, estimated = tx.row(sql, (account,)) or (0, 0)
    held, lost = tx.row(
        "SELECT coalesce(sum(CASE WHEN expires > :now THEN most END), 0),"
        " coalesce(sum(CASE WHEN expires <= :now THEN estimate END), 0)"
        " FROM spend_holds WHERE day = :account OR tree = :account",
        {"now": tx.now(), "account": account},
    )
    spent, estimated = round(usd + lost, 10), round(estimated + lost, 10)
    return Standing(spent, estimated, held, limit_usd)


def _root(tx: Tx, run_id: str) -> str:
    return str(tx.value("SELECT root FROM runs WHERE id = ?", (run_id,)) or run_id)


def _prune(tx: Tx) -> None:
    """Forget past days, and the trees in which every run has ended."""
    before, unended = (tx.now() - _KEPT_S,), "SELECT root FROM runs WHERE state <> 'ended'"
    tx.execute(f"DELETE FROM spend WHERE at < ? AND account NOT IN ({unended})", before)
    tx.execute(
        f"DELETE FROM spend_holds WHERE expires < ? AND coalesce(tree, '') NOT IN ({unended})",
        before,
    )
