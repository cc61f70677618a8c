"""The chat on a terminal: rendered answers, a typing indicator and progress bars."""

import asyncio
import re
import signal
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from anyrt.agent_space.space import AgentSpace
from anyrt.chat import drafts
from anyrt.chat.questions import question_id_in
from anyrt.chat.rules import is_aside, is_own, sender
from anyrt.cli import asking, attachments, piped
from anyrt.cli.attachments import Draft
from anyrt.cli.responder import ResponderWatch, background
from anyrt.client import requests, routes
from anyrt.feeds.feed import Feed, version
from anyrt.oauth.cards import card_link, name_in
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.traces.files import RUN_ID
from anyrt.wire.client import route
from anyrt.wire.files import attached_files

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RECENT = 6
_ANSWER_COMMAND = "/answer"
_FILE_COMMAND = "/file"
_KEYS = (
    f"Ctrl-C stops an answer; Ctrl-D leaves; {_ANSWER_COMMAND} brings up open questions; "
    f"{_FILE_COMMAND} PATH attaches a file.\n"
)


def _shown(text: str) -> str:
    """A terminal must show control characters, not obey them."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


@dataclass
class _Turn:
    """Tells the conversation that answers a message from those before and after it."""

    under_way: str | None = None  # when the message was sent; it may take the message too
    parked_before: Collection[str] = ()
    message_id: str = ""
    own: str | None = None  # the run that the message started, once that has been seen
    may_take_long: bool = False  # the chat has shown a question, or a notice of a long wait

    def may_be_answered_by(self, run: str) -> bool:
        if self.own:
            return run == self.own
        return run == self.under_way or run not in self.parked_before

    def may_end_with(self, answer: Object) -> bool:
        run = RUN_ID.search(answer["agent"].get("debugLink", ""))
        return run is None or self.may_be_answered_by(run[0])

    def answer_among(self, answers: list[Object]) -> Object | None:
        """The run that was under way has answered the message, unless another came after it."""
        answers = list(filter(self.may_end_with, answers))
        links = ((message, message["agent"].get("debugLink")) for message in answers)
        later = [m for m, link in links if link and not (self.under_way and self.under_way in link)]
        return next(iter(later or answers), None)


@dataclass
class _Card:
    """The agent asks the person to sign in."""

    link: str


class Conversation:
    def __init__(self, agent: AgentSpace, responder: ResponderWatch, save_to: Path) -> None:
        self._save_to = save_to
        self._agent = agent
        self._responder = responder
        self._out = Console()
        self._err = Console(stderr=True)  # all but answers, so that a pipe gets only those
        self._jobs: list[Object] = []
        self._now = drafts.Draft()
        self._answers: asyncio.Queue[Object] = asyncio.Queue()
        self._events: asyncio.Queue[object] | None = None  # while a conversation is awaited
        self._turn = _Turn()
        self._typed: set[str] = set()
        self._posting = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._saved: set[tuple[str, str]] = set()
        self._interactive = False
        self._interrupts = 0

    async def ask(self, draft: Draft) -> bool:
        """Whether the answer was an ordinary one, not an error, a stop or a request for a key."""
        async with self._following():
            answer = await self._exchange(draft)
        return bool(answer and "outcome" not in answer["agent"] and not _asks_for_key(answer))

    async def interact(self, draft: Draft) -> bool:
        """The first message takes the files of `draft`."""
        self._interactive = True
        self._err.print(_KEYS, style="dim")
        for message in reversed(await self._agent.messages.query(sort=["-_ver.id"], limit=_RECENT)):
            self._show(message)
        prompt: PromptSession[str] = PromptSession([("bold ansicyan", "you › ")])
        async with self._following():
            while True:
                try:
                    with patch_stdout(raw=True):  # reminders may arrive while one types
                        text = await prompt.prompt_async()
                    if text.split()[:1] == [_ANSWER_COMMAND]:
                        await self._ask_open_questions()
                    elif text.split()[:1] == [_FILE_COMMAND]:
                        draft.add(attachments.typed_path(text.strip().removeprefix(_FILE_COMMAND)))
                        self._err.print("It goes with your next message.", style="dim")
                    elif text.strip() or draft.files:
                        self._err.print()
                        sent, draft = Draft(text, draft.files), Draft()
                        await self._exchange(sent)
                except KeyboardInterrupt:
                    continue
                except EOFError:
                    return True
                except WireError as error:
                    self._err.print(Text(f"Not sent: {error.message}", "red"))
                except AnyrtError as error:
                    self._err.print(Text(str(error), "red"))

    @asynccontextmanager
    async def _following(self) -> AsyncIterator[None]:
        last = await Feed(self._agent.messages).newest()
        messages = self._follow_messages(version(last) if last else "")
        async with background(messages, self._follow_jobs(), self._follow_drafts()):
            yield

    async def _exchange(self, draft: Draft) -> Object | None:
        """Post it and wait for the end of its run; None if the user gave up waiting."""
        body = await draft.upload(self._agent)
        self._turn = _Turn(await self._responder.running(), await self._responder.parked())
        async with self._posting:
            self._typed.add(message_id := await self._agent.post(body))
        self._turn.message_id = message_id
        sent = version(await self._agent.messages.get(message_id) or {"_ver": {"id": ""}})
        self._interrupts = 0
        watching = self._responder.silence(self._is_parked)
        async with background(watching, self._finish(sent)) as (silence, finish):
            try:
                if not await self._wait([silence, finish]):
                    return None
            finally:
                self._events = None
            cause = silence.result() if silence.done() else None
        later = await Feed(self._agent.messages).since(sent)
        finals = list(filter(self._is_final, later))
        answers = list(filter(self._is_answer, finals))
        answer = self._turn.answer_among(answers)
        for message in () if self._interactive else answers:
            self._show(message, aside=message is not answer)
        for message in later:
            await self._save_files(message)
        return answer or self._unlinked_answer(finals, cause)

    async def _save_files(self, message: Object) -> None:
        async with self._saving:
            for link in attached_files(message) if sender(message) is not None else ():
                if link not in self._saved:
                    self._saved.add(link)
                    note = await attachments.save(self._agent.client, *link, self._save_to)
                    self._err.print(Text(_shown(note), "dim"), soft_wrap=True)

    async def _finish(self, sent: str) -> None:
        """The first answer may be another run's, and a request for a key may follow it."""
        while True:
            if version(answer := await self._answers.get()) > sent:
                await self._responder.finished_with(sent)
                await self._is_parked()
                if self._turn.may_end_with(answer):
                    return

    async def _is_parked(self) -> bool:
        """With no daemon in this folder, there is only the chat to go by."""
        turn, responder = self._turn, self._responder
        if not responder.is_local:
            return turn.may_take_long
        turn.own = turn.own or await responder.run_of(turn.message_id)
        return any(map(turn.may_be_answered_by, await responder.parked()))

    async def _wait(self, tasks: Sequence[asyncio.Task[object]]) -> bool:
        """Until one is done. False at the third Ctrl-C, or if the user may as well go on typing."""
        events = self._events = asyncio.Queue()
        for task in tasks:
            task.add_done_callback(events.put_nowait)
        while True:
            match await self._next(events):
                case asyncio.Task():
                    return True
                case signal.SIGINT if self._interrupts == 2:
                    return False
                case signal.SIGINT:
                    await self._interrupt()
                case str(question_id) if await self._ask(question_id):
                    pass
                case _Card(link):
                    await self._sign_in(link)
                case _ if self._interactive:
                    return False

    async def _next(self, events: asyncio.Queue[object]) -> object:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, events.put_nowait, signal.SIGINT)
        try:
            with Live(
                console=self._out if self._out.is_terminal else self._err,
                get_renderable=self._activity,
                transient=True,
                redirect_stdout=self._out.is_terminal,
                refresh_per_second=10,
            ):
                return await events.get()
        finally:
            loop.remove_signal_handler(signal.SIGINT)

    async def _interrupt(self) -> None:
        """A message reaches only the conversation that holds the chat."""
        # While the answer is being written there is nothing to wrap up.
        self._interrupts = 2 if self._now.text else self._interrupts + 1
        own, hard = self._turn.own, self._interrupts > 1
        if own and own != await self._responder.running():
            await self._responder.call(routes.break_run, own, requests.InterruptBody(hard))
        else:
            await self._agent.post({"control": {"kind": "break", "hard": hard}})

    async def _ask(self, question_id: str) -> bool:
        """The words come from the daemon, and the answer goes to it, not through the chat."""
        call = self._responder.call

        async def is_open() -> bool:
            return (await call(routes.get_question, question_id)).state == "open"

        async def send(answer: str) -> None:
            await call(routes.answer_question, question_id, requests.AnswerBody(answer))

        question = await call(routes.get_question, question_id)
        if question.state != "open" or await asking.ask(question, send, is_open):
            return True
        command = _ANSWER_COMMAND if self._interactive else f"anyrt answer {question_id}"
        self._err.print(f"It stays open. To answer it: {command}", style="dim")
        return False

    async def _sign_in(self, link: str) -> None:
        """A run that still waits goes on by itself. Otherwise the agent is told to try again."""
        from anyrt.cli.sign_ins import Served, describe
        from anyrt.cli.signing_in import sign_in

        daemon, name = Served(self._responder.daemon()), name_in(link)
        try:
            is_awaited = (await daemon.status(name)).awaited
            with patch_stdout(raw=True):
                status = await sign_in(daemon, name, browser=False)
        except AnyrtError as error:
            self._err.print(Text(_shown(str(error)), "red"))
            return
        self._err.print(Text(_shown(f"{name} is {describe(status)}"), "dim"))
        if self._interactive and not is_awaited:
            await self._agent.post(
                {"attachments": {"set": {"type": "credential_set", "link": link}}}
            )

    async def _ask_open_questions(self) -> None:
        questions = await self._responder.call(routes.list_questions, requests.QuestionQuery())
        if not questions:
            self._err.print("No question is open.", style="dim")
        for question in questions:
            await self._ask(question.id)

    def _unlinked_answer(self, finals: list[Object], cause: str | None) -> Object:
        """A loop of the user's may end with a message that does not name its run."""
        if cause or not finals:
            cause = cause or "no daemon is working on it; see `anyrt status` and the daemon's log"
            raise AnyrtError(f"the message is in the chat, but no answer came: {cause}")
        if not self._interactive:
            print(_shown(finals[-1].get("text", "")), flush=True)
        return finals[-1]

    async def _follow_messages(self, after: str) -> None:
        async with aclosing(Feed(self._agent.messages).follow(after)) as messages:
            async for message in messages:
                async with self._posting:  # it may be the one being posted
                    if message["id"] in self._typed:
                        continue
                self._take(message)
                if self._interactive:
                    await self._save_files(message)

    def _take(self, message: Object) -> None:
        question_id, is_notice = question_id_in(message), _is_waiting_notice(message)
        if self._now.text and self._now.run in (message.get("agent") or {}).get("debugLink", ""):
            self._now = drafts.Draft()
        self._turn.may_take_long |= bool(question_id or is_notice)
        if question_id and self._events and self._responder.is_local and piped.is_watched():
            self._events.put_nowait(question_id)
            return
        if self._interactive or not self._is_answer(message):
            self._show(message, aside=not self._interactive)
        if (link := card_link(message)) and self._events and self._responder.is_local:
            if piped.is_watched() and sys.stdin.isatty():
                self._events.put_nowait(_Card(link))
        elif self._is_answer(message):
            self._answers.put_nowait(message)
        elif is_notice and self._events and message["agent"]["done"]:  # else ours begins next
            self._events.put_nowait(message)

    async def _follow_jobs(self) -> None:
        client = self._agent.client
        target = route("events", "subscribe") + "?type=process.*"
        async with aclosing(client.subscribe(target)) as events:
            async for _ in events:
                rows = (await client.get(route("processes"))).get("processes") or ()
                self._jobs = [row for row in rows if row["state"] == "running"]

    async def _follow_drafts(self) -> None:
        async with aclosing(drafts.follow(self._agent)) as each:
            async for self._now in each:
                pass

    def _is_final(self, message: Object) -> bool:
        if is_aside(message):
            return False
        return is_own(message, self._responder.name) and bool(message["agent"].get("done"))

    def _is_answer(self, message: Object) -> bool:
        """A reminder is the agent's and final too, but belongs to no run."""
        if not self._is_final(message):
            return False
        return "debugLink" in message["agent"] or _asks_for_key(message)

    def _show(self, message: Object, *, aside: bool = False) -> None:
        if not (text := _shown(message.get("text", ""))):
            return
        if aside:
            self._err.print(Text(text, "dim"), soft_wrap=True)
        elif not self._out.is_terminal:
            print(text, flush=True)
        else:
            name, agent = sender(message), message.get("agent") or {}
            if self._interactive:
                label = "you" if name is None else _shown(name)
                self._out.print(Text(label, "bold cyan" if name is None else "bold magenta"))
            style = "dim" if agent.get("done") is False else "none"
            typed = name is None  # what a person has written is not Markdown
            self._out.print(Text(text) if typed else Markdown(text, style=style, hyperlinks=False))
            if self._interactive:
                self._out.print()

    def _activity(self) -> RenderableType:
        bars = Table.grid(padding=(0, 1))
        for job in self._jobs:
            done, total = job.get("done", 0), job.get("total") or None
            bars.add_row(
                Text(_shown(job["title"])),
                ProgressBar(total, done, width=24),
                f"{done}/{total}" if total else str(done),
                Text(_shown(job.get("message", "")), "dim"),
            )
        states = ("is typing", "is wrapping up; Ctrl-C again to stop now", "is stopping")
        state = Text(f"{self._responder.name} {states[self._interrupts]}", "dim")
        if self._now.step and not self._interrupts:
            state = Text(" ".join(_shown(self._now.step).split()), "dim")
        # What has scrolled off the screen could not be taken back, so only the end is shown.
        room = max(self._out.height - len(self._jobs) - 4, 1)
        words = Text(_shown(self._now.text[-room * self._out.width :]))
        lines = words.wrap(self._out, self._out.width)[-room:] if words else []
        return Group(*lines, bars, Spinner("dots", state))


def _is_waiting_notice(message: Object) -> bool:
    return (message.get("agent") or {}).get("outcome") == "waiting"


def _asks_for_key(message: Object) -> bool:
    attachments = (message.get("attachments") or {}).values()
    return any(attachment["type"] == "credential_request" for attachment in attachments)
