"""A trigger's id, and the id of the record that holds it.

A store never uses a deleted record's id again. So a trigger that takes the id `a` for the second
time is the record `:2:a`, and has a cursor of its own. People, routes and runs know it as `a`.
"""

import re
from collections.abc import Collection
from itertools import count

from anyrt.protocol.values import Object

_GENERATION = re.compile(r"^:[0-9]+:")


def trigger_id_of(record_id: str) -> str:
    return _GENERATION.sub("", record_id) if record_id.startswith(":") else record_id


def later_generations(*trigger_ids: str) -> Object:
    """A filter for the records that took one of these ids after its first record was deleted."""
    pattern = f"{_GENERATION.pattern}({'|'.join(map(re.escape, trigger_ids))})$"
    return {"id": {"$gt": ":", "$lt": ";", "$regex": pattern}}


def free_record_id(trigger_id: str, used: Collection[str]) -> str:
    if trigger_id not in used:
        return trigger_id
    return next(name for n in count(2) if (name := f":{n}:{trigger_id}") not in used)
