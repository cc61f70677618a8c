"""Tell the chat what a conversation deleted or overwrote.

The message has an attachment of the type `undo`, so no program can post, edit or delete its like.
"""

import asyncio
import re
from collections.abc import Sequence

import structlog

from anyrt.agent_space.notices import code, post_notice
from anyrt.chat.places import in_chat_of
from anyrt.durable import Device
from anyrt.permissions.needs import CHAT
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import WireError
from anyrt.run_queue import entries
from anyrt.runs import LiveRun
from anyrt.store.data.keeping import KEPT_DAYS
from anyrt.store.undo.summary import Line
from anyrt.traces.records import CONFINED
from anyrt.undo import undoer

log = structlog.get_logger()

_LINES = 10
_QUOTED = re.compile('"([^"]*)"')  # the names in a line, which a program may have chosen


def notice_text(who: str, run_id: str, lost: Sequence[Line]) -> str:
    items = [
        f"- {line.did} {_QUOTED.sub(lambda name: code(name[1]), line.what)}"
        + (": " + ", ".join(map(code, line.names)) if line.names else "")
        + (", …" if 0 < len(line.names) < line.size else "")
        for line in lost[:_LINES]
    ]
    if more := len(lost[_LINES:]):
        items.append(f"- and {more:,} more")
    how = (
        f"To take back all that it wrote, run `anyrt undo {run_id}` within {KEPT_DAYS} days, "
        "or press Undo in the console."
    )
    return "\n\n".join([f"{who} has changed your data:", "\n".join(items), how])


async def tell_of_conversation(device: Device, run_id: str, *, done: bool = True) -> None:
    """At its end, or when it is parked for long. The same losses are never told twice."""
    await _tell(device, "This conversation", run_id, done=done)


async def tell_of_deleted(device: Device, run_id: str) -> None:
    """Once a conversation has ended whose chat is gone."""
    try:
        await device.scheduler.ended(run_id)
        await _tell(device, "A conversation in a chat that you deleted", run_id)
    except AnyrtError as error:
        log.warning("chat.undo_notice_lost", run=run_id, error=str(error))


def is_of_conversation(device: Device, run: LiveRun) -> bool:
    return undoer.can_undo(device) and CHAT in run.request.context.get(CONFINED, {}).get(
        "holders", ()
    )


async def tell_of_child(device: Device, run: LiveRun) -> None:
    """When a run that outlasts the conversation that started it has ended or is parked."""
    await asyncio.wait([run.task])
    try:
        began_in = run.request.context[CONFINED]["since"]
        conversation = await device.scheduler.queue.read(entries.find, began_in)
        if not conversation or conversation.state == "ended":
            who = "A run that an earlier conversation started"
            await _tell(await in_chat_of(device, run.request.context), who, run.id)
    except AnyrtError as error:
        log.warning("chat.undo_notice_lost", run=run.id, error=str(error))


async def _tell(device: Device, who: str, run_id: str, *, done: bool = True) -> None:
    if not undoer.can_undo(device):
        return
    try:
        outcome, agent = await undoer.preview(device, run_id), device.agent
    except WireError:
        raise
    except Exception:  # whatever a run has written, the chat must go on
        log.exception("chat.undo_notice_lost", run=run_id)
        return
    lost = [line for line in outcome.lines if line.did in ("deleted", "overwrote")]
    if lost and not outcome.was_undone:
        link = {"undo": {"type": "undo", "link": f"any://{agent.space}/{run_id}"}}
        once = f"{run_id}:undo:{sorted((line.did, line.what) for line in lost)}"
        await post_notice(agent, notice_text(who, run_id, lost), once, done=done, attachments=link)
