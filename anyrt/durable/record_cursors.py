"""Cursors on an `any` server, whose wire has no conditional write.

A swap is a read and then a write: sound within one daemon, best effort between two.
"""

import hashlib
from collections.abc import Sequence

from anyrt.agent_space.cursors import cursor_records
from anyrt.agent_space.space import AgentSpace
from anyrt.durable.coordinator import Swap
from anyrt.wire.dataset import Dataset


class RecordCursors:
    """Cursors as records `{name, value}`, in a child of the agent's bundle."""

    def __init__(self, agent: AgentSpace) -> None:
        self._agent = agent
        self._records: Dataset | None = None

    async def read(self, name: str) -> str | None:
        record = await (await self._dataset()).get(_record_id(name))
        return (record or {}).get("value") or None

    async def read_all(self, prefix: str) -> dict[str, str]:
        records = await (await self._dataset()).query(filter={"value": {"$gt": ""}})
        return {row["name"]: row["value"] for row in records if row["name"].startswith(prefix)}

    async def swap(self, swaps: Sequence[Swap], *, durable: bool = True) -> list[bool]:
        dataset = await self._dataset()
        found = await dataset.query(filter={"id": {"$in": [_record_id(s[0]) for s in swaps]}})
        values = {row["name"]: row["value"] or None for row in found}
        changes, results = {}, []
        for name, old, new, _ in swaps:
            results.append(values.get(name) == old)
            if results[-1]:
                values[name] = new
                # Emptied, not deleted: a deleted id could never be used again.
                changes[_record_id(name)] = {"name": name, "value": new or ""}
        await dataset.upsert(changes)
        return results

    async def _dataset(self) -> Dataset:
        if self._records is None:
            self._records = await cursor_records(self._agent)
        return self._records


def _record_id(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
