"""Cursors on an `any` server, whose wire has no conditional write.

A swap is a read and then a write: sound within one daemon, best effort between two.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from anyrt.durable.cursors import Stored, Swap
from anyrt.wire.dataset import Dataset


@dataclass(frozen=True)
class RecordCursors:
    records: Dataset  # of `{name, value}`

    async def read(self, name: str) -> Stored:
        record = await self.records.get(_record_id(name))
        return (record or {}).get("value") or None

    async def read_all(self, prefix: str) -> dict[str, str]:
        found = await self.records.query(filter={"value": {"$gt": ""}})
        return {row["name"]: row["value"] for row in found if row["name"].startswith(prefix)}

    async def swap(self, swaps: Sequence[Swap], *, durable: bool = True) -> list[bool]:
        found = await self.records.query(filter={"id": {"$in": [_record_id(s[0]) for s in swaps]}})
        values = {row["name"]: row["value"] or None for row in found}
        changes, results = {}, []
        for name, old, new, _ in swaps:
            results.append(values.get(name) == old)
            if results[-1]:
                values[name] = new
                # Emptied, not deleted: a deleted id could never be used again.
                changes[_record_id(name)] = {"name": name, "value": new or ""}
        await self.records.upsert(changes)
        return results


def _record_id(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
