"""What the commands share: settings from flags, and ways to the store and the daemon."""

import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, decode, encode
from anyrt.settings import Settings
from anyrt.settings.data_folder import OTHER_USER, DataFolder
from anyrt.settings.load import load_settings

if TYPE_CHECKING:
    from anyrt.agent_space.space import AgentSpace
    from anyrt.client import Client
    from anyrt.wire.client import Client as StoreClient

T = TypeVar("T")

GET_TIMEOUT_S = 30  # a daemon that is frozen still accepts connections

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_file_option = click.option(
    "--config-file", type=FILE, envvar="ANYRT_CONFIG_FILE", help="Default: ./anybao.toml."
)


def _only(context: click.Context, option: click.Parameter, values: tuple[T, ...]) -> T | None:
    if len(values) > 1:
        raise click.BadParameter("give it once")
    return values[0] if values else None


def single_option(*names: str, **details: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """For an option that looks as if it could be repeated, where click would keep the last."""
    return click.option(*names, multiple=True, callback=_only, **details)


def settings_options(command: Callable[..., Any]) -> Callable[..., None]:
    """Add --config-file, --addr and --space, and pass the loaded `settings` in their place.

    An option of the command named `<table>__<key>` overrides that key too. The command may be
    an `async def`, unless it waits for input, which Ctrl-C could then not end.
    """

    @config_file_option
    @click.option("--addr", metavar="URL", help="An `any` server to use as the store.")
    @click.option("--space", "agent__space", metavar="NAME", help="The agent space.")
    @functools.wraps(command)
    def wrapper(*args: Any, config_file: Path | None, **options: Any) -> None:
        chosen = {key: options.pop(key) for key in list(options) if key == "addr" or "__" in key}
        flags = {
            key.replace("__", "."): str(value.absolute()) if isinstance(value, Path) else value
            for key, value in chosen.items()
            if value is not None
        }
        result = command(*args, settings=load_settings(config_file, flags), **options)
        if isinstance(result, Coroutine):
            run_async(result)

    return wrapper


def given(option: str) -> Any:
    """What the running command was given for this option, if it has it."""
    context = click.get_current_context(silent=True)
    return context.params.get(option) if context else None


def run_async(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    from anyrt.daemon.logs import configure_logs

    configure_logs("warning")
    return uvloop.run(work)


def parse_json(text: str, what: str) -> Json:
    try:
        return decode(text.removeprefix("\ufeff"))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise AnyrtError(f"{what} is not valid JSON: {error}") from None


def print_json(value: Json) -> None:
    click.echo(encode(value))


def token() -> str | None:
    """Needed only by a Unix user other than the daemon's, who cannot read `paths.data`."""
    text = os.environ.get("ANYRT_TOKEN", "").strip()
    if not (text.isascii() and text.isprintable()):
        raise AnyrtError("ANYRT_TOKEN holds a character that no token has; copy it again")
    return text or None


def is_served(settings: Settings) -> bool:
    """Whether a daemon is running, or a token says that one is."""
    running = DataFolder(settings.paths.data).addresses()
    return bool(token() or (running and running.control))


def has_store(settings: Settings) -> bool:
    """False only if `open_store` would find its SQLite file absent."""
    from anyrt.wire.connect import absent_store

    return bool(token()) or not absent_store(settings)


def open_store(
    settings: Settings, *, create: bool = False
) -> AbstractAsyncContextManager["StoreClient"]:
    """With a token, the daemon's store over HTTP; else the store itself, daemon or not."""
    from anyrt.wire.connect import open_client, open_remote

    if token():
        if given("addr"):
            raise click.UsageError("--addr and ANYRT_TOKEN each name a store; give one")
        return open_remote(daemon_url(settings), token=token())
    return open_client(settings, create=create)


@asynccontextmanager
async def open_agent_space(
    settings: Settings, *, create: bool = False, existing: bool = False
) -> AsyncIterator["AgentSpace"]:
    """`create` makes an absent store. An absent space is made too, unless it must be `existing`."""
    from anyrt.agent_space.space import find_space, set_up_agent_space

    async with open_store(settings, create=create) as client:
        name = settings.agent.space
        if not create and await find_space(client, name) is None:
            if existing:
                raise AnyrtError(f"there is no space {name}; check --space and agent.space")
            click.echo(f"note: there was no space {name}, so it is being made", err=True)
        yield await set_up_agent_space(client, settings)


def control(settings: Settings) -> "Client":
    """The `daemon_client`, unless --space or --addr names what it does not serve."""
    if (running := DataFolder(settings.paths.data).addresses()) and running.space:
        if (space := given("agent__space")) and space not in running.space:
            raise AnyrtError(f"nobody answers in {space}: the daemon serves {running.space[0]}")
        if given("addr") and settings.addr not in (running.store, running.control):
            raise AnyrtError(f"--addr names another store than the daemon's, {running.store}")
    return daemon_client(settings)


def daemon_client(settings: Settings) -> "Client":
    from anyrt.client import Client

    return Client(daemon_url(settings), token=token(), get_timeout_s=GET_TIMEOUT_S)


def daemon_url(settings: Settings) -> str:
    """The daemon that serves from `paths.data`; with a token, the one on the configured port."""
    running = DataFolder(settings.paths.data).addresses()
    if running and running.control:
        return running.control
    if token():
        return f"http://127.0.0.1:{settings.agent.control_port}"
    data = settings.paths.data
    if data.exists() and not os.access(data, os.X_OK):
        raise AnyrtError(f"this Unix user may not read {data}; {OTHER_USER}")
    raise AnyrtError(
        f"no daemon is serving from {data}; start `anyrt serve`, "
        "or name its config with --config-file"
    )
