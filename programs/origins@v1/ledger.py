"""Reading and writing `agent_memory_origins`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .facts import Facts, Record, digest_of, facts_in, marks_in, marks_of, said_at, wording_of

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect, instant, now, ts_s, use

_ORIGINS, _CURSOR = "agent_memory_origins", "origins"
_KEPT = 20  # of a memory's earlier wordings, and of its turns
_BATCH = 500


class Ledger:
    said_at = staticmethod(said_at)

    def __init__(self, c: Any) -> None:
        self._c, self._brain = c, use("jobs@v1").Brain(c)
        self._place = c.bao_space(), c.get_brain()["objectId"]

    def of(self, items: list[Record]) -> dict[str, Record]:
        """The rows of memories, by id. A wording that the row does not know is somebody's edit.

        An edit makes a superseded memory current again.
        """
        rows, changes, revived = self._rows([item["id"] for item in items]), {}, {}
        superseded, profile = use("recall@v1").SUPERSEDED, use("recall@v1").PROFILE
        for item in items:
            if not (row := rows.get(item["id"])):
                changes[item["id"]] = _new_row(item, self._turns_of(item))
            elif row["wording"]["digest"] != digest_of(item):
                # `modifiedAt` is in whole seconds.
                at = min((ts_s(item["modifiedAt"]) or 0) + 1, now())
                times = dict.fromkeys(("saidAt", "editedAt"), at)
                changes[item["id"]] = _reworded(row, item) | times
                if "supersededAt" in row:
                    changes[item["id"]]["supersededAt"] = 0
                if superseded in item.get("tags", ()):
                    revived[item["id"]] = {"tags": [t for t in item["tags"] if t != superseded]}
            elif row.get("own") is not None:  # its deletion was undone
                changes[item["id"]] = {"own": None}
            if profile in item.get("tags", ()) and not (row and row.get("pinned")):
                changes.setdefault(item["id"], {})["pinned"] = True
        self._brain.write("agent_memory_items", revived)
        self._write(changes)
        return rows | {key: rows.get(key, {}) | fields for key, fields in changes.items()}

    def catch_up(self) -> None:
        """Note the memories that were written or edited by other means than memory@v1."""
        since, started = self._brain.state(_CURSOR).get("since", 0), now()
        changed = {"modifiedAt": {"$gte": instant(since)}}
        items = self._c._query(*self._place, "agent_memory_items", filter=changed)
        for start in range(0, len(items), _BATCH):
            self.of(items[start : start + _BATCH])
        if items:
            self._brain.save_state(_CURSOR, {"since": int(started) - 2})

    def created(self, item_id: str, item: Record) -> None:
        self._write({item_id: _new_row(item, self._turns_of(item) or _this_run())})

    def confirmed(self, row: Record, item: Record, candidate: Record, said: float) -> None:
        """`item` is the memory as it is about to be, and `candidate` what has said it again."""
        turns = dict.fromkeys([*row["turns"], *(self._turns_of(candidate) or _this_run())])
        fields = {"turns": list(turns)[-_KEPT:], "saidAt": max(said, row["saidAt"])}
        self._write({item["id"]: fields | _reworded(row, item)})

    def rewording(self, row: Record, item: Record) -> None:
        """A job is about to reword a memory, which is no edit of the user's."""
        self._write({item["id"]: _reworded(row, item)})

    def superseded(self, item_id: str, said: float) -> None:
        self._write({item_id: {"supersededAt": said}})

    def forgetting(self, item_id: str) -> None:
        self._write({item_id: {"forgottenAt": now(), "forgottenIn": _this_run(), "own": None}})

    def is_outdated(self, text: str, said: float) -> bool:
        """Whether a text has the words of a memory that was edited or superseded after `said`."""
        facts, marks = [], marks_of(text)
        for field in ("editedAt", "supersededAt"):
            for row in self._c._query(*self._place, _ORIGINS, filter={field: {"$gt": said}}):
                words = {*row["wording"]["words"]}
                if field == "supersededAt":
                    facts += facts_in(row["wording"], (), (), row[field])
                elif "earlier" not in row and 2 * len(words & marks) >= len(words) > 1:
                    return True  # what it said before is not known, but this is about the same
                for wording in row.get("earlier", ()):
                    if removed := marks_in(wording) - marks_in(row["wording"]):
                        facts += facts_in(wording, removed, (), row[field])
        return bool(Facts(facts).told_by(text, said))

    def forgotten(self, deleted: dict[str, float]) -> Facts:
        """`deleted` has the second in which each memory was deleted."""
        rows = self._rows(list(deleted))
        if new := {key: _all_marks(row) for key, row in rows.items() if row.get("own") is None}:
            kept = self._still_known(frozenset().union(*new.values()), deleted)
            changes = {key: {"own": sorted(marks - kept)} for key, marks in new.items()}
            rows |= {key: rows[key] | fields for key, fields in changes.items()}
            with suppress(self._c.AnyError, EffectError):  # the next run works it out again
                self._write(changes)
        facts = []
        for key, row in rows.items():
            exact = row.get("forgottenAt", 0)
            until = max(exact, deleted[key]) if exact > deleted[key] - 2 else deleted[key] + 1
            turns = [*row["turns"], *(f"forgotten in {run}" for run in row.get("forgottenIn", ()))]
            for wording in (row["wording"], *row.get("earlier", ())):
                facts += facts_in(wording, row["own"], turns, until)
        unknown = (at + 1 for key, at in deleted.items() if key not in rows)
        return Facts(facts, deleted, max(unknown, default=0))

    def _still_known(self, marks: frozenset[int], deleted: Iterable[str]) -> set[int]:
        """Those of `marks` that current memories have too."""
        holding = [{f"wording.{part}": {"$in": sorted(marks)}} for part in ("words", "body")]
        current = {"$or": holding, "$nor": [{"supersededAt": {"$gt": 0}}]}
        rows = self._c._query(*self._place, _ORIGINS, filter=current, projection={"wording": 1})
        live = (row for row in rows if row["id"] not in deleted)
        return {mark for row in live for mark in marks_in(row["wording"]) & marks}

    def _turns_of(self, item: Record) -> list[str]:
        if (seq := (item.get("provenance") or {}).get("fromSeq")) and item.get("chatId"):
            with suppress(self._c.AnyError):  # the chat may be gone, or in another space
                return [f"{self._c.chat_log(self._place[0], item['chatId'])['objectId']}:{seq}"]
        return []

    def _rows(self, ids: list[str]) -> dict[str, Record]:
        rows = self._c._query(*self._place, _ORIGINS, filter={"id": {"$in": ids}}) if ids else []
        return {row["id"]: row for row in rows if "wording" in row}

    def _write(self, changes: dict[str, Record]) -> None:
        keys = [key for key, fields in changes.items() if fields]
        for start in range(0, len(keys), _BATCH):
            batch = {key: changes[key] for key in keys[start : start + _BATCH]}
            self._brain.write(_ORIGINS, batch, create=True)


def _new_row(item: Record, turns: list[str]) -> Record:
    given = item.get("validFrom") or item.get("createdAt")
    said = min(ts_s(instant(given)) or 0, now()) if given else now()
    pinned = use("recall@v1").PROFILE in item.get("tags", ())
    row = {"wording": wording_of(item), "turns": turns, "saidAt": said, "pinned": pinned}
    versions = item.get("_ver", {})
    if versions.get("context", versions.get("id")) != versions.get("id"):  # it was edited since
        row |= dict.fromkeys(
            ("saidAt", "editedAt"), min((ts_s(item["modifiedAt"]) or 0) + 1, now())
        )
    if use("recall@v1").SUPERSEDED in item.get("tags", ()):
        row["supersededAt"] = said
    return row


def _reworded(row: Record, item: Record) -> Record:
    if row["wording"]["digest"] == digest_of(item):
        return {}
    earlier = [*row.get("earlier", ()), row["wording"]][-_KEPT:]
    return {"wording": wording_of(item), "earlier": earlier}


def _all_marks(row: Record) -> frozenset[int]:
    return frozenset().union(*map(marks_in, (row["wording"], *row.get("earlier", ()))))


def _this_run() -> list[str]:
    try:
        return [effect("runs.id", {})["run"]]
    except EffectError:  # there is no daemon, and so no chat
        return []
