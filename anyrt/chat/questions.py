"""Show each question in the chat, and mark its message once it is answered or closed.

The message only tells of the question. It is the agent's own, so it starts no conversation, and
nothing that is written in the chat is an answer. Each step may be repeated after a crash.
"""

import asyncio
import time
from functools import partial
from typing import NoReturn

import msgspec
import structlog

from anyrt.agent_space.notices import code, post_notice
from anyrt.chat import rules
from anyrt.chat.places import in_chat_of
from anyrt.chat.progress import chat_cursor
from anyrt.durable import Device
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.run_queue import Entry, entries, files, questions
from anyrt.run_queue.entries import Submission
from anyrt.run_queue.questions import Question
from anyrt.wire.client import is_outage, route

log = structlog.get_logger()

MAX_OF_CHILDREN = 5  # questions that the children of one run may have posted in `_PERIOD_S`
_PERIOD_S = 3600
_LEFT_OUT = ""  # the `message_id` of a question past that limit
_MORE = (
    "The child runs of {run} have more questions than this chat shows. "
    "The console and `anyrt answer` list them all."
)
_AT_ONCE = 100
_SHOWN_CHARS = 2000  # of the text, and of the choices; a message has room for 32 KiB
_CUT = "That is only the beginning. The console and `anyrt answer` show the whole question."


def question_id_in(message: Object) -> str | None:
    for attachment in (message.get("attachments") or {}).values():
        if attachment["type"] == "question":
            return str(attachment["link"]).partition("?question=")[2] or None
    return None


def message_text(question: Question) -> str:
    by_host = f"**anyrt needs your decision ({question.kind}):**"
    parts = [f"{code(question.program)} asks:" if question.kind == "ask" else by_host]
    parts.append(_block(question.text))
    if question.state == "answered":
        parts.append(f"Answered: {code(question.answer)}")
    elif question.state == "closed":
        parts.append("Closed with no answer: the run has stopped waiting.")
    else:
        if question.choices:
            parts += ["The choices are:", _block(" | ".join(question.choices))]
        parts.append(
            f"Answer it in the console, or with `anyrt answer {question.id}` in a terminal. "
            "A message in this chat is not an answer."
        )
    return "\n\n".join(parts)


def _block(text: str) -> str:
    """A program's words as a Markdown code block, in which they stay text."""
    lines = text[:_SHOWN_CHARS].strip().expandtabs(4).splitlines()
    printable = ("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
    block = "\n".join(f"    {line}" for line in printable)
    return f"{block}\n\n{_CUT}" if len(text) > _SHOWN_CHARS else block


class QuestionMessages:
    """Of the devices that share a queue, the active one does this."""

    def __init__(self, device: Device) -> None:
        self._device, self._election = device, device.election
        self._queue = device.scheduler.queue
        self._period_began = 0.0
        self._posted: dict[str, set[str]] = {}  # the children's questions in it, by their root run

    async def serve(self) -> NoReturn:
        db = self._queue.db
        self._election.watch(look := partial(db.wake, [questions.CHANGED]))
        persist = partial(retry, self._catch_up, Exception, on_error=warn_once("chat.stalled"))
        asyncio.get_running_loop().call_soon(look)  # at what a crash left undone
        await db.follow(questions.CHANGED, persist)

    async def _catch_up(self) -> None:
        queue = self._queue
        while self._election.active or not queue.shared:
            if not (behind := await queue.read(questions.list_unshown, queue.space, _AT_ONCE)):
                return
            for question in behind:
                message_id = await self._show(question)
                mark = partial(questions.mark_shown, question=question, message_id=message_id)
                await queue.commit(mark, durable=False)

    async def _show(self, question: Question) -> str | None:
        """Gives the message's id, with its chat's before it unless that is the general one."""
        agent, message_id = self._device.agent, question.message_id
        try:
            if message_id is None:
                message_id = await self._post(question)
            if message_id and question.state != "open":  # a repeated post leaves the first text
                chat_id, _, own_id = message_id.rpartition("/")
                chat = route("spaces", agent.space, "objects", chat_id or agent.chat, "chat")
                target = f"{chat}/messages/{own_id}"
                await agent.client.call("PATCH", target, {"text": message_text(question)})
        except WireError as error:
            if is_outage(error):
                raise
            if error.status != 404:  # the person has deleted the message
                log.warning("chat.question_refused", question=question.id, error=str(error))
        return message_id

    async def _post(self, question: Question) -> str:
        run = await self._queue.read(entries.find, question.run_id)
        request = await self._queue.read(files.read, question.run_id, files.REQUEST)
        context = msgspec.json.decode(request, type=Submission).context if request else {}
        device = await in_chat_of(self._device, context)
        agent = device.agent
        link = f"any://{agent.space}/{question.run_id}?question={question.id}"
        if not agent.can.write_once:
            for posted in await agent.messages.query(filter={"attachments.question.link": link}):
                return str(posted["id"])
        is_childs = run and run.parent and question.kind == "ask"
        if run and is_childs and not await self._admit(device, question, run):
            return _LEFT_OUT
        message = {
            "text": message_text(question),
            "agent": {"name": agent.name, **await self._typing(device, run)},
            "attachments": {"question": {"type": "question", "link": link}},
        }
        sent = await agent.post(message, once=f"question:{question.id}:{question.asked_at}")
        return sent if agent.chat == self._device.agent.chat else f"{agent.chat}/{sent}"

    async def _admit(self, device: Device, question: Question, run: Entry) -> bool:
        """Whether a child's question is posted. For the first that is not, a notice is."""
        if time.time() > self._period_began + _PERIOD_S:
            self._period_began, self._posted = time.time(), {}
        posted = self._posted.setdefault(run.root, set())
        if len(posted) < MAX_OF_CHILDREN:
            posted.add(question.id)
        elif question.id not in posted and _LEFT_OUT not in posted:
            text, once = _MORE.format(run=code(run.root)), f"questions:{question.id}"
            await post_notice(device.agent, text, once, **await self._typing(device, run))
            posted.add(_LEFT_OUT)
        return question.id in posted

    async def _typing(self, device: Device, run: Entry | None) -> Object:
        """Clients show typing while the last message is not `done`, which must not last days.

        A conversation that asks has stopped typing. Any other question leaves that as it is.
        """
        if run and run.origin == "chat" and run.state != "ended":
            claim = (await chat_cursor(device).peek()).claim
            holder = await self._queue.read(entries.find, claim.run) if claim else None
            done = not holder or holder.id == run.id or holder.is_parked
            return {"done": done, "outcome": rules.WAITING}
        said = {"control": {"$exists": False}}
        last = await device.agent.messages.query(filter=said, sort=["-_ver.id"], limit=1)
        name = device.agent.name
        return {"done": all(rules.is_own(m, name) and m["agent"].get("done") for m in last)}
