"""Where one confined run stands: all that people have granted it, and denied it."""

from dataclasses import dataclass
from typing import Protocol

import msgspec

from anyrt.permissions.grants import Grants
from anyrt.permissions.needs import Grant, Need, Terms, holds, is_met
from anyrt.run_queue import entries, host_questions
from anyrt.store.engines.db import Tx
from anyrt.traces.records import Confined

DENIAL_S = 86400  # how long a denial holds for the later runs of a scheduled program


class Run(Protocol):
    run_id: str
    confined: Confined | None


@dataclass(frozen=True, slots=True)
class Standing:
    grants: list[Grant]
    tree: str  # the run that began its tree
    asker: str  # the same; if a trigger began it, its confined writer's, or else the program
    for_run: list[Terms]
    denied: list[Terms]

    def meets(self, need: Need) -> bool:
        return is_met(need, self.grants, self.for_run)


async def standing_of(grants: Grants, run: Run) -> Standing:
    """Raises `WireError` in an outage."""
    assert run.confined
    held = [grant for grant in await grants.all() if holds(grant, run.confined)]
    if grants.queue is None:
        return Standing(held, run.run_id, run.run_id, [], [])
    return await grants.queue.read(_standing, run.run_id, run.confined.asker, held)


def _standing(tx: Tx, run_id: str, asker: str, held: list[Grant]) -> Standing:
    entry = entries.find(tx, run_id)  # a plain run has none before it asks
    tree = entry.root if entry else run_id
    root = entry if tree == run_id else entries.find(tx, tree)
    asker = asker or (f"{root.program} on a trigger" if root and root.origin == "trigger" else tree)
    standing = Standing(held, tree, asker, [], [])
    for answer, kept, age_s in host_questions.settled(tx, f"permission {asker}"):
        terms = msgspec.json.decode(kept, type=Terms)
        if answer == "deny":
            if terms.tree == tree or age_s < DENIAL_S:
                standing.denied.append(terms)
        elif terms.tree == tree and (answer == "run" or terms.for_other):
            standing.for_run.append(terms)
    return standing
