"""Put a run's question to the person at the terminal. Slow to import."""

import asyncio
import os
import sys
import termios
from collections.abc import Awaitable, Callable
from pathlib import Path

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output

from anyrt.cli.columns import shown
from anyrt.cli.responder import background
from anyrt.cli.waiting import describe
from anyrt.client.replies import Question
from anyrt.protocol.errors import AnyrtError

_POLL_S = 0.5

Send = Callable[[str], Awaitable[object]]


async def ask(question: Question, send: Send, is_open: Callable[[], Awaitable[bool]]) -> bool:
    """Prompt until `send` takes an answer, or the question is settled in another way.

    False if the person puts it off, with an empty line, Ctrl-C or Ctrl-D.
    """

    async def settled() -> bool:
        while await is_open():  # noqa: ASYNC110 - it may be answered on another machine
            await asyncio.sleep(_POLL_S)
        return True

    async with background(_prompt(question, send), settled()) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return bool(done.pop().result())


async def _prompt(question: Question, send: Send) -> bool:
    with Path(os.ttyname(sys.stderr.fileno())).open() as terminal:  # noqa: ASYNC230
        keys = create_input(terminal)
        # What was typed before the question showed is no answer to it.
        termios.tcflush(terminal, termios.TCIFLUSH)
        clear_typeahead(keys)
        click.echo(describe(question), err=True)
        prompt = PromptSession[str](
            [("bold ansiyellow", "answer › ")],
            completer=WordCompleter(question.choices or [], ignore_case=True, sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            input=keys,
            output=create_output(sys.stderr),
        )
        while True:
            try:
                if not (text := await prompt.prompt_async()).strip():
                    return False
                await send(text)
                return True
            except (KeyboardInterrupt, EOFError):
                return False
            except AnyrtError as error:
                click.secho(shown(str(error)), err=True, fg="red")
