"""What the daemon says in the chat of a trigger that fails, recovers, or is stopped or slowed."""

from anyrt.agent_space.notices import code
from anyrt.durable import Ending
from anyrt.protocol.values import Object
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.progress import TriggerClaim
from anyrt.triggers.reports import Report


def report_notice(report: Report, record: Object, claim: TriggerClaim, ending: Ending) -> str:
    trigger = f"The trigger {_label(record)}"
    if report.news == "recovered":
        return f"{trigger} works again."
    tries = f" in all {claim.tries} attempts" if claim.tries > 1 else ""
    error = f"{code(ending.error)}.\n\nTo see the run: {code('anyrt trace show ' + claim.run)}"
    if report.news == "failed":
        return f"{trigger} failed{tries}: {error}"
    quiet = "I will tell you when it has gone a day without failing, or if I switch it off."
    return f"{trigger} failed again{tries}: {error}. {quiet}"


def breaker_notice(record: Object) -> str:
    failures = record.get("consecutiveFailures")
    runs = "a failed run" if failures == 1 else f"{failures} failed runs in a row"
    return (
        f"I switched off the trigger {_label(record)} after {runs}. "
        f"The last error was {code(record.get('lastError'))}.\n\n{_way_back(record)}"
    )


def loop_notice(record: Object, reason: str, *, alone: bool) -> str:
    others = "" if alone else " The others that it schedules are switched off as they come due."
    said = f"I switched off the trigger {_label(record)}: {code(reason)}.{others}"
    return f"{said}\n\n{_way_back(record)}"


def hops_notice(program: str, hops: int) -> str:
    return (
        f"{code(program)} has started itself over {hops} times in a row, so I slowed it to one "
        "run a second. To stop it, deploy a version that does not schedule itself."
    )


def _way_back(record: Object) -> str:
    trigger_id = trigger_id_of(record["id"])
    text = f"To switch it on again: {code('anyrt trigger enable ' + trigger_id)}"
    if record.get("kind") not in ("event", "webhook"):
        return text
    failed = code("anyrt trigger failed " + trigger_id)
    return f"{text}. Its events wait until then, and {failed} lists any that failed."


def _label(record: Object) -> str:
    return code(record.get("name") or trigger_id_of(record["id"]))
