"""See a run to its end with no daemon: make its children, and put its questions to the user."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click

from anyrt.cli import piped
from anyrt.cli.responder import background
from anyrt.cli.waiting import describe
from anyrt.client import replies
from anyrt.durable.scheduler import Scheduler
from anyrt.protocol.errors import AnyrtError
from anyrt.run_queue import Entry, RunQueue, questions, views
from anyrt.runs import LiveRun, Runner, RunRequest, RunResult
from anyrt.runs.request import interruption

_POLL_S = 0.02
_ON_A_DAEMON = 'deploy it, and start it with POST /run and `"wait": false`'


async def attend(queue: RunQueue, runner: Runner, traces: Path, request: RunRequest) -> RunResult:
    """Children that outlive the run get the rest of its time limit, and are then stopped."""
    scheduler = Scheduler(queue, runner, traces)
    run = runner.start(request)
    async with background(scheduler.serve(), _serve_user(queue, runner, run)) as (_, serving):
        try:
            result = await run.result()
            deadline = run.started_at + run.limits.timeout_s
            while not serving.done() and time.time() < deadline and await _children(queue, run):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
        finally:  # at Ctrl-C too, or the trace of a parked child would never end
            if not run.task.done():
                await scheduler.stop(run.id)
                await asyncio.wait([run.task])
            await _stop_children(scheduler, run)
            await scheduler.drain(0)
    if run.scope.news and (result.error or {}).get("type") == "Timeout":
        click.echo(
            f"note: waiting counts against --timeout-s. For long waits, {_ON_A_DAEMON}", err=True
        )
    return result


async def _stop_children(scheduler: Scheduler, run: LiveRun) -> None:
    while children := await _children(scheduler.queue, run):
        for child in (child for child in children if not child.stop):
            click.echo(f"note: the child {child.id} is stopped, since the command ends", err=True)
            await scheduler.stop(child.id)
        await asyncio.sleep(_POLL_S)


async def _children(queue: RunQueue, run: LiveRun) -> list[Entry]:
    """Some of its descendants that have not ended, if there are any."""
    unended = await _unended(queue) if run.scope.has_row else []
    return [entry for entry in unended if entry.id != run.id]


async def _unended(queue: RunQueue) -> list[Entry]:
    which = views.Selection(space=queue.space, states=("queued", "running", "waiting", "stopping"))
    return (await queue.read(views.page, which, views.Place(), 100)).entries


async def _serve_user(queue: RunQueue, runner: Runner, run: LiveRun) -> None:
    """Returns once it has stopped the run for waiting on what cannot come."""
    try:
        while True:
            await asyncio.sleep(5 * _POLL_S)
            if run.scope.has_row:
                for question in await queue.read(questions.list_open, queue.space, 1):
                    await _ask(queue, question, partial(runner.grants.answer, question.id))
                _check_signals(await _unended(queue))
    except AnyrtError as error:
        run.stop(interruption(str(error)))


def _check_signals(unended: list[Entry]) -> None:
    match unended:
        case [Entry(wake_at=None, waits_for={"kind": "signal", "until": None, "name": name})]:
            raise AnyrtError(
                f"it waits for the signal {name!r}, which nothing can send to `anyrt run`; "
                + _ON_A_DAEMON
            )


async def _ask(
    queue: RunQueue, question: questions.Question, send: Callable[[str], Awaitable[object]]
) -> None:
    shown = replies.Question.of(question)

    async def is_open() -> bool:
        return (await queue.read(questions.get, question.id)).state == "open"

    if piped.is_terminal() and piped.is_watched():
        from anyrt.cli import asking  # slow to import

        if not await asking.ask(shown, send, is_open):
            raise AnyrtError("its question was not answered")
        return
    click.echo(describe(shown), err=True)
    while not piped.is_ready():
        if not await is_open():
            return
        await asyncio.sleep(_POLL_S)
    if (line := piped.read_line()) is None:
        raise AnyrtError("it asks a question: use a terminal, or pipe in a line for each answer")
    await send(line)
