"""Answers one chat: which message gets the next run, and what follows from its end."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from anyrt.agent_space.notices import post_notice
from anyrt.chat import rules, undo_notice, waits
from anyrt.chat.closing import Closing
from anyrt.chat.conversation import Conversation
from anyrt.chat.progress import ChatClaim, ChatProgress, Mark, chat_cursor
from anyrt.durable import Claim, Device, Dispatcher, Ending
from anyrt.durable.claims import Role
from anyrt.durable.ending import lost_ending
from anyrt.durable.guard import stop_unclaimed, submit_open_traces
from anyrt.feeds.feed import version
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.run_queue import Entry
from anyrt.runs import RunRequest

LOOK_AGAIN_S = 1  # at a conversation that is parked for a short time
ASKING_S = 30  # or behind a question


class Responder(Dispatcher[ChatProgress, ChatClaim]):
    def __init__(self, device: Device) -> None:
        super().__init__(device, asyncio.TaskGroup(), chat_cursor(device))
        self._agent = device.agent
        self._messages = device.feeds.of(device.agent.messages)
        self._newest = ""  # the version of the newest message
        self._passed = ""  # no message between the cursor and this version is input
        self._claimed: Object | None = None  # the message that was claimed last
        self.wanted_secrets: dict[str, set[str]] = {}  # of the latest run here, by its id
        self._kept_waiting = "", 0.0  # the last message that met a parked run, and when it did
        self._is_serving = False

    async def serve(self, *, is_general: bool = False) -> None:
        """Only the general chat can have runs that are in no shared queue."""
        device = self.device
        persist = partial(retry, errors=Exception, on_error=warn_once("chat.stalled"))
        async with self.tasks:
            await persist(self._begin)
            if is_general:
                await persist(partial(submit_open_traces, device, "chat", lambda _: self.cursor))
                await persist(partial(stop_unclaimed, device, "chat", self._claims))
            self._is_serving = True
            try:
                self.reload()
                await persist(self._follow_messages)
            finally:
                self._is_serving = False

    def wake(self) -> None:
        if self._is_serving:
            super().wake()

    async def view(self) -> tuple[Object, Claim | None]:
        """The chat's progress, as fields of its trigger, and the claim that holds the chat."""
        progress = await self.cursor.peek()
        fields = {
            "answeredThrough": progress.after and progress.after.id,
            "conversations": {claim.message.id: claim.run for claim in progress.claims},
        }
        return fields, progress.claim

    async def step(self) -> None:
        shared, aside = self.device.scheduler.queue.shared, self.cursor.value.aside
        ours = [c for c in aside if (self.role is Role.OWNER if shared else c.device == self.me)]
        last = await self._agent.messages.query(sort=["-_ver.id"], limit=1) if ours else []
        for claim in ours:
            posted = rules.posted_by(claim.run, last, self._agent.name)
            await self._attend_aside(claim, is_typing=any(not m["agent"]["done"] for m in posted))
        await super().step()

    async def next_input(self) -> ChatProgress | None:
        progress, name = self.cursor.value, self._agent.name
        turns = progress.agent_turns
        enabled = self.record is not None and self.record.get("enabled") is not False
        if not enabled or (message := await self._first_input(progress)) is None:
            return None
        stops = await self._messages.since(version(message), {"control.kind": "break"})
        if stop := rules.last_handled(stops, (), name):
            await self.save(replace(progress, after=Mark.at(stop)))
        elif rules.sender(message) and turns >= rules.MAX_AGENT_TURNS:
            if turns == rules.MAX_AGENT_TURNS:
                await post_notice(self._agent, rules.PAUSED, f"paused:{message['id']}")
            await self.save(replace(progress, after=Mark.at(message), agent_turns=turns + 1))
        else:
            self._claimed = message
            return replace(progress, claim=ChatClaim(device=self.me, message=Mark.at(message)))
        self.wake()
        return None

    async def request_for(self, claim: ChatClaim) -> RunRequest | Ending | None:
        """Not if the chat shows that its run began, or if its message is gone."""
        agent, message, self._claimed = self._agent, self._claimed, None
        if not (message and message["id"] == claim.message.id):
            if (await Conversation.read(self.device, claim)).posted:
                return lost_ending(claim)
            message = await agent.messages.get(claim.message.id or "")
        if not (message and self.record):
            return None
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
            program=program,
            args=args,
            origin="chat",
            trigger_id=record_id,
            title=text,
            context={"message": message["id"], "chat": agent.chat},
        )

    async def submit(self, claim: ChatClaim, request: RunRequest) -> None:
        await super().submit(claim, request)
        self.watch(claim.run, parks=True)

    async def attend(self, claim: ChatClaim, entry: Entry) -> None:
        """While it runs, `forward` gives it the messages."""
        if not entry.is_parked:
            self.watch(claim.run, parks=True)
            return
        conversation = await Conversation.read(self.device, claim)
        if conversation.is_interrupted:
            await self.device.scheduler.stop(claim.run, hard=True)
        elif (message := conversation.first_untaken) is None:
            await self._end_typing(conversation, entry)
        elif self._waits_too_long(entry, message["id"], waits.message_patience_s(entry)):
            await self._set_aside(conversation, entry)

    async def finish(self, claim: ChatClaim, ending: Ending) -> None:
        conversation = await self._close(claim, ending)
        await self.cursor.save(conversation.released(self.cursor.value))

    async def _set_aside(self, conversation: Conversation, entry: Entry) -> None:
        """The swap fails if the run has been woken since it was seen parked; see `forward`."""
        progress = conversation.released(self.cursor.value)
        if len(progress.aside) < waits.MAX_ASIDE:
            await undo_notice.tell_of_conversation(self.device, entry.id, done=False)
            await conversation.explain(entry, done=False)
            await self.cursor.save(replace(progress, aside=(*progress.aside, conversation.claim)))
            self.wake()
        else:
            await post_notice(self._agent, waits.TOO_MANY, f"{entry.id}:too_many", done=False)
            await self.device.scheduler.stop(entry.id, hard=True)

    async def _attend_aside(self, claim: ChatClaim, *, is_typing: bool) -> None:
        if (claim.run, False) in self.watched and not is_typing:
            return
        entry, ending = await self.look_up(claim)
        if ending or not entry:
            await self._close(claim, ending or lost_ending(claim))
            await self.cursor.update(partial(ChatProgress.without, claim=claim))
            return
        if claim.device != self.me:
            await self.move_pin(claim)
        self.watch(claim.run)
        if is_typing and entry.is_parked:
            await self._end_typing(await Conversation.read(self.device, claim), entry)
        elif is_typing:
            self.watch(claim.run, parks=True)

    async def _end_typing(self, conversation: Conversation, entry: Entry) -> None:
        since = conversation.posted[-1]["id"] if conversation.posted else entry.id
        if waits.is_asking(entry):  # an answer may lead to another wait, with no message between
            self.reload_in(ASKING_S)
        elif conversation.is_explained(entry):
            pass
        elif self._waits_too_long(entry, since, waits.TYPING_PATIENCE_S):
            await undo_notice.tell_of_conversation(self.device, entry.id, done=False)
            await conversation.explain(entry, done=True)

    def _waits_too_long(self, entry: Entry, message_id: str, patience_s: float) -> bool:
        """Counted from the first wait after that message, so that many short ones add up."""
        now = time.time()
        if self._kept_waiting[0] != message_id:
            self._kept_waiting = message_id, now
        waited_s = now - self._kept_waiting[1]
        if waited_s + waits.seconds_left(entry.waits_for or {}, now) > patience_s:
            return True
        self.reload_in(LOOK_AGAIN_S)
        return False

    async def _close(self, claim: ChatClaim, ending: Ending) -> Conversation:
        conversation = await Conversation.read(self.device, claim)
        closing = Closing(self.device, claim.run, ending, conversation.later)
        await closing.post_ending(self.wanted_secrets.get(claim.run, ()))
        await undo_notice.tell_of_conversation(self.device, claim.run)
        if ending.status != "ok":
            await closing.tell_history(conversation.asked)
        if self.record:  # with no count of failures: a breaker would leave the chat unanswered
            last_run = ending.as_last_run(claim.run) | {"consecutiveFailures": 0}
            await self._agent.triggers.update([self.record["id"]], lambda _: last_run)
        return conversation

    async def _begin(self) -> None:
        """A chat that is new to anyrt is answered up to the agent's last final message."""
        if (await self.cursor.load()).after is None:
            answered = {"agent.name": self._agent.name, "agent.done": True}
            last = await self._agent.messages.query(filter=answered, sort=["-_ver.id"], limit=1)
            await self.cursor.save(ChatProgress(Mark.at(last[0]) if last else Mark()))

    async def _claims(self) -> Sequence[Claim]:
        return (await self.cursor.peek()).claims

    async def _follow_messages(self) -> None:
        async with aclosing(self._messages.heads()) as heads:
            async for head in heads:
                self._newest = version(head)
                self.wake()

    async def _first_input(self, progress: ChatProgress) -> Object | None:
        after = max(await (progress.after or Mark()).version_in(self._messages), self._passed)
        async with aclosing(self._messages.between(after, self._newest)) as messages:
            async for message in messages:
                if rules.is_input(message, self._agent.name):
                    return message
                self._passed = version(message)
        return None
