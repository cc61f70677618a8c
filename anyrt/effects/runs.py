"""The effects behind `agent:runs@v1`: signals, questions and child runs.

Each is named by its run and its record's number, so making it again after a crash changes nothing.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Raw, Struct, to_builtins
from msgspec.structs import replace

from anyrt.deploy.resolve import Resolver, UnknownProgram
from anyrt.effects.base import (
    IDEMPOTENT_WRITE,
    READ,
    Call,
    Effect,
    EffectError,
    Pending,
    Scope,
    parse,
)
from anyrt.effects.basic import WaitSeconds
from anyrt.permissions import wording
from anyrt.permissions.needs import Need
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.run_queue import (
    Refused,
    RunQueue,
    Submission,
    blobs,
    children,
    entries,
    files,
    lifecycle,
    questions,
    signals,
)
from anyrt.run_queue.waits import Caller
from anyrt.traces.records import CONFINED
from anyrt.traces.writer import blob_hashes

MAX_ITEMS = 10_000  # in one map
MAX_SOURCES_BYTES = 64 * 2**20  # of the children of one map, if each needs the caller's source
_ERROR_TYPES = {"invalid": "ValueError", "unknown_run": "KeyError"}

Choices = Annotated[
    list[Annotated[str, Meta(min_length=1, max_length=200)]], Meta(min_length=1, max_length=50)
]


class _Timed(Struct, kw_only=True):
    timeout: WaitSeconds | None = None


class _Wait(_Timed):
    name: str


class _Ask(_Timed):
    text: Annotated[str, Meta(pattern=r"\S", max_length=10_000)]
    choices: Choices | None = None


class _Result(_Timed):
    run: str


class _Signal(Struct):
    run: str
    name: str
    payload: Json = None


class _Start(Struct):
    program: str
    args: Json = None


class _Map(Struct):
    program: str
    items: Annotated[list[Json], Meta(min_length=1, max_length=MAX_ITEMS)]
    concurrency: Annotated[int, Meta(ge=1)]


class _Page(Struct):
    batch: Annotated[str, Meta(pattern=r"\A[\w:-]+\Z")]
    start: Annotated[int, Meta(ge=0, le=MAX_ITEMS)]


def run_effects(queue: RunQueue, resolver: Resolver) -> dict[str, Effect]:
    runs = _Runs(queue, resolver)
    effect = partial(_effect, queue)
    return {
        "runs.id": Effect(effect(runs.id)),
        "runs.signal": Effect(effect(runs.signal), IDEMPOTENT_WRITE, needs=runs.signal_needs),
        "runs.wait": Effect(effect(runs.wait), IDEMPOTENT_WRITE, waits=True),
        "runs.ask": Effect(effect(runs.ask), IDEMPOTENT_WRITE, waits=True),
        "runs.start": Effect(effect(runs.start), IDEMPOTENT_WRITE),
        "runs.result": Effect(effect(runs.result), READ, waits=True),
        "runs.map": Effect(effect(runs.map), IDEMPOTENT_WRITE, waits=True),
        "runs.results": Effect(effect(runs.results)),
    }


async def register(queue: RunQueue, scope: Scope) -> str:
    """The run's token. A plain run gets its row in the queue here, the first time it needs one."""
    scope.token = scope.token or entries.new_token()
    if not scope.has_row:
        run = Submission(
            run_id=scope.run_id,
            space=queue.space,
            origin=scope.origin,
            program=scope.program,
            args=Raw(),
        )
        await queue.write(lifecycle.add, run, lifecycle.Holder(scope.device, scope.token))
        scope.has_row = True
    return scope.token


def _effect(
    queue: RunQueue, perform: Callable[[Call, Caller], Awaitable[Json]]
) -> Callable[[Call], Awaitable[Json]]:
    async def once(call: Call) -> Json:
        token = await register(queue, call.scope)
        return await perform(call, Caller(call.scope.run_id, token, call.seq))

    async def effect(call: Call) -> Json:
        try:
            return await queue.persist(partial(once, call))
        except Refused as error:
            raise EffectError(_ERROR_TYPES.get(error.code, error.code), str(error)) from None

    return effect


class _Runs:
    def __init__(self, queue: RunQueue, resolver: Resolver) -> None:
        self._queue, self._resolver = queue, resolver

    async def id(self, call: Call, caller: Caller) -> Object:
        return {"run": caller.run_id}

    async def signal(self, call: Call, caller: Caller) -> Object:
        signal = parse(call.payload, _Signal)
        payload = encode(signal.payload)
        await blobs.upload(self._queue, call.scope.blobs, blob_hashes(payload))
        await self._queue.write(signals.send, signal.run, signal.name, payload, call.once)
        return {}

    async def signal_needs(self, call: Call) -> list[Need]:
        """A signal may be the approval that another run waits for, which is a person's to give."""
        signal, scope = parse(call.payload, _Signal), call.scope
        assert scope.confined
        if signal.run in (scope.run_id, scope.confined.since):
            return []
        if not (entry := await self._queue.read(entries.find, signal.run)):
            raise EffectError("KeyError", str(entries.unknown_run(signal.run)))
        # Not by descent: a child that was started before the first cell ran is trusted.
        asked = decode(await self._queue.read(files.read, entry.id, files.REQUEST) or b"{}")
        if asked.get("context", {}).get(CONFINED, {}).get("since") == scope.confined.since:
            return []
        told = {"To a run of:": entry.program, "The signal:": signal.name}
        told["Its payload:"] = encode(signal.payload).decode()
        shown = "\n".join(f"{label}\n{wording.block(text)}" for label, text in told.items())
        return [Need(what=f"signal {entry.id}", shown=shown)]

    async def wait(self, call: Call, caller: Caller) -> Object:
        wait = parse(call.payload, _Wait)
        signals.check(wait.name)
        waits_for = _unless_overdue(call, wait, kind="signal", name=wait.name)
        if payload := await self._queue.write(signals.receive, caller, wait.name, waits_for):
            return {"payload": Raw(payload)}
        raise _unanswered(waits_for, f"no signal {wait.name!r} came", wait)

    async def ask(self, call: Call, caller: Caller) -> Object:
        ask = parse(call.payload, _Ask)
        offered = {choice.strip().casefold() for choice in ask.choices or ()}
        if call.scope.confined and "deny" in offered and offered & {"once", "always"}:
            raise EffectError("host_only", "only the host asks for permission; use other choices")
        asked = questions.Asked(text=ask.text, choices=ask.choices)
        waits_for = _unless_overdue(call, ask, kind="question", id=questions.id_for(caller))
        question = await self._queue.write(questions.ask, caller, asked, waits_for)
        if question.state == "answered":
            return {"answer": question.answer}
        raise _unanswered(waits_for if question.state == "open" else None, "nobody answered", ask)

    async def start(self, call: Call, caller: Caller) -> Object:
        start = parse(call.payload, _Start)
        await self._add(
            call.scope, caller, start.program, [{} if start.args is None else start.args]
        )
        return {"run": children.id_for(caller)}

    async def result(self, call: Call, caller: Caller) -> Object:
        result = parse(call.payload, _Result)
        waits_for = _unless_overdue(call, result, kind="run", id=result.run)
        if envelope := await self._queue.write(children.result, caller, result.run, waits_for):
            return {"envelope": Raw(envelope)}
        raise _unanswered(waits_for, f"{result.run} did not end", result)

    async def map(self, call: Call, caller: Caller) -> Object:
        batch = parse(call.payload, _Map)
        await self._add(call.scope, caller, batch.program, batch.items, batch.concurrency)
        waits_for = {"kind": "children", "until": None, "count": len(batch.items)}
        if not await self._queue.write(children.join, caller, waits_for):
            raise Pending(waits_for)
        return {"batch": children.batch_for(caller)}

    async def results(self, call: Call, caller: Caller) -> Object:
        page = parse(call.payload, _Page)
        found = await self._queue.read(children.envelopes, page.batch, page.start)
        return {"envelopes": list(map(Raw, found))}

    async def _add(
        self,
        scope: Scope,
        caller: Caller,
        program: str,
        items: Sequence[Json],
        concurrency: int | None = None,
    ) -> None:
        if await self._queue.read(entries.find, children.id_for(caller)):
            return
        source = await self._source_of(program, scope)
        if len(source or "") * len(items) > MAX_SOURCES_BYTES:
            raise EffectError("too_large", f"deploy {program} to run it for so many items")
        context = scope.context | {"parent": scope.run_id}
        if scope.confined:
            context[CONFINED] = to_builtins(replace(scope.confined, why="parent"))
        runs = [
            Submission(
                run_id=children.id_for(caller, place),
                space=self._queue.space,
                origin="child",
                program=program,
                source=source,
                args=Raw(encode(item)),
                limits=scope.limits,
                context=context,
            )
            for place, item in enumerate(items)
        ]
        await blobs.upload(self._queue, scope.blobs, blob_hashes(encode(items)))
        add = partial(children.add, caller=caller, runs=runs, concurrency=concurrency)
        await self._queue.commit(add, quick=len(runs) < 20)

    async def _source_of(self, program: str, scope: Scope) -> str | None:
        """The caller's own, if it came with its request. Any other program must be deployed."""
        if scope.inline and program == scope.inline[0]:
            return scope.inline[1]
        try:
            await self._resolver.resolve(program, None)
        except UnknownProgram as error:
            raise EffectError("KeyError", str(error)) from None
        except AnyrtError as error:
            raise EffectError("unavailable", f"cannot load {program}: {error}") from None
        return None


def _unless_overdue(call: Call, timed: _Timed, **what: str) -> Object | None:
    """What the call waits for; None once its time is up."""
    until = None if timed.timeout is None else call.begun_at + timed.timeout
    return None if until and time.time() >= until else what | {"until": until}


def _unanswered(waits_for: Object | None, problem: str, timed: _Timed) -> Exception:
    if waits_for:
        return Pending(waits_for)
    return EffectError("TimeoutError", f"{problem} within {timed.timeout:g} s")
