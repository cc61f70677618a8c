"""Gives a conversation the messages that come while it works, on the device that is running it."""

import asyncio
from contextlib import aclosing, suppress

from anyrt.chat import rules
from anyrt.chat.progress import chat_cursor
from anyrt.durable import Device
from anyrt.durable.guard import take_up
from anyrt.feeds.feed import version
from anyrt.protocol.retry import retry, warn_once
from anyrt.run_queue.copies import fetch_trace
from anyrt.runs import LiveRun
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import EffectRecord, TraceError


async def drained_messages(device: Device, run_id: str) -> set[str]:
    """The ids of the messages that the run has taken from its mailbox, on whichever device."""

    def read(trace: Trace) -> set[str]:
        drained = set[str]()
        for step in trace.steps():
            if isinstance(step, EffectRecord) and step.effect == "mailbox.drain":
                items = (value_of(trace.whole(step).output) or {}).get("items", ())
                drained.update(item["messageId"] for item in items if "messageId" in item)
        return drained

    with suppress(TraceError):
        trace = await fetch_trace(device.scheduler.queue, device.traces, run_id)
        return await asyncio.to_thread(read, trace)
    return set()


async def forward(device: Device, run: LiveRun) -> None:
    """Until cancelled. A conversation that was set aside gets only new requests to stop."""
    name, messages = device.agent.name, device.feeds.of(device.agent.messages)
    cursor, offered = chat_cursor(device), set[str]()

    async def follow() -> None:
        # After this swap, it cannot be set aside for what was seen of it before this attempt.
        if await take_up(cursor, run.id) and (claim := cursor.value.claim):
            offered.update(await drained_messages(device, run.id))
            start, holding = await claim.message.version_in(messages), False
        else:
            newest = await messages.newest()
            start, holding = version(newest) if newest else "", True
        async with aclosing(messages.follow(start)) as later:
            async for message in later:
                is_new = message["id"] not in offered
                if rules.is_interrupt(message, name):
                    holding = True  # once a message waits for the next run, so do all after it
                    if is_new:
                        offered.add(message["id"])
                        run.interrupt(hard=bool(message["control"].get("hard")))
                elif is_new and rules.is_input(message, name):
                    holding = holding or not rules.takes_more(run.scope.mailbox)
                    if not holding:
                        offered.add(message["id"])
                        run.inject(rules.injection(message))

    await retry(follow, Exception, on_error=warn_once("chat.stalled"))
