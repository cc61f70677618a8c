"""Where each memory came from, and what has been corrected or forgotten since.

A deleted record keeps only its id, and anyone may edit or delete one on the wire. So each memory
has a row in `agent_memory_origins` that outlives it. The row holds checksums, and no text:

- `wording`, {digest, words, body, names}: of the text, of its telling words, and of its names
- `earlier`: the wordings that it had before
- `turns`: where it was said, as "<log's object id>:<seq>" or a run's id
- `saidAt`: when it was last said, confirmed or edited
- `editedAt`, `supersededAt`, `forgottenAt`, and the run that it was `forgottenIn`
- `pinned`: whether it has ever been in the profile, so that no job puts it back
- `own`: once it is deleted, the words that no other memory had
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import instant, now, ts_s

    from .ledger import Ledger

Record = dict[str, Any]

SPOKEN = ("agent_turns", "agent_chunks", "chat_messages")

_FRESH_S = 1  # a run looks again for deletions after this long
_seen: dict[str, Any] = {}


def ledger(c: Any) -> "Ledger":
    """For those who write memories. `c` is any@v1."""
    from .ledger import Ledger

    _seen.clear()
    return Ledger(c)


def without_forgotten(c: Any, records: list[Record], log: str) -> list[Record]:
    """Turns, summaries or messages, with the sentences that tell a forgotten fact taken out."""
    if not (records and (facts := forgotten(c))):
        return records
    return [facts.redacted(record, log) for record in records]


def hits_without_forgotten(c: Any, space: str, hits: list[Record]) -> list[Record]:
    """The same for the excerpts of search hits, which are judged with their whole records."""
    if not (facts := forgotten(c)):
        return hits
    shown, judged = {}, (*SPOKEN, "agent_memory_items")
    for host, key in {(hit["objectId"], hit["key"]) for hit in hits if hit["key"] in judged}:
        own = {hit["recordId"]: hit for hit in hits if (hit["objectId"], hit["key"]) == (host, key)}
        with suppress(c.AnyError):  # a hit can outlive its object
            for record in c._query(space, host, key, filter={"id": {"$in": list(own)}}):
                hit = own[record["id"]]
                if key in SPOKEN:
                    data = facts.redacted(record | {"data": hit["data"]}, host)["data"]
                    shown[id(hit)] = hit | {"data": data}
                elif not facts.hides(record):
                    shown[id(hit)] = hit
    return [shown.get(id(hit), hit) for hit in hits if id(hit) in shown or hit["key"] not in judged]


def forgotten(c: Any) -> Any:
    """The facts of all deleted memories; None if there are none."""
    moment = now()
    if moment - _seen.get("at", 0) > _FRESH_S:
        _seen.update(facts=_read_forgotten(c), at=moment)
    return _seen["facts"]


def _read_forgotten(c: Any) -> Any:
    try:
        space = c.bao_space()
    except ValueError:  # there is no agent here, and so no memory
        return None
    deleted = {"filter": {"_deletedAt": {"$gte": instant(0)}}, "includeDeleted": True}
    tombstones = c._query(space, c.get_brain()["objectId"], "agent_memory_items", **deleted)
    if not tombstones:
        return None
    from .ledger import Ledger

    return Ledger(c).forgotten({row["id"]: ts_s(row["_deletedAt"]) or 0 for row in tombstones})
