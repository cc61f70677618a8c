"""Answers the general chat: which message gets the next run, and what follows from its end."""

import asyncio
from contextlib import aclosing
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from anyrt.agent_space.notices import post_notice
from anyrt.agent_space.responder_record import RESPONDER_RANGE, find_responder
from anyrt.chat import rules
from anyrt.chat.closing import Closing, drained_messages
from anyrt.durable import Claim, Cursor, Device, Dispatcher, Ending
from anyrt.durable.ending import lost_ending
from anyrt.feeds.feed import version
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.runs import LiveRun, RunRequest


class Mark(Struct, frozen=True):
    """A place in the chat; the default is before every message."""

    version: str = ""
    id: str | None = None

    @classmethod
    def at(cls, message: Object) -> "Mark":
        return cls(version(message), message["id"])


class ChatClaim(Claim, frozen=True, kw_only=True):
    message: Mark


class ChatProgress(Struct, frozen=True):
    after: Mark | None = None  # every message up to here is dealt with; None for a new chat
    claim: ChatClaim | None = None
    agent_turns: int = 0  # since a person last wrote


class Responder(Dispatcher[ChatProgress, ChatClaim]):
    def __init__(self, device: Device) -> None:
        unfinished = [run for run in device.runner.unfinished() if run.request.origin == "chat"]
        cursor = Cursor(device.coordinator, f"chat/{device.agent.chat}", ChatProgress)
        super().__init__(device, asyncio.TaskGroup(), cursor, unfinished)
        self._agent = device.agent
        self._messages = device.feeds.of(device.agent.messages)
        self._newest = ""  # the version of the newest message
        self._passed = ""  # no message between the cursor and this version is input
        self._claimed: Object | None = None  # the message that was claimed last
        self._wanted_secrets: dict[str, set[str]] = {}  # of the latest run, by its id

    async def serve(self) -> None:
        persist = partial(retry, errors=Exception, on_error=warn_once("chat.stalled"))
        async with self.tasks:
            await persist(self._begin)
            self.device.election.watch(self.wake)
            self.tasks.create_task(persist(self._follow_record), name="chat record")
            await persist(self._follow_messages)

    async def view(self) -> Object:
        """The chat's progress, as fields of its trigger."""
        progress = await self.cursor.peek()
        claim, after = progress.claim, progress.after
        running = claim.run if claim and self.device.election.alive(claim.device) else None
        return {"running": running, "answeredThrough": after and after.id}

    async def next_input(self) -> ChatProgress | None:
        progress, name = self.cursor.value, self._agent.name
        enabled = self.record is not None and self.record.get("enabled") is not False
        if not enabled or (message := await self._first_input(progress)) is None:
            return None
        stops = await self._messages.since(version(message), {"control.kind": "break"})
        if stop := rules.last_handled(stops, (), name):
            await self.save(replace(progress, after=Mark.at(stop)))
        elif rules.sender(message) and progress.agent_turns >= rules.MAX_AGENT_TURNS:
            if progress.agent_turns == rules.MAX_AGENT_TURNS:
                await post_notice(self._agent, rules.PAUSED, f"paused:{message['id']}")
            await self.save(ChatProgress(Mark.at(message), None, progress.agent_turns + 1))
        else:
            self._claimed = message
            return replace(progress, claim=ChatClaim(device=self.me, message=Mark.at(message)))
        self.wake()
        return None

    async def request_for(self, claim: ChatClaim) -> RunRequest | Ending | None:
        """A claim from before a restart is released, unless the chat shows that its run began."""
        agent, message, self._claimed = self._agent, self._claimed, None
        if not (message and self.record and message["id"] == claim.message.id):
            posted = rules.posted_by(claim.run, await self._later_than(claim.message), agent.name)
            return lost_ending(claim) if posted else None
        text = rules.user_text(message)
        args = {
            "space": agent.space,
            "chatId": agent.chat,
            "userText": text,
            "userName": rules.sender(message) or "",
            "uiContext": message.get("context"),
            "agentName": agent.name,
            "traceRef": claim.run,
            "codeSpace": agent.overlays["agent"],
            "overlays": {name: space for name, space in agent.overlays.items() if name != "agent"},
        }
        program, record_id = agent.manifests.agent.conversation, self.record["id"]
        return RunRequest(
            program=program, args=args, origin="chat", trigger_id=record_id, title=text
        )

    def on_start(self, claim: ChatClaim, run: LiveRun) -> None:
        self._wanted_secrets = {run.id: run.scope.wanted_secrets}
        forwarding = self.tasks.create_task(self._forward(claim, run), name="chat mailbox")
        run.task.add_done_callback(lambda _: forwarding.cancel())

    async def finish(self, claim: ChatClaim, ending: Ending) -> None:
        progress, agent = await self.cursor.load(), self._agent
        if not claim.is_held(progress.claim):
            return  # another device has told the chat that this run was cut off
        drained = await drained_messages(self.device.traces, claim.run)
        later = await self._later_than(claim.message)
        asked = await agent.messages.query(filter={"id": claim.message.id})
        asked += [message for message in later if message["id"] in drained]
        closing = Closing(self.device, claim.run, ending, later)
        await closing.post_ending(self._wanted_secrets.get(claim.run, ()))
        if ending.status != "ok":
            await closing.tell_history(asked)
        if self.record:  # with no count of failures: a breaker would leave the chat unanswered
            last_run = ending.as_last_run(claim.run) | {"consecutiveFailures": 0}
            await agent.triggers.update([self.record["id"]], lambda _: last_run)

        last = rules.last_handled(later, drained, agent.name)
        by_person = any(rules.sender(message) is None for message in asked)
        after = Mark.at(last) if last else claim.message
        await self.cursor.save(
            ChatProgress(after, None, 0 if by_person else progress.agent_turns + 1)
        )

    async def _begin(self) -> None:
        """A chat that is new to anyrt is answered up to the agent's last final message."""
        if (await self.cursor.load()).after is None:
            answered = {"agent.name": self._agent.name, "agent.done": True}
            last = await self._agent.messages.query(filter=answered, sort=["-_ver.id"], limit=1)
            await self.cursor.save(ChatProgress(Mark.at(last[0]) if last else Mark()))
        self.record = await find_responder(self._agent.triggers)

    async def _follow_record(self) -> None:
        async with aclosing(self._agent.triggers.subscribe(filter=RESPONDER_RANGE)) as frames:
            async for _ in frames:
                self.record = await find_responder(self._agent.triggers)
                self.wake()

    async def _follow_messages(self) -> None:
        async with aclosing(self._messages.heads()) as heads:
            async for head in heads:
                self._newest = version(head)
                self.wake()

    async def _first_input(self, progress: ChatProgress) -> Object | None:
        after = max(await self._version_of(progress.after or Mark()), self._passed)
        async with aclosing(self._messages.between(after, self._newest)) as messages:
            async for message in messages:
                if rules.is_input(message, self._agent.name):
                    return message
                self._passed = version(message)
        return None

    async def _version_of(self, mark: Mark) -> str:
        return await self._messages.locate(mark.version, mark.id)

    async def _later_than(self, mark: Mark) -> list[Object]:
        return await self._messages.since(await self._version_of(mark))

    async def _forward(self, claim: ChatClaim, run: LiveRun) -> None:
        """Give the run the messages that come while it works, and the requests to stop."""
        name, offered = self._agent.name, set[str]()

        async def follow() -> None:
            if claim.attempt:  # it was resumed
                offered.update(await drained_messages(self.device.traces, run.id))
            holding = False  # once a message waits for the next run, so do all after it
            start = await self._version_of(claim.message)
            async with aclosing(self._messages.follow(start)) as messages:
                async for message in messages:
                    is_new = message["id"] not in offered
                    if rules.is_interrupt(message, name):
                        holding = True
                        if is_new:
                            offered.add(message["id"])
                            run.interrupt(hard=bool(message["control"].get("hard")))
                    elif is_new and rules.is_input(message, name):
                        holding = holding or not rules.takes_more(run.scope.mailbox)
                        if not holding:
                            offered.add(message["id"])
                            run.inject(rules.injection(message))

        await retry(follow, Exception, on_error=warn_once("chat.stalled"))
