"""Shows one paired person every message of the chat but those that they sent from there."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

from anyrt.agent_space.notices import code, post_notice
from anyrt.channels import questions as wording
from anyrt.channels.markdown import from_markdown, quoted
from anyrt.channels.messenger import Blocked, Messenger, MessengerError, Rejected
from anyrt.channels.outbox import MAX_ASKED, Asked, Outbox, Step, outbox_cursor, prompt_of
from anyrt.channels.records import Channel, Person, change_state
from anyrt.channels.text import Text, joined, span, split
from anyrt.chat import rules
from anyrt.chat.questions import question_id_in
from anyrt.durable import Cursor, Device
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.run_queue import questions
from anyrt.run_queue.questions import Question
from anyrt.wire.client import is_outage
from anyrt.wire.files import Files, attached_files

_MARK_AGAIN_S = 10


def view_of(channel: str, person_id: str, message_id: str = "") -> str:
    """The `context.view` of a message that came through a channel."""
    return f"{channel}/{person_id}/{message_id}"


class Mirror(Outbox):
    longest_pause_s, patience_s = 60, 86400

    def __init__(
        self, device: Device, channel: Channel, person: Person, messenger: Messenger
    ) -> None:
        super().__init__(device, channel.key_of(person.id), person.since)
        self._channel, self._person, self._messenger = channel.name, person, messenger
        self._is_blocked = person.blocked

    async def steps_for(self, message: Object) -> Sequence[Step]:
        if self._is_theirs(message):
            return []
        if question := await self._question(question_id_in(message)):
            steps = self._ask(question) if question.state == "open" else []
        else:
            quiet = await self._is_quiet(message)
            pieces = split(await asyncio.to_thread(self._text, message), self._messenger.room)
            steps = [partial(self._say, piece, quiet) for piece in pieces]
            steps += [partial(self._attach, *file, quiet) for file in attached_files(message)]
        return [partial(self._noting_block, step) for step in steps]

    async def mark_questions(self) -> None:
        """Replace a question's buttons with its outcome, wherever it was answered."""
        messages, changed = self.device.agent.messages, self.on_asked  # or it ends while it is sent

        async def follow() -> None:  # the question's message in the chat is edited then
            asking = {"attachments.question.type": "question"}
            window = messages.subscribe(filter=asking, sort=["-_ver.id"], limit=MAX_ASKED)
            async with aclosing(window) as frames:
                async for _ in frames:
                    changed.set()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(follow(), name="channel question news")
            while True:
                await changed.wait()
                changed.clear()
                try:
                    await self._mark_ended()
                except MessengerError as error:
                    await asyncio.sleep(error.wait_s or _MARK_AGAIN_S)
                    changed.set()

    async def _mark_ended(self) -> None:
        device, messenger = self.device, self._messenger
        asked = (await outbox_cursor(device, self.recipient).peek()).asked
        marked = Cursor(device.coordinator, f"marked/{self.recipient}", list[str])
        await marked.load()
        for each in (each for each in asked if each.message not in marked.value):
            if (question := await self._question(each.question)) and question.state != "open":
                text = wording.ended(question, messenger.room)
                with suppress(Rejected):  # the person has deleted it, or it is marked already
                    await messenger.rewrite(self._person.id, each.message, text)
                await marked.save([*marked.value, each.message][-2 * MAX_ASKED :])

    def _is_theirs(self, message: Object) -> bool:
        view: str = (message.get("context") or {}).get("view", "")
        is_persons = rules.sender(message) is None
        return is_persons and view.startswith(view_of(self._channel, self._person.id))

    async def _is_quiet(self, message: Object) -> bool:
        """Progress makes no sound, nor does a prompt, nor an answer to someone else."""
        if not rules.is_own(message, self.device.agent.name):
            return True
        if "debugLink" not in message["agent"]:
            return False
        if not message["agent"].get("done"):
            return True
        prompt = await prompt_of(self.device, message)
        return not (rules.sender(prompt) or self._is_theirs(prompt))

    def _text(self, message: Object) -> Text:
        written = message.get("text", "")
        is_typed = written and rules.sender(message) is None  # a person writes no Markdown
        text = (span(written),) if is_typed else from_markdown(written)
        if not text or rules.is_own(message, self.device.agent.name):
            return text
        who = f"{rules.sender(message)}:" if rules.sender(message) else "Written elsewhere:"
        return joined([span(who, "italic"), span("\n"), *quoted(text)])

    async def _question(self, question_id: str | None) -> Question | None:
        """With an `any` server, another device's question is not in this one's queue."""
        queue = self.device.scheduler.queue
        return await queue.read(questions.find, question_id) if question_id else None

    def _ask(self, question: Question) -> list[Step]:
        messenger, person = self._messenger, self._person.id
        shown = wording.shown(question, messenger.room)

        async def last() -> Asked:
            buttons = wording.buttons(question)
            return Asked(
                question.id, await messenger.send(person, shown.pieces[-1], buttons=buttons)
            )

        steps: list[Step] = [partial(self._say, piece, True) for piece in shown.pieces[:-1]]
        if shown.file:
            file = f"{question.id}.txt", "text/plain", shown.file
            steps.insert(0, partial(messenger.send_file, person, *file, quiet=True))
        return [*steps, last]

    async def _say(self, text: Text, quiet: bool) -> None:
        await self._messenger.send(self._person.id, text, quiet=quiet)

    async def _attach(self, space: str, file_id: str, quiet: bool) -> None:
        files, messenger = Files(self.device.agent.client, space), self._messenger
        try:
            row = await files.get(file_id)
            if row["size"] > messenger.max_upload_bytes:
                raise Rejected(f"it is over {messenger.max_upload_bytes // 10**6} MB")
            async with files.open(file_id) as chunks:
                content = b"".join([chunk async for chunk in chunks])
            await messenger.send_file(
                self._person.id, row["name"], row["mime"], content, quiet=quiet
            )
        except (Rejected, WireError) as error:
            if isinstance(error, WireError) and is_outage(error):
                raise
            text = f"A file of that message cannot be sent here: {error}. Look in the console."
            await self._say((span(text, "italic"),), quiet)

    async def _noting_block(self, step: Step) -> Asked | None:
        """While nobody can be reached, the notification targets stand in."""
        try:
            asked = await step()
        except Blocked:
            await self._note_blocked(True)
            raise
        with suppress(WireError):  # the step is taken, and must be counted
            await self._note_blocked(False)
        return asked

    async def _note_blocked(self, blocked: bool) -> None:
        agent, person = self.device.agent, self._person
        if blocked != self._is_blocked:
            await change_state(agent, self._channel, lambda s: s.with_blocked(person.id, blocked))
            self._is_blocked = blocked
            if blocked:
                who = f"{code(person.name)} has blocked the {self._channel} bot"
                await post_notice(agent, f"{who}, so the last message here did not reach them.")
