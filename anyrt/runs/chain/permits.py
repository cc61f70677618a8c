"""The stages that confine a run, and that hold back what a confined run has not been allowed."""

import asyncio
import hashlib
from collections.abc import Sequence

import msgspec

from anyrt.effects.base import Access, Call, Effect, EffectError, Perform
from anyrt.permissions import wording
from anyrt.permissions.needs import (
    CHAT,
    MAX_DENIALS,
    Need,
    Terms,
    granted_to_save,
    is_denied,
    is_met,
)
from anyrt.permissions.standing import Standing, standing_of
from anyrt.protocol.frames import CONFINE
from anyrt.protocol.values import Json, canonical, encode
from anyrt.protocol.wire import WireError
from anyrt.run_queue.host_questions import Asking
from anyrt.runs.chain.asking import Answers, ask
from anyrt.runs.chain.context import Context
from anyrt.traces.records import CONFINED, Confined

_ADVICE = "Do not try again or look for another way to do it; tell the user what you needed"


def confining(context: Context, inner: Perform) -> Perform:
    """Confine the run if it begins so or was so before a resume, or else when it runs a cell."""
    scope, request = context.run.scope, context.run.request
    scope.confined, scope.on_confined = context.recorder.totals.confined, context.recorder.write
    scope.ran_cell = scope.confined is not None
    if scope.confined is None:
        if request.origin == "chat":
            scope.confine("conversation", holders=(CHAT,))
        elif passed := request.context.get(CONFINED):
            scope.inherit(msgspec.convert(passed, Confined))

    async def confine() -> None:
        scope.ran_cell = True
        scope.confine("subcell")

    return lambda call: confine() if call.name == CONFINE else inner(call)


def permitted(context: Context, inner: Perform) -> Perform:
    if context.services.grants.asks_nothing:
        return inner
    scope = context.run.scope

    async def permit(call: Call) -> Json:
        if refused := await _refused(context, call, [call]):
            raise EffectError("permission_denied", f"{refused}. {_ADVICE}")
        if call.approved and not call.access.mutates:  # a crash must not make twice of `once`
            call.access = Access(mutates=False, repeatable=False)
        return await inner(call)

    return lambda call: permit(call) if scope.confined else inner(call)


async def permit_batch(context: Context, batch: Call, items: list[Call]) -> None:
    """Ask for all the items at once, while none is under way and the run can be parked.

    Each is judged again in its turn. Which of them a mock will answer is not known before that.
    """
    if batch.scope.confined and not (context.services.grants.asks_nothing or context.mocks):
        begun = context.recorder.totals.in_flight
        await _refused(context, batch, [item for item in items if item.seq not in begun])


async def _refused(context: Context, call: Call, items: Sequence[Call]) -> str | None:
    """Ask for what the items need. Gives the reason if any of it is not allowed."""
    grants, effects = context.services.grants, context.services.effects
    try:
        needs = [
            (item, need)
            for item in items
            if (effect := effects.get(item.name)) and effect.needs
            for need in await _needs(effect, item, alone=item is call)
            if need not in item.approved and not is_met(need, grants.configured)
        ]
        decision = _Decision(context, needs)
        if grants.queue:
            await ask(context, grants.queue, call, "permission", decision.next_question)
        elif await decision.next_question({}):
            return f"nobody is there to allow this run to {needs[0][1].what}"
    except WireError as error:
        raise EffectError("unavailable", f"cannot tell whether this is allowed: {error}") from None
    return decision.refusal


async def _needs(effect: Effect, item: Call, *, alone: bool) -> Sequence[Need]:
    assert effect.needs
    if alone:
        return await effect.needs(item)
    await asyncio.sleep(0)  # a batch may have a thousand
    try:
        return await effect.needs(item)
    except EffectError:
        return ()  # it fails in its own turn


class _Decision:
    def __init__(self, context: Context, needs: list[tuple[Call, Need]]) -> None:
        self._grants, self._scope, self._needs = context.services.grants, context.run.scope, needs
        request = context.run.request
        self._trigger = request.trigger_id if request.origin == "trigger" else None
        self.refusal: str | None = None

    async def next_question(self, answers: Answers) -> Asking | None:
        if not self._needs:
            return None
        standing, self.refusal = await standing_of(self._grants, self._scope), None
        unmet: dict[str, list[tuple[Call, Need]]] = {}
        for item, need in self._needs:
            if at := await self._granted_to_save(need):
                item.approved = {**item.approved, need: at}
            elif not (standing.meets(need) or (need.unless and await need.unless())):
                unmet.setdefault(need.what, []).append((item, need))
        for what, group in unmet.items():
            asking = self._asking(group, standing)
            question = answers.get(asking)
            if question and question.answer not in (None, "deny"):
                for item, need in group:
                    item.approved = {**item.approved, need: question.asked_at}
            elif question or is_denied(group[0][1], standing.denied):
                self.refusal = _refusal(what, standing)
            else:
                return asking
        return None

    async def _granted_to_save(self, need: Need) -> float | None:
        if need.replaces is None:
            return None
        return granted_to_save(need, await self._grants.all(), self._scope.run_id)

    def _asking(self, group: list[tuple[Call, Need]], standing: Standing) -> Asking:
        confined, needs = self._scope.confined, [need for _, need in group]
        assert confined
        need, holder = needs[0], needs[0].holder or confined.holders[0]
        does = wording.choices(need, holder if self._grants.can_keep else None, len(needs))
        first, *later = map(wording.name_of, confined.holders)
        asker = f"{later[-1]}, which {first} started," if later else first
        if self._trigger:
            asker += f", which the trigger {wording.line(self._trigger[:64])} started,"
        rules = tuple(map(str, need.rules))
        terms = Terms(need.what, rules, holder, need.holder is not None, standing.tree)
        about = hashlib.sha256(canonical([(item.seq, need.shown) for item, need in group]))
        return Asking(
            text=wording.question(asker, needs, does),
            choices=tuple(does),
            asker=standing.asker,
            terms=encode(terms).decode(),
            about=about.hexdigest(),
        )


def _refusal(what: str, standing: Standing) -> str:
    if len(standing.denied) >= MAX_DENIALS and all(each.what != what for each in standing.denied):
        return f"the user has refused {MAX_DENIALS} requests, so this run may not ask to {what}"
    return f"the user did not allow this run to {what}"
