"""`anyrt chat`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from anyrt.client import routes
from anyrt.client.requests import ChatBody, ChatQuery
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings

if TYPE_CHECKING:
    from anyrt.cli.attachments import Draft

_TITLE_CHARS = 60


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
@click.option(
    "--file",
    "-f",
    "paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Attach this file; may be repeated.",
)
@click.option(
    "--save-to",
    type=click.Path(file_okay=False, path_type=Path),
    default="anyrt-files",
    show_default=True,
    help="The folder for the files that the agent attaches.",
)
@click.option("--new", is_flag=True, help="Start another chat, with a history of its own.")
@click.option("--chat", "wanted", metavar="ID|TITLE", help="Go on in that chat.")
@click.option("--list", "listing", is_flag=True, help="List the chats, or those that have TEXT.")
@settings_options
def command(
    settings: Settings,
    text: tuple[str, ...],
    paths: tuple[Path, ...],
    save_to: Path,
    new: bool,
    wanted: str | None,
    listing: bool,
) -> None:
    """Talk to the agent. With TEXT, piped input or both, send that and print the answer.

    A `-` before or after TEXT waits for standard input, however late it comes. Input that is
    long, or is not text, is attached as a file.

    Ctrl-C asks the agent to wrap up, and a second one stops it at once. Ctrl-D leaves.
    A run's question gets a prompt of its own; with no terminal, use `anyrt answer`.
    To post without waiting, see `anyrt chat send --help`.
    """
    from anyrt.cli.attachments import Draft
    from anyrt.cli.conversation import Conversation
    from anyrt.cli.responder import ResponderWatch, has_own_store

    if sum(map(bool, (new, wanted, listing))) > 1:
        raise click.UsageError("give only one of --new, --chat and --list")
    if listing:
        for chat in control(settings).request(routes.list_chats, ChatQuery(" ".join(text))):
            click.echo(f"{chat.id}  {chat.title}")
        return
    chat_id = _find(settings, wanted) if wanted else None
    if has_own_store(settings):
        control(settings)  # before any input is taken
    draft = Draft()
    for path in paths:
        draft.add(path)
    is_interactive = not text and piped.is_terminal()
    if not is_interactive:
        _fill(draft, text)
    if new:
        title = " ".join(draft.text.split())[:_TITLE_CHARS] or time.strftime(
            "Chat of %Y-%m-%d %H:%M"
        )
        chat_id = control(settings).request(routes.create_chat, ChatBody(title)).id
        click.echo(f"to come back to this chat: anyrt chat --chat {chat_id}", err=True)

    async def converse() -> bool:
        async with open_agent_space(settings, existing=True) as agent:
            agent = agent.in_chat(chat_id or agent.chat)
            responder = ResponderWatch(agent, settings)
            await responder.check()
            conversation = Conversation(agent, responder, save_to)
            return await (conversation.interact if is_interactive else conversation.ask)(draft)

    answered = run_async(converse())
    if piped.has_bytes():
        raise AnyrtError(
            "input came after the message was sent, and the agent has not seen it; "
            "add `-` to wait for it"
        )
    sys.exit(0 if answered else 1)


def _find(settings: Settings, wanted: str) -> str:
    chats, name = (
        control(settings).request(routes.list_chats, ChatQuery()),
        wanted.strip().casefold(),
    )
    match [chat.id for chat in chats if name in (chat.id, chat.title.casefold())]:
        case [chat_id]:
            return chat_id
        case []:
            raise AnyrtError(f"no chat has the id or title {wanted!r}; see `anyrt chat --list`")
        case several:
            raise AnyrtError(f"several chats have that title; give one's id: {', '.join(several)}")


def _fill(draft: "Draft", words: tuple[str, ...]) -> None:
    """With the words, and then standard input."""
    from anyrt.store.routes.chat import MAX_TEXT_BYTES

    # Between other words, a dash is punctuation.
    waits = "-" in (words[0], words[-1]) if words else not draft.files
    draft.text = " ".join(words[words[:1] == ("-",) : -1 if words[-1:] == ("-",) else None])
    if waits or piped.is_coming():
        head = f"{draft.text}\n\n" if draft.text else ""
        data = piped.text_or_stream(max(MAX_TEXT_BYTES - len(head.encode()), 0))
        if not isinstance(data, str):
            draft.files.append(("input", data))
        elif data.strip():
            draft.text = head + data
    if not (draft.text.strip() or draft.files):
        raise click.UsageError("the message is empty")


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
    from anyrt.store.routes.chat import MAX_TEXT_BYTES
    from anyrt.wire.client import route

    if given("agent__space"):
        raise click.UsageError("SPACE_ID names the space; leave --space out")
    if text == "-":
        text = piped.read(MAX_TEXT_BYTES)
    if not text.strip():
        raise click.UsageError("the message is empty")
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
