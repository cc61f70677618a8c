"""`anyrt chat`."""

import sys

import click

from anyrt.cli.common import control, open_home, open_store, print_json, run_async, settings_options
from anyrt.protocol.values import Object
from anyrt.settings import Settings


class _Chat(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """All but `anyrt chat send …` is for `talk`."""
        return super().parse_args(ctx, args if args[:1] == ["send"] else ["talk", *args])


@click.group("chat", cls=_Chat)
def command() -> None:
    """Talk to the agent."""


class _Talk(click.Command):
    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("anyrt chat", "[OPTIONS] [TEXT]...")


@command.command(cls=_Talk)
@click.argument("text", nargs=-1)
@settings_options
def talk(settings: Settings, text: tuple[str, ...]) -> None:
    """Talk to the agent. With TEXT, or with piped input, send that and print the answer.

    Ctrl-C asks the agent to wrap up, and a second one stops it at once. Ctrl-D leaves.
    To post without waiting, see `anyrt chat send --help`.
    """
    from anyrt.cli.conversation import Conversation

    message = " ".join(text) if text or sys.stdin.isatty() else sys.stdin.read()
    if not message.strip() and (text or not sys.stdin.isatty()):
        raise click.UsageError("the message is empty")

    async def converse() -> bool:
        async with open_home(settings) as home:
            conversation = Conversation(home)
            return await (conversation.ask(message) if message else conversation.interact())

    # With a store that only this folder's daemon uses, nobody else would answer.
    if str(settings.paths.data) in (settings.store.url or ""):
        control(settings)
    sys.exit(0 if run_async(converse()) else 1)


@command.command()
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
    """Post TEXT to a chat and print the store's reply."""
    from anyrt.spaces.client import route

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
