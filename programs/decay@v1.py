"""Halve the salience of a memory for each half-life in which nothing touched it.

Nothing is deleted: a faded memory only yields its place in auto-recall, and being recalled
restores it. Any write moves `modifiedAt`, this job's too, so it needs no cursor.
Args: space, halfLifeDays=30, batch=2000.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import instant, now, ts_s, use

Record = dict[str, Any]

_FLOOR = 0.1


def main(args: Record) -> Record:
    c, jobs = use("any@v1"), use("jobs@v1")
    jobs.check_args(args, "halfLifeDays", "batch")
    half_life_s = jobs.count(args, "halfLifeDays", 30) * 86400
    brain, moment = jobs.Brain(c), now()
    idle = {"modifiedAt": {"$lte": instant(moment - half_life_s)}, "salience": {"$gt": _FLOOR}}
    changes = {}
    for item in brain.items(idle, jobs.count(args, "batch", 2000), order="modifiedAt"):
        half_lives = (moment - (ts_s(item["modifiedAt"]) or moment)) / half_life_s
        changes[item["id"]] = {"salience": max(_FLOOR, round(item["salience"] / 2**half_lives, 2))}
    return {"decayed": brain.write(jobs.MEMORY, changes)}
