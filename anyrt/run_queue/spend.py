"""What has been spent on models: an account for each day, and for each tree of runs with a limit.

A call takes a *hold* before it is sent, for the most that it may cost, and swaps it for its real
cost afterwards. It gets one only while the accounts and the other holds are under the limits, so
calls that are made at once pass a limit by no more than one call does. A hold that is no longer
renewed belonged to a process that died, and counts as spent, at its estimate.
"""

import math
from typing import Literal, NamedTuple

from anyrt.store.engines.db import Tx

HOLD_S = 30  # unless it is renewed
_KEPT_S = 3 * 86400

# `run` and `day` name the limit that has been reached. `busy`: other calls may be about to.
Verdict = Literal["go", "busy", "run", "day"]


class Hold(NamedTuple):
    id: str
    day: str  # the name of that day's account
    run_id: str
    most_usd: float
    estimate_usd: float


class Standing(NamedTuple):
    spent_usd: float
    estimated_usd: float  # the part of it that is an estimate
    held_usd: float
    limit_usd: float


def verdict(day: Standing, tree: Standing | None) -> Verdict:
    if tree and tree.spent_usd >= tree.limit_usd:
        return "run"
    if day.spent_usd >= day.limit_usd:
        return "day"
    is_busy = any(each and each.spent_usd + each.held_usd >= each.limit_usd for each in (day, tree))
    return "busy" if is_busy else "go"


def reserve(tx: Tx, hold: Hold, per_day: float, per_run: float | None) -> tuple[Verdict, Standing]:
    """Take the hold if the verdict is `go`. Also gives the account that the verdict is about."""
    tx.lock("spend")
    tx.execute("DELETE FROM spend_holds WHERE id = ?", (hold.id,))  # this may be a second try
    root = None if per_run is None else _root(tx, hold.run_id)
    day = standing(tx, hold.day, per_day)
    tree = standing(tx, root, per_run) if root and per_run else None
    if (found := verdict(day, tree)) == "go":
        row = hold.id, hold.day, root, hold.most_usd, hold.estimate_usd, tx.now() + HOLD_S
        tx.insert("spend_holds (id, day, tree, most, estimate, expires)", [row])
    return found, tree if tree and found == "run" else day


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


def standing(tx: Tx, account: str, limit_usd: float) -> Standing:
    """`limit_usd` applies unless a person has raised this account's above it."""
    sql = "SELECT usd, estimated, raised_to FROM spend WHERE account = ?"
    usd, estimated, raised_to = tx.row(sql, (account,)) or (0, 0, None)
    held, lost = tx.row(
        "SELECT coalesce(sum(CASE WHEN expires > :now THEN most END), 0),"
        " coalesce(sum(CASE WHEN expires <= :now THEN estimate END), 0)"
        " FROM spend_holds WHERE day = :account OR tree = :account",
        {"now": tx.now(), "account": account},
    )
    spent, estimated = round(usd + lost, 10), round(estimated + lost, 10)
    return Standing(spent, estimated, held, max(limit_usd, raised_to or 0))


def spent_by_tree(tx: Tx, run_id: str) -> float:
    return standing(tx, _root(tx, run_id), math.inf).spent_usd


def raise_limit(tx: Tx, day: str, to_usd: float) -> None:
    """It is never lowered, so doing this late or twice does no harm."""
    tx.lock("spend")
    tx.execute(
        "INSERT INTO spend (account, usd, estimated, raised_to, at) VALUES (?, 0, 0, ?, ?)"
        " ON CONFLICT (account) DO UPDATE SET raised_to = excluded.raised_to"
        " WHERE coalesce(spend.raised_to, 0) < excluded.raised_to",
        (day, to_usd, tx.now()),
    )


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
