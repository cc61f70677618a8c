"""`anyrt answer`, `anyrt signal` and `anyrt stop`: give a waiting run what it waits for."""

import textwrap
from collections.abc import Sequence

import click

from anyrt.cli import piped
from anyrt.cli.columns import local_time, shown
from anyrt.cli.common import control, json_option, parse_json, print_json, settings_options
from anyrt.client import routes
from anyrt.client.replies import Question
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

_MAX_PIPED_BYTES = 2**20


@click.command()
@click.argument("question_id", required=False)
@click.argument("words", metavar="[ANSWER]...", nargs=-1)
@json_option
@settings_options
def answer(
    settings: Settings, question_id: str | None, words: tuple[str, ...], as_json: bool
) -> None:
    """List the open questions of runs, or answer one.

    Without ANSWER, it is asked for on a terminal, or read from piped input.
    """
    daemon = control(settings)
    if question_id is None:
        questions = list(daemon.questions())
        if as_json:
            print_json(questions)
        else:
            click.echo(_listing(questions, daemon.home().timezone))
        return
    text = " ".join(words) or _read_answer(daemon.request(routes.get_question, question_id))
    answered = daemon.answer(question_id, text)
    if as_json:
        print_json(answered)
    else:
        click.echo(f"answered {answered.id}: {shown(str(answered.answer))}")


def _listing(questions: Sequence[Question], zone: str) -> str:
    if not questions:
        return "no question is open"
    blocks = [f"{q.id}  {local_time(q.asked_at, zone)}\n{describe(q)}" for q in questions]
    return "\n\n".join([*blocks, "To answer one, run: anyrt answer QUESTION_ID ANSWER"])


def _read_answer(question: Question) -> str:
    if question.state != "open":
        raise AnyrtError(f"{question.id} is {question.state} already")
    if not piped.is_terminal():
        return piped.read(_MAX_PIPED_BYTES).strip()
    click.echo(describe(question), err=True)
    return str(click.prompt("answer", err=True))


def describe(question: Question) -> str:
    """A program's words are indented, so that none of its lines can pass for one of anyrt's."""
    text = "\n".join(map(shown, question.text.expandtabs(4).split("\n")))
    if question.kind == "ask":
        heading = f"{shown(question.program)} asks, in {question.run_id}:"
        lines = [heading, textwrap.indent(text, "    ")]
    else:
        heading = f"anyrt needs your decision ({question.kind}), for {question.run_id}:"
        lines = [click.style(heading, bold=True, fg="yellow"), text]
    if question.choices:
        lines.append("Choices: " + " | ".join(map(shown, question.choices)))
    return "\n".join(lines)


@click.command()
@click.argument("run_id")
@click.argument("name")
@click.argument("payload", default="null")
@click.option("--key", help="With the same key again, the signal is not sent twice.")
@settings_options
def signal(settings: Settings, run_id: str, name: str, payload: str, key: str | None) -> None:
    """Send the signal NAME to a run. PAYLOAD is JSON, and `-` reads it from standard input."""
    daemon = control(settings)
    text = piped.read(_MAX_PIPED_BYTES) if payload == "-" else payload
    daemon.signal(run_id, name, parse_json(text, "PAYLOAD"), key=key)
    click.echo(f"sent {shown(name)} to {run_id}")


@click.command()
@click.argument("run_id")
@settings_options
def stop(settings: Settings, run_id: str) -> None:
    """Stop a running, queued or waiting run at once, with its children, on any device."""
    daemon = control(settings)
    daemon.interrupt(run_id, hard=True)
    click.echo(f"stopping {run_id}")
