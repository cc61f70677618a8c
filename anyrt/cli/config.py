"""`anyrt config`: the agent config that programs read with `config.get`."""

from collections.abc import Awaitable, Callable

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.keys import check_config_entry
from anyrt.cli.common import open_agent_space, parse_json, print_json, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, encode
from anyrt.settings import Settings


@click.group("config")
def command() -> None:
    """Read and change agent config. A running daemon sees a change at once."""


def _with_config(
    settings: Settings, work: Callable[[AgentConfig], Awaitable[Json]], *, existing: bool = True
) -> Json:
    async def run() -> Json:
        async with open_agent_space(settings, existing=existing) as agent:
            return await work(AgentConfig(agent.config, secret_refs=settings.secret_hosts))

    return run_async(run())


@command.command("get")
@click.argument("key")
@settings_options
def get(settings: Settings, key: str) -> None:
    """Print the value of KEY as JSON."""
    print_json(_with_config(settings, lambda config: config.get(key)))


@command.command("set", context_settings={"ignore_unknown_options": True})  # -1 is a value
@click.argument("key")
@click.argument("text", metavar="VALUE")
@settings_options
def set_(settings: Settings, key: str, text: str) -> None:
    """Set KEY to VALUE, which is JSON or else plain text."""
    try:
        value = parse_json(text, "the value")
    except AnyrtError:
        if text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
            raise
        value = text
    in_file = settings.config.get(key, value)

    def write(config: AgentConfig) -> Awaitable[None]:
        return config.set(key, value) if in_file == value else config.override(key, value, in_file)

    _with_config(settings, write, existing=False)
    click.echo(f"{key} = {encode(value).decode()}")
    if in_file != value:
        click.echo(f"note: [config] in {settings.file} will win at the next start", err=True)


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@settings_options
def list_(settings: Settings, as_json: bool) -> None:
    """Print every key and its value."""
    values = _with_config(settings, AgentConfig.all)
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
