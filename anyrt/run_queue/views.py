"""Pages and counts of runs, for people to look at.

A page costs the same however many runs there are. It is read from an index, and a condition that
no index serves is tried on `SEARCHED_ROWS` at most.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from anyrt.protocol.values import Object
from anyrt.run_queue.entries import COLUMNS, Entry, State, entry_of
from anyrt.store.engines.db import Tx

SEARCHED_ROWS = 2000


class Place(NamedTuple):
    """Where a run stands in the order of age. The default is after every run."""

    created_at: float = math.inf
    id: str = ""


class Page(NamedTuple):
    entries: list[Entry]  # newest first
    next: Place | None  # older runs may match, even if this page is short or empty


class Selection(Struct, frozen=True, kw_only=True):
    """Runs that have ended can be selected only with their `parent`."""

    space: str
    states: Sequence[State]
    parent: str = ""
    trigger_id: str = ""
    program: str = ""
    text: str = ""  # words that are in the id, title or program, in any case
    status: str = ""  # of a run that has ended


def page(tx: Tx, which: Selection, before: Place, limit: int) -> Page:
    if which.parent:
        ranges = ["parent = :parent"]
    else:  # a partial index is used only if the query repeats its condition
        scope = "AND trigger_id = :trigger AND state <> 'ended'" if which.trigger_id else ""
        ranges = [f"state = '{state}' {scope}" for state in which.states]
    values: Object = {"parent": which.parent, "trigger": which.trigger_id, "space": which.space}
    values |= before._asdict()
    searched = SEARCHED_ROWS if which.parent or which.program or which.text else limit + 1
    older = "created_at <= :created_at AND (created_at < :created_at OR id < :id)"
    rest = f"space = :space AND {older} ORDER BY created_at DESC, id DESC LIMIT {searched}"
    entries = [
        entry_of(row)
        for each in ranges
        for row in tx.rows(f"SELECT {COLUMNS} FROM runs WHERE {each} AND {rest}", values)
    ]
    entries = sorted(entries, key=_place, reverse=True)[:searched]
    found = [entry for entry in entries if _admits(which, entry)]
    if len(found) > limit:
        return Page(found[:limit], _place(found[limit - 1]))
    return Page(found, _place(entries[-1]) if len(entries) == searched else None)


def count(tx: Tx, space: str, states: Sequence[State]) -> int:
    sql = "SELECT count(*) FROM runs WHERE state = ? AND space = ?"
    return sum(tx.value(sql, (state, space)) for state in states)


def count_children(tx: Tx, parent: str) -> list[tuple[State, str | None, int]]:
    """How many there are of each state and status."""
    sql = "SELECT state, status, count(*) FROM runs WHERE parent = ? GROUP BY state, status"
    return tx.rows(sql, (parent,))


def _place(entry: Entry) -> Place:
    return Place(entry.created_at, entry.id)


def _admits(which: Selection, entry: Entry) -> bool:
    return (
        entry.state in which.states
        and which.trigger_id in ("", entry.trigger_id)
        and which.program in ("", entry.program)
        and which.status in ("", entry.status)
        and has_words(which.text, entry.id, entry.title, entry.program)
    )


def has_words(words: str, *texts: str | None) -> bool:
    joined = " ".join(filter(None, texts)).lower()
    return all(word in joined for word in words.lower().split())
