"""Put the host's own questions to a person, while the run waits or is parked."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Literal, TypeAlias

from msgspec.structs import replace

from anyrt.effects.base import Call, Pending
from anyrt.effects.runs import register
from anyrt.protocol.values import encode
from anyrt.run_queue import RunQueue, TakenOver, host_questions, questions
from anyrt.run_queue.host_questions import Asking
from anyrt.run_queue.questions import Question
from anyrt.run_queue.waits import Caller
from anyrt.runs.chain.context import Context
from anyrt.runs.chain.recovery import save
from anyrt.runs.chain.waiting import until_ready
from anyrt.runs.request import Suspension
from anyrt.store.engines.db import Unavailable
from anyrt.traces.records import Answered, Asked

Kind: TypeAlias = Literal["permission", "budget"]
Answers: TypeAlias = Mapping[Asking, Question]  # `answer` is None if nobody gave one in time
Decide: TypeAlias = Callable[[Answers], Awaitable[Asking | None]]


async def ask(context: Context, queue: RunQueue, call: Call, kind: Kind, decide: Decide) -> None:
    """Ask what `decide` gives, one question at a time, until it gives None.

    `decide` gets the answers to this call's own questions. It is called afresh after each wait,
    also one for another run's question, so it must read anew whatever an answer may have changed.
    """
    if await decide({}) is None and kind not in context.recorder.totals.unanswered.values():
        return
    async with context.asking:  # the items of a batch take turns
        try:
            caller = Caller(context.run.id, await register(queue, call.scope), call.seq)
            asker = _Asker(context, queue, caller, kind, decide)
            look = partial(queue.persist, partial(asker.look, call.key))
            await until_ready(context, look, may_park=not call.in_batch)
            await queue.persist(asker.conclude)
        except (TakenOver, Unavailable) as error:
            if context.run.request.journal:
                raise Suspension(str(error)) from None
            raise


class _Asker:
    def __init__(
        self, context: Context, queue: RunQueue, caller: Caller, kind: Kind, decide: Decide
    ) -> None:
        self._queue, self._caller, self._kind, self._decide = queue, caller, kind, decide
        self._recorder, self._journal = context.recorder, context.run.request.journal
        self._answers: dict[Asking, Question] = {}

    async def look(self, key: str) -> None:
        """Raises `Pending` while a question is open."""
        queue, caller = self._queue, self._caller
        while asking := await self._decide(self._answers):
            bound = encode((caller.run_id, caller.seq, key, asking.text, asking.about))
            own = "q_" + hashlib.sha256(bound).hexdigest()[:24]
            if self._journal:  # so that a resume comes to this very call
                await save(self._journal)
            asked = questions.Asked(kind=self._kind, text=asking.text, choices=list(asking.choices))
            shared = replace(asking, asker=f"{self._kind} {asking.asker}")
            question = await queue.write(host_questions.put, caller, own, asked, shared)
            if question.id == own and own not in self._recorder.totals.asked:
                self._recorder.write(
                    Asked(id=own, about=self._kind, text=asking.text, at=question.asked_at)
                )
            question = await queue.write(host_questions.look, question, asking)
            if question.state == "open":
                raise Pending(host_questions.waits_for(question, asking))
            if question.id == own:
                self._answers[asking] = question

    async def conclude(self) -> None:
        """Record how this call's questions ended, and close any that it needs no more."""
        unanswered = self._recorder.totals.unanswered
        ids = [each for each, kind in unanswered.items() if kind == self._kind]
        for question in await self._queue.write(host_questions.withdraw, self._caller, ids):
            at = question.closed_at or question.asked_at
            self._recorder.write(Answered(id=question.id, answer=question.answer, at=at))
