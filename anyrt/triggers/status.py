"""What the daemon writes on a trigger's record: pure functions giving the fields that differ.

They never include the trigger's definition, so they cannot undo an edit.
"""

from contextlib import suppress

from anyrt.durable.ending import ERROR_CHARS, Ending
from anyrt.election.ownership import pin_of
from anyrt.protocol.values import Object
from anyrt.triggers.model import BadTrigger, Once, Trigger, field, is_number, parse_trigger
from anyrt.triggers.progress import Progress, TriggerClaim

MARKERS = ("invalid_spec", "unsupported_source", "unsupported_kind")
TRIPPED = "auto_disabled"


def ending_fields(
    record: Object, claim: TriggerClaim, ending: Ending, *, is_last: bool = True
) -> Object:
    """Safe to apply twice. Only an input's last attempt counts against the breaker, and once."""
    again = record.get("lastRunId") == claim.run
    status = record.get("lastStatus")
    if again and (status == TRIPPED or ending.status in (status, "interrupted")):
        return {}  # the run's own device knew more than one that closes it from afar
    fields = ending.as_last_run(claim.run)
    if not is_last:
        return _differing(fields, record)
    failures = record.get("consecutiveFailures")
    counts = ending.failed and not (ending.blameless or claim.manual or again)
    if counts:
        fields["consecutiveFailures"] = (max(0, failures) if is_number(failures) else 0) + 1
    elif ending.status == "ok":
        fields["consecutiveFailures"] = 0
    with suppress(BadTrigger):
        trigger = parse_trigger(record)
        if isinstance(trigger.when, Once) and trigger.when.at == claim.slot:
            fields |= {"enabled": False, "spentAt": claim.slot}
        elif counts and trigger.enabled and fields["consecutiveFailures"] >= trigger.max_failures:
            fields |= {"enabled": False, "lastStatus": TRIPPED}
    return _differing(fields, record)


def owner_fields(record: Object, me: str) -> Object:
    """For the device that runs the trigger."""
    if pin_of(record) is not None:
        # Left there, it would turn a later pin to that device back into a claim.
        return _differing({"claimedBy": None}, record)
    owner = field(record, "owner")
    if not isinstance(owner, str) or (owner and record.get("spentAt") is not None):
        return {}
    return _differing({"owner": me, "claimedBy": me}, record)


def health_fields(
    record: Object, trigger: Trigger | None, problem: BadTrigger | None, progress: Progress
) -> Object:
    """What the record should say of its health, its missed slots and whether a once has fired."""
    fields: Object = {}
    if problem is not None and record.get("enabled") is not False:
        fields |= {"lastStatus": problem.marker, "lastError": str(problem)[:ERROR_CHARS]}
    elif problem is None and trigger and trigger.enabled and record.get("lastStatus") in MARKERS:
        fields |= {"lastStatus": None, "lastError": None}
    if progress.missed:
        fields["missedSlots"] = progress.missed
    if trigger:
        at = trigger.when.at if isinstance(trigger.when, Once) else None
        if record.get("spentAt") not in (None, at):
            # A new time re-arms it. That also repairs an edit that our own write overtook.
            fields |= {"enabled": True, "spentAt": None}
        elif at is not None and trigger.enabled and progress.spent == at:
            fields |= {} if progress.claim else {"enabled": False, "spentAt": at}
    return _differing(fields, record)


def loop_fields(record: Object, reason: str) -> Object:
    return _differing({"enabled": False, "lastStatus": TRIPPED, "lastError": reason}, record)


def _differing(fields: Object, record: Object) -> Object:
    return {key: value for key, value in fields.items() if record.get(key) != value}
