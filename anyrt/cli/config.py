"""`anyrt config`: the agent config that programs read with `config.get`."""

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.keys import check_config_entry
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.space import AgentSpace
from anyrt.cli.common import json_option, open_agent_space, parse_json, print_json, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import encode
from anyrt.settings import Settings


@click.group("config")
def command() -> None:
    """Read and change agent config. A running daemon sees a change at once."""


def _config(agent: AgentSpace, settings: Settings) -> AgentConfig:
    return AgentConfig(agent.config, secret_refs=settings.secret_hosts)


@command.command("get")
@click.argument("key")
@settings_options
async def get(settings: Settings, key: str) -> None:
    """Print the value of KEY as JSON."""
    async with open_agent_space(settings, existing=True) as agent:
        print_json(await _config(agent, settings).get(key))


@command.command("set", context_settings={"ignore_unknown_options": True})  # -1 is a value
@click.argument("key")
@click.argument("text", metavar="VALUE")
@settings_options
async def set_(settings: Settings, key: str, text: str) -> None:
    """Set KEY to VALUE, which is JSON or else plain text."""
    try:
        value = parse_json(text, "the value")
    except AnyrtError:
        if text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
            raise
        value = text
    default = shipped_manifest().config.get(key)
    if key.startswith("llm.tier.") and default and value == default:
        # A tier that holds its default follows the main one, so this says that it was chosen.
        value = {**value, "backend": value["provider"]}
    in_file = settings.config.get(key, value)
    note = {} if in_file == value else {"overrides": [in_file, value]}  # `anyrt run` reads it
    async with open_agent_space(settings) as agent:
        await _config(agent, settings).update({key: value}, **note)
    click.echo(f"{key} = {encode(value).decode()}")
    if note:
        click.echo(f"note: [config] in {settings.file} will win at the next start", err=True)


@command.command("list")
@json_option
@settings_options
async def list_(settings: Settings, as_json: bool) -> None:
    """Print every key and its value."""
    async with open_agent_space(settings, existing=True) as agent:
        values = await _config(agent, settings).all()
    for key, value in list(values.items()):
        try:
            check_config_entry(key, value)
        except AnyrtError as error:
            del values[key]
            click.echo(f"note: one entry is not shown: {error}", err=True)
    if as_json:
        print_json(values)
    else:
        for key, value in values.items():
            click.echo(f"{key} = {encode(value).decode()}")
