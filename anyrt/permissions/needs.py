"""What a call needs, and whether that has been allowed or denied. No I/O."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from anyrt.permissions.rules import Rule, parse_rule
from anyrt.traces.records import Confined

CHAT = "chat"  # the holder of the chat agent's grants
PROGRAM = "program:"  # and a program's spec: the holder of that program's
MAX_DENIALS = 3  # after so many, a run asks nothing more


@dataclass(frozen=True, kw_only=True, slots=True)
class Need:
    """Something that a confined run does only if a person has allowed it.

    The needs of one call or batch that have the same `what` make one question. Text that a program
    chose goes through `wording.line` or `wording.block` first.
    """

    what: str  # completes "… asks to", as in "read from example.com"
    shown: str  # all that is to be done; an approval holds for exactly this text
    rules: tuple[Rule, ...] = ()  # grants of these meet it; with none, `always` is no choice
    holder: str | None = None  # for whom it is asked, if not for this run
    replaces: float | None = None  # of a program's save: when the source before it was written
    # Whether it is met in some other way, which is slower to find out.
    unless: Callable[[], Awaitable[bool]] | None = field(default=None, compare=False)


class Grant(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    rule: str
    holder: str | None = None  # with none, it holds for every run
    source: Literal["person", "config", "key"] = "person"
    at: float | None = None  # when the person was asked, or added it
    run_id: str | None = None  # that asked
    key: str | None = None  # the secret that it comes with


class Terms(Struct, frozen=True):
    """What a question of permission is about, as it is kept with the question."""

    what: str
    rules: tuple[str, ...]
    holder: str  # of the grant that `always` makes
    for_other: bool  # the holder is not the run's own, so `always` includes `run`
    tree: str  # the run that began the asker's tree


def holds(grant: Grant, confined: Confined) -> bool:
    """A program's grant lapses once a confined run has rewritten any code that the run loaded."""
    if grant.holder is None:
        return True
    is_current = grant.holder == CHAT or confined.written_at <= (grant.at or 0)
    return grant.holder in confined.holders and is_current


def is_met(need: Need, grants: Iterable[Grant], for_run: Sequence[Terms] = ()) -> bool:
    """`grants` hold for the run, and `for_run` are the questions that were answered `run`."""
    if any(terms.what == need.what for terms in for_run if not need.holder):
        return True
    texts = [grant.rule for grant in grants if not (need.holder and grant.holder)]
    texts += [rule for terms in for_run for rule in terms.rules if not need.holder]
    rules = list(map(parse_rule, texts))
    return all(any(rule.covers(each) for rule in rules) for each in need.rules or [None])


def granted_to_save(need: Need, grants: Sequence[Grant], run_id: str) -> float | None:
    """When this run was granted the hosts of a program that it now saves again, if it was.

    The run may use those hosts itself, so its new source takes that date and keeps the grants.
    That would also keep any later grant to a program, so all of those must be this run's too.
    """
    if need.replaces is None:
        return None
    own = [each for each in grants if (each.holder, each.run_id) == (need.holder, run_id)]
    dates = [
        max((each.at or 0 for each in own if parse_rule(each.rule).covers(rule)), default=0)
        for rule in need.rules
    ]
    at = min(dates, default=0)
    later = (each for each in grants if each.holder != CHAT and (each.at or 0) >= at)
    is_kept = at and need.replaces <= at and all(each.run_id == run_id for each in later)
    return at if is_kept else None


def is_denied(need: Need, denied: Sequence[Terms]) -> bool:
    """Whoever may not read from a host may not write to it either."""
    lesser = (parse_rule(rule) for terms in denied if not terms.for_other for rule in terms.rules)
    return (
        len(denied) >= MAX_DENIALS
        or any(terms.what == need.what for terms in denied)
        or any(rule.covers(each) for each in lesser for rule in need.rules)
    )
