"""What the daemon says in the chat when it stops or slows a trigger."""

import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.triggers.ids import trigger_id_of
from anyrt.wire.client import is_outage

log = structlog.get_logger()


async def post_notice(agent: AgentSpace, text: str, once: str | None = None) -> None:
    # Under the agent's own name, so that it starts no conversation.
    notice = {"text": text, "agent": {"name": agent.name, "done": True}}
    try:
        await agent.post(notice, once=once)
    except WireError as error:
        if is_outage(error):
            raise
        log.warning("trigger.notice_refused", error=str(error))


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
