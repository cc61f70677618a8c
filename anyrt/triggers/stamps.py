"""What the runtime writes on a trigger's record: pure functions giving the fields that differ.

A stamp never includes the definition, so it cannot undo an edit.
"""

from contextlib import suppress
from dataclasses import dataclass

from anyrt.protocol.values import Object
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import BadTrigger, Once, Trigger, field, is_number, parse_trigger, pin_of
from anyrt.triggers.progress import Claim, Progress

MARKERS = ("invalid_spec", "unsupported_source", "unsupported_kind")
TRIPPED = "auto_disabled"
ERROR_CHARS = 1000


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a claimed run ended."""

    status: str  # ok, error or interrupted
    error: str | None
    at: float
    blameless: bool = False  # the machine, the store or the device failed, not the program
    void: bool = False  # and it had changed nothing, so it can be run again
    unstartable: bool = False  # void for certain by the machine's fault, and it cost nothing


def ending_stamp(record: Object, claim: Claim, ending: Ending) -> Object:
    """Safe to apply twice: a run is counted against the breaker only once."""
    again = record.get("lastRunId") == claim.run
    status = record.get("lastStatus")
    if again and (status == TRIPPED or ending.status in (status, "interrupted")):
        return {}  # the run's own device knew more than one that closes it from afar
    stamp: Object = {
        "lastRunAt": ending.at,
        "lastRunId": claim.run,
        "lastStatus": ending.status,
        "lastError": ending.error and ending.error[:ERROR_CHARS],
    }
    failures = record.get("consecutiveFailures")
    counts = ending.status != "ok" and not (ending.blameless or claim.manual or again)
    if counts:
        stamp["consecutiveFailures"] = (max(0, failures) if is_number(failures) else 0) + 1
    elif ending.status == "ok":
        stamp["consecutiveFailures"] = 0
    with suppress(BadTrigger):
        trigger = parse_trigger(record)
        if isinstance(trigger.when, Once) and trigger.when.at == claim.slot:
            stamp |= {"enabled": False, "spentAt": claim.slot}
        elif counts and trigger.enabled and stamp["consecutiveFailures"] >= trigger.max_failures:
            stamp |= {"enabled": False, "lastStatus": TRIPPED}
    return _differing(stamp, record)


def owner_stamp(record: Object, me: str) -> Object:
    """For the device that runs the trigger."""
    if pin_of(record) is not None:
        # Left there, it would turn a later pin to that device back into a claim.
        return _differing({"claimedBy": None}, record)
    owner = field(record, "owner")
    if not isinstance(owner, str) or (owner and record.get("spentAt") is not None):
        return {}
    return _differing({"owner": me, "claimedBy": me}, record)


def upkeep_stamp(
    record: Object, trigger: Trigger | None, problem: BadTrigger | None, progress: Progress
) -> Object:
    """What the record should say of its health, its missed slots and a once's shot."""
    stamp: Object = {}
    if problem is not None and record.get("enabled") is not False:
        stamp |= {"lastStatus": problem.marker, "lastError": str(problem)[:ERROR_CHARS]}
    elif problem is None and trigger and trigger.enabled and record.get("lastStatus") in MARKERS:
        stamp |= {"lastStatus": None, "lastError": None}
    if progress.missed:
        stamp["missedSlots"] = progress.missed
    if trigger:
        at = trigger.when.at if isinstance(trigger.when, Once) else None
        if record.get("spentAt") not in (None, at):
            # A new time re-arms it. That also mends an edit that our own stamp overtook.
            stamp |= {"enabled": True, "spentAt": None}
        elif at is not None and trigger.enabled and progress.spent == at:
            stamp |= {} if progress.claim else {"enabled": False, "spentAt": at}
    return _differing(stamp, record)


def loop_stamp(record: Object, reason: str) -> Object:
    return _differing({"enabled": False, "lastStatus": TRIPPED, "lastError": reason}, record)


def breaker_notice(record: Object) -> str:
    failures = record.get("consecutiveFailures")
    runs = "a failed run" if failures == 1 else f"{failures} failed runs in a row"
    return (
        f"I switched off the trigger {_label(record)} after {runs}. "
        f"The last error was {_code(record.get('lastError'))}.\n\n{_way_back(record)}"
    )


def loop_notice(record: Object, reason: str, *, alone: bool) -> str:
    others = "" if alone else " The others that it schedules are switched off as they come due."
    said = f"I switched off the trigger {_label(record)}: {_code(reason)}.{others}"
    return f"{said}\n\n{_way_back(record)}"


def hops_notice(program: str, hops: int) -> str:
    return (
        f"{_code(program)} has started itself over {hops} times in a row, so I slowed it to one "
        "run a second. To stop it, deploy a version that does not schedule itself."
    )


def _way_back(record: Object) -> str:
    trigger_id = trigger_id_of(record["id"])
    text = f"To switch it on again: {_code('anyrt trigger enable ' + trigger_id)}"
    if record.get("kind") != "event":
        return text
    failed = _code("anyrt trigger failed " + trigger_id)
    return f"{text}. Its events wait until then, and {failed} lists any that failed."


def _label(record: Object) -> str:
    return _code(record.get("name") or trigger_id_of(record["id"]))


def _code(text: object) -> str:
    return "`" + " ".join(str(text).replace("`", "'").split())[:300] + "`"


def _differing(stamp: Object, record: Object) -> Object:
    return {key: value for key, value in stamp.items() if record.get(key) != value}
