"""`anyrt channel`: add a messenger's bot, pair people with it, list and remove."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click
import msgspec
from msgspec.structs import replace

from anyrt.agent_space.keys import CHANNEL_REFS
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.channels.messenger import MESSENGERS, Bot, open_messenger
from anyrt.channels.pairing import VALID_S, new_pairing
from anyrt.channels.records import Channel, State, change_state, read_channel, read_channels
from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import (
    is_served,
    json_option,
    open_agent_space,
    print_json,
    run_async,
    settings_options,
)
from anyrt.cli.secret import open_secrets, read_value, refuse_value_argument, warn_if_seeded
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

_BLOCKED = "has blocked the bot"


def _known(context: click.Context, parameter: click.Parameter, name: str) -> str:
    """click's own refusal would quote a token that was typed here."""
    if name.lower() not in MESSENGERS:
        raise click.BadParameter(f"it is one of: {', '.join(MESSENGERS)}")
    return name.lower()


_messenger = click.argument("name", metavar="MESSENGER", callback=_known)


@click.group("channel")
def command() -> None:
    """Talk to the agent from a messenger. There is one so far: telegram."""


@command.command(context_settings={"allow_extra_args": True})
@_messenger
@settings_options
def add(settings: Settings, name: str) -> None:
    """Store a bot's token, read from a prompt or standard input, and print a pairing code.

    People stay paired if the token is a new one for the same bot.
    """
    refuse_value_argument()
    if not (token := read_value("The bot's token")):
        raise AnyrtError("no token was given: type it at the prompt, or pipe it in")
    run_async(_add(settings, name, token))
    warn_if_seeded(settings, CHANNEL_REFS + name, token)


async def _add(settings: Settings, name: str, token: str) -> None:
    bot = await _identify(settings, name, token)
    async with open_secrets(settings) as secrets:
        old = await read_channel(secrets, name)
        people = old.state.people if old and old.state.bot and old.state.bot.id == bot.id else ()
        code, pairing = new_pairing(time.time())
        state = State(bot=bot, people=people, pairing=None if people else pairing)
        await secrets.set(CHANNEL_REFS + name, token, meta=msgspec.to_builtins(state))
    click.echo(shown(f"added {name}: {bot.name}"))
    if people:
        click.echo(shown(f"still paired: {', '.join(person.name for person in people)}"))
    else:
        _invite(settings, bot, code)


@command.command()
@_messenger
@settings_options
async def pair(settings: Settings, name: str) -> None:
    """Print a code that pairs one more person. It replaces any earlier code."""
    async with _open_channel(settings, name) as (agent, channel):
        bot = channel.state.bot or await _identify(settings, name, channel.token)
        code, pairing = new_pairing(time.time())
        await change_state(agent, name, lambda state: replace(state, bot=bot, pairing=pairing))
    _invite(settings, bot, code)


@command.command("list")
@json_option
@settings_options
async def list_(settings: Settings, as_json: bool) -> None:
    """Show each channel's bot, and who is paired with it."""
    async with open_secrets(settings, existing=True) as secrets:
        channels = await read_channels(secrets)
    if as_json:
        print_json(
            [
                {"channel": c.name, "bot": _bot_name(c), "people": c.state.people}
                | {"problem": c.state.problem or None}
                for c in channels
            ]
        )
        return
    if not channels:
        click.echo("there is no channel; add one with `anyrt channel add telegram`", err=True)
    for channel in channels:
        state, zone = channel.state, settings.agent.timezone
        nobody = "" if state.people else _nobody(channel)
        click.echo(shown(": ".join(filter(None, (channel.name, _bot_name(channel), nobody)))))
        if state.problem:
            click.echo(shown(f"  problem: {state.problem}"))
        if state.people:
            print_columns(
                [
                    (
                        f"  {p.id}",
                        p.name,
                        f"since {local_time(p.since, zone)}",
                        _BLOCKED * p.blocked,
                    )
                    for p in state.people
                ]
            )


@command.command()
@_messenger
@click.argument("person", required=False)
@settings_options
async def remove(settings: Settings, name: str, person: str | None) -> None:
    """Unpair PERSON, an id from `list`. With none, forget the bot and everyone."""

    def without(state: State) -> State:
        return replace(state, people=tuple(each for each in state.people if each.id != person))

    async with _open_channel(settings, name) as (agent, _):
        if person is None:
            await Secrets(agent.secrets, {}).remove(CHANNEL_REFS + name)
            warn_if_seeded(settings, CHANNEL_REFS + name, "")
        elif not await change_state(agent, name, without):
            raise AnyrtError("nobody with that id is paired; see `anyrt channel list`")
    click.echo(f"unpaired {person}" if person else f"removed {name}")


async def examine(settings: Settings, channel: Channel) -> str:
    """For `anyrt doctor`. It does not poll, which would end the daemon's own poll."""
    state, name = channel.state, _bot_name(channel)
    if channel.token:
        name = (await _identify(settings, channel.name, channel.token)).name
    if state.problem and is_served(settings):
        raise AnyrtError(shown(f"{name}: {state.problem}"))
    if not state.people:
        raise AnyrtError(shown(f"{name}: {_nobody(channel)}"))
    names = (f"{p.name}, who {_BLOCKED}" if p.blocked else p.name for p in state.people)
    report = shown(f"{name} is paired with {'; '.join(names)}")
    if all(person.blocked for person in state.people):
        raise AnyrtError(report)
    return report


@asynccontextmanager
async def _open_channel(settings: Settings, name: str) -> AsyncIterator[tuple[AgentSpace, Channel]]:
    async with open_agent_space(settings, existing=True) as agent:
        if (channel := await read_channel(Secrets(agent.secrets, {}), name)) is None:
            raise AnyrtError(f"{name} is not set up; add it with `anyrt channel add {name}`")
        yield agent, channel


async def _identify(settings: Settings, name: str, token: str) -> Bot:
    async with open_messenger(name, token, settings) as messenger:
        return await messenger.identify()


def _invite(settings: Settings, bot: Bot, code: str) -> None:
    click.echo(
        shown(f"Send this code to {bot.name} within {VALID_S // 60} minutes. It works once.")
    )
    click.echo(f"\n    {code}\n\nOr open {shown(bot.link)}{code}")
    click.echo("Whoever sends it can read the chat, command the agent and answer its questions.")
    if not is_served(settings):
        click.echo("note: the bot answers only while `anyrt serve` is running", err=True)


def _bot_name(channel: Channel) -> str:
    return channel.state.bot.name if channel.state.bot else ""


def _nobody(channel: Channel) -> str:
    return f"nobody is paired; `anyrt channel pair {channel.name}` prints a code"
