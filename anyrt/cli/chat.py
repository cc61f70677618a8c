"""`anyrt chat`."""

import sys
from typing import Any

import click

from anyrt.cli import piped
from anyrt.cli.common import (
    control,
    given,
    open_agent_space,
    open_store,
    print_json,
    run_async,
    settings_options,
)
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings


class _Chat(click.Command):
    def make_context(
        self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any
    ) -> click.Context:
        """`send` is a subcommand, though any other first word is text."""
        if args[:1] == ["send"]:
            return send.make_context("chat send", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("chat", cls=_Chat)
@click.argument("text", nargs=-1)
@settings_options
def command(settings: Settings, text: tuple[str, ...]) -> None:
    """Talk to the agent. With TEXT, piped input or both, send that and print the answer.

    A `-` before or after TEXT waits for standard input, however late it comes.

    Ctrl-C asks the agent to wrap up, and a second one stops it at once. Ctrl-D leaves.
    A run's question gets a prompt of its own; with no terminal, use `anyrt answer`.
    To post without waiting, see `anyrt chat send --help`.
    """
    from anyrt.cli.conversation import Conversation
    from anyrt.cli.responder import ResponderWatch, has_own_store

    if has_own_store(settings):
        control(settings)  # before any input is taken
    message = _message(text) if text or not piped.is_terminal() else None

    async def converse() -> bool:
        async with open_agent_space(settings, existing=True) as agent:
            responder = ResponderWatch(agent, settings)
            await responder.check()
            conversation = Conversation(agent, responder)
            return await (conversation.ask(message) if message else conversation.interact())

    answered = run_async(converse())
    if piped.has_bytes():
        raise AnyrtError(
            "input came after the message was sent, and the agent has not seen it; "
            "add `-` to wait for it"
        )
    sys.exit(0 if answered else 1)


def _message(words: tuple[str, ...]) -> str:
    """The words, and then standard input."""
    from anyrt.store.routes.chat import MAX_TEXT_BYTES

    # Between other words, a dash is punctuation.
    waits = not words or "-" in (words[0], words[-1])
    message = " ".join(words[words[:1] == ("-",) : -1 if words[-1:] == ("-",) else None])
    if waits or piped.is_coming():
        head = f"{message}\n\n" if message else ""
        if (data := piped.read(max(MAX_TEXT_BYTES - len(head.encode()), 0))).strip():
            message = head + data
    if not message.strip():
        raise click.UsageError("the message is empty")
    return message


@click.command()
@click.argument("space_id")
@click.argument("chat_id")
@click.argument("text")
@click.option("--agent-name", "name", help="Post as this agent, not as a person.")
@click.option("--agent-done", "done", type=bool, default=True, help="false: still working.")
@click.option("--agent-debug-link", "link", metavar="URL")
@settings_options
def send(
    settings: Settings,
    space_id: str,
    chat_id: str,
    text: str,
    name: str | None,
    done: bool,
    link: str | None,
) -> None:
    """Post TEXT to a chat and print the store's reply. `-` posts standard input."""
    from anyrt.wire.client import route

    if given("agent__space"):
        raise click.UsageError("SPACE_ID names the space; leave --space out")
    if text == "-":
        text = _message(())
    body: Object = {"text": text}
    if name is not None:
        body["agent"] = {"name": name, "done": done} | ({"debugLink": link} if link else {})
    elif link or not done:
        raise click.UsageError("--agent-done and --agent-debug-link need --agent-name")

    async def post() -> None:
        async with open_store(settings) as client:
            target = route("spaces", space_id, "objects", chat_id, "chat", "messages")
            print_json(await client.post(target, body))

    run_async(post())
