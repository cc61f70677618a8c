"""Answer the general chat, one run at a time, on the device that owns the responder record.

A message is claimed in the shared cursor before its run starts, and the claim is released only
after the run's `done: true`. So whoever reads the cursor next, after any crash, knows what to do:

| The claim is            | This device                                          |
|-------------------------|------------------------------------------------------|
| absent                  | takes the next message, if it is the responder       |
| its own                 | resumes the run, or closes it                        |
| a live device's         | waits                                                |
| a dead device's         | inherits it and closes it, if it is the responder    |
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.chat import rules
from anyrt.chat.closing import Closer, read_traced
from anyrt.chat.cursor import ChatCursor, Claim, Cursor, Mark
from anyrt.chat.rules import Ending
from anyrt.election.election import Election
from anyrt.feeds.feed import version
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, Suspended, new_run_id
from anyrt.runs.request import BeforeChange
from anyrt.wire.client import backoff_s

log = structlog.get_logger()

T = TypeVar("T")

_OTHER_DEVICE_POLL_S = 0.25
_FLUSH_S = 3


class Responder:
    def __init__(
        self,
        *,
        agent: AgentSpace,
        runner: Runner,
        election: Election,
        secrets: Secrets,
        config: AgentConfig,
        traces: Path,
        record: Callable[[], str | None],
    ) -> None:
        """`record` gives the responder record's id while this device owns it; see `wake`."""
        self._agent = agent
        self._name = agent.name
        self._runner = runner
        self._election = election
        self._traces = traces
        self._record = record
        self._cursor = ChatCursor(agent, election.coordinator, election.feed(agent.messages))
        self._closer = Closer(
            agent=agent, cursor=self._cursor, runner=runner, secrets=secrets, config=config
        )
        self._unfinished = {
            run.request.run_id: run for run in runner.unfinished() if run.request.origin == "chat"
        }
        self._run: LiveRun | None = None  # kept across an outage, until it is closed
        self._offered: set[str] = set()  # ids of the messages that run has been given
        self._woken = asyncio.Event()
        self._attending = asyncio.Lock()

    def wake(self) -> None:
        """Call when the record's owner may have changed."""
        self._woken.set()

    async def serve(self) -> None:
        """Returns once the runner is draining, after closing a run that ended in time."""
        delays = backoff_s()
        while True:
            try:
                await self._step()
                delays = backoff_s()
            except (Draining, Suspended):
                return
            except Exception as error:  # no message may take the daemon down, at every boot
                log.warning(
                    "chat.stalled", error=str(error), exc_info=not isinstance(error, AnyrtError)
                )
                await asyncio.sleep(next(delays))

    async def flush(self) -> None:
        """At shutdown, wait a little for a run that has ended to be closed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_S), self._attending:
                pass

    async def _step(self) -> None:
        self._woken.clear()
        cursor = await self._cursor.read()
        claim = cursor.claim
        ours = claim if claim and claim.device == self._election.device_id else None
        await self._drop_runs(but=ours.run if ours and not ours.inherited else None)
        if ours:
            await self._recover(cursor, ours)
        elif self._record() is None:
            await self._woken.wait()
        elif claim is None:
            if found := await _first(self._next_input(cursor), self._woken.wait()):
                await self._answer(cursor, found)
        elif self._election.alive(claim.device):
            await asyncio.sleep(_OTHER_DEVICE_POLL_S)
        else:
            inherited = replace(claim, device=self._election.device_id, inherited=True)
            await self._cursor.move(cursor, replace(cursor, claim=inherited))

    async def _drop_runs(self, *, but: str | None) -> None:
        if self._run and self._run.id != but:
            self._run.interrupt(hard=True)
            self._run = None
        for run_id in self._unfinished.keys() - {but}:
            reason = "its conversation was closed without it"
            await self._runner.abandon(self._unfinished.pop(run_id), reason)

    async def _next_input(self, cursor: Cursor) -> Object | None:
        after = await self._cursor.version_of(cursor.after)
        async with aclosing(self._cursor.messages.follow(after)) as messages:
            async for message in messages:
                if rules.is_input(message, self._name):
                    return message
        return None

    async def _answer(self, cursor: Cursor, message: Object) -> None:
        later = await self._cursor.messages.since(version(message), {"control.kind": "break"})
        if stop := rules.last_handled(later, (), self._name):
            await self._cursor.move(cursor, replace(cursor, after=Mark.at(stop)))
            return
        if rules.sender(message) and cursor.agent_turns >= rules.MAX_AGENT_TURNS:
            await self._skip(cursor, message)
            return

        record = self._record()
        claim = Claim(run=new_run_id(), device=self._election.device_id, message=Mark.at(message))
        claimed = replace(cursor, claim=claim)
        if record is None or not await self._cursor.move(cursor, claimed):
            return
        self._offered = set()
        self._run = self._runner.start(self._request(claim.run, message, record))
        await self._attend(claim, self._run)

    async def _skip(self, cursor: Cursor, message: Object) -> None:
        if cursor.agent_turns == rules.MAX_AGENT_TURNS:
            notice = {"text": rules.PAUSED, "agent": {"name": self._name, "done": True}}
            await self._agent.post(notice, once=f"paused:{message['id']}")
        await self._cursor.move(cursor, Cursor(Mark.at(message), None, cursor.agent_turns + 1))

    def _request(self, run_id: str, message: Object, record: str) -> RunRequest:
        agent, text = self._agent, rules.user_text(message)
        args = {
            "space": agent.space,
            "chatId": agent.chat,
            "userText": text,
            "userName": rules.sender(message) or "",
            "uiContext": message.get("context"),
            "agentName": self._name,
            "traceRef": run_id,
            "codeSpace": agent.overlays["agent"],
            "overlays": {
                alias: space for alias, space in agent.overlays.items() if alias != "agent"
            },
        }
        return RunRequest(
            program=agent.manifests.agent.conversation,
            args=args,
            origin="chat",
            trigger_id=record,
            title=text,
            run_id=run_id,
            before_change=self._before_change(run_id),
        )

    def _before_change(self, run_id: str) -> BeforeChange:
        return partial(self._cursor.note_change, run_id, self._election.device_id)

    async def _recover(self, cursor: Cursor, claim: Claim) -> None:
        if self._run is None and claim.run in self._unfinished:
            resumed = replace(cursor, claim=replace(claim, boots=claim.boots + 1))
            traced = await read_traced(self._traces, claim.run)
            if await self._cursor.move(cursor, resumed):
                self._offered = set(traced.drained if traced else ())
                self._run = self._runner.resume(
                    self._unfinished.pop(claim.run),
                    acted=claim.acted or 0,
                    before_change=self._before_change(claim.run),
                )
        elif self._run:
            await self._attend(claim, self._run)
        elif traced := await read_traced(self._traces, claim.run):
            await self._closer.close(cursor, traced.ending, traced.drained)
        elif claim.inherited or claim.acted or await self._has_posted(claim):
            await self._closer.close(cursor, rules.LOST, frozenset())
        else:  # claimed, and never started
            await self._cursor.move(cursor, replace(cursor, claim=None))

    async def _has_posted(self, claim: Claim) -> bool:
        later = await self._cursor.later_than(claim.message)
        return bool(rules.posted_by(claim.run, later, self._name))

    async def _attend(self, claim: Claim, run: LiveRun) -> None:
        """Feed the run until it ends, and close it; or return when the claim needs a new look."""
        async with self._attending:
            result = await _first(run.result(), self._feed(claim, run), self._woken.wait())
            if not result:
                return
            cursor = await self._cursor.read()
            if cursor.claim and (cursor.claim.run, cursor.claim.device) == (run.id, claim.device):
                traced = await read_traced(self._traces, run.id)
                drained = traced.drained if traced else frozenset()
                ending = Ending.of(result.status, result.error)
                await self._closer.close(cursor, ending, drained, run.scope.wanted_secrets)
                self._run = None

    async def _feed(self, claim: Claim, run: LiveRun) -> None:
        start, mailbox = await self._cursor.version_of(claim.message), run.scope.mailbox
        holding = False  # once a message waits for the next run, so do all after it
        async with aclosing(self._cursor.messages.follow(start)) as messages:
            async for message in messages:
                is_new = message["id"] not in self._offered
                if rules.is_break(message, self._name):
                    holding = True
                    if is_new:
                        self._offered.add(message["id"])
                        run.interrupt(hard=bool(message["control"].get("hard")))
                elif is_new and rules.is_input(message, self._name):
                    holding = holding or not rules.takes_more(mailbox)
                    if not holding:
                        self._offered.add(message["id"])
                        run.inject(rules.injection(message))


async def _first(wanted: Coroutine[Any, Any, T], *others: Coroutine[Any, Any, object]) -> T | None:
    """What `wanted` gives, or None if one of `others` ends first. The rest are cancelled."""
    task = asyncio.create_task(wanted)
    tasks = [task, *map(asyncio.create_task, others)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for each in done:
        each.result()
    return task.result() if task in done else None
