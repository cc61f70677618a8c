"""`anyrt mcp`: the MCP servers that programs may use, and anyrt as a server on standard input."""

import json
import os
import re
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO

import click
import tomlkit
from tomlkit.items import InlineTable

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.cli import mcp_entries
from anyrt.cli.columns import print_columns, shown
from anyrt.cli.common import (
    control,
    has_store,
    json_option,
    open_agent_space,
    parse_json,
    print_json,
    run_async,
    settings_options,
    token,
)
from anyrt.cli.mcp_entries import Draft
from anyrt.cli.secret import read_value
from anyrt.effects.mcp.permits import is_harmless
from anyrt.effects.mcp.servers import ROW, Server
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.settings.editing import editing, inline

MAX_IMPORT_BYTES = 8 * 2**20

replace_option = click.option("--replace", is_flag=True, help="Replace a server of the same id.")


@click.group("mcp")
def command() -> None:
    """Use MCP servers, or be one for an editor. A running daemon sees a change at once."""


@command.command("add")
@click.argument("server", metavar="ID")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARG]...")
@click.option("--description", default="", help="What the agent's prompt says of it.")
@click.option("--key", "has_key", is_flag=True, help="Ask for a key, to send as a bearer token.")
@click.option(
    "--secret", "asked", multiple=True, metavar="NAME", help="Ask for this variable or header."
)
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option(
    "--header", "headers", multiple=True, metavar="NAME:VALUE", help="A header for the URL."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="For each call. Default: 60.")
@replace_option
@settings_options
def add(
    settings: Settings,
    server: str,
    target: tuple[str, ...],
    description: str,
    has_key: bool,
    asked: tuple[str, ...],
    env: tuple[str, ...],
    headers: tuple[str, ...],
    timeout: float | None,
    replace: bool,
) -> None:
    """Add a server to anybao.toml. Keys are asked for, and stored as secrets.

    \b
    anyrt mcp add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
    anyrt mcp add github https://api.githubcopilot.com/mcp/ --key
    """
    if server in settings.mcp.servers and not replace:
        raise AnyrtError(f"there is a server {server} already; give --replace to replace it")
    is_url = re.match(r"(?i)[a-z]+://", target[0])
    if re.match(r"[\w.-]+:\d+(/|\Z)", target[0]):
        raise click.UsageError("a URL starts with http:// or https://")
    if is_url and target[1:]:
        raise click.UsageError("a URL takes no arguments")
    if has_key and not is_url:
        raise click.UsageError("--key is for a URL; give a command its key with --secret NAME")
    if not target[1:] and " " in target[0] and not (is_url or Path(target[0]).exists()):
        raise click.UsageError("give the command after --, with no quotes around all of it")
    fields = {"url" if is_url else "command": target[0]}
    if not is_url and (here := Path.cwd()) != settings.file.parent:
        fields["cwd"] = str(here)  # where its relative paths were meant
    draft = Draft(server, {k: v for k, v in (fields | {"description": description}).items() if v})
    draft.put_args(target[1:])
    draft.entry |= {} if timeout is None else {"timeout": timeout}
    for table, option, mark, pairs in (
        ("env", "env", "=", env),
        ("headers", "header", ":", headers),
    ):
        for name, found, value in (pair.partition(mark) for pair in pairs):
            if not found:
                raise click.UsageError(f"write --{option} as NAME{mark}VALUE")
            draft.put(table, name.strip(), value.strip() if is_url else value)
    draft.check()
    if any("=" in name for name in asked):
        raise click.UsageError("--secret takes only a name; its value is asked for")
    if has_key:
        draft.put_secret("headers", "authorization", f"Bearer {read_value(f'Key for {server}')}")
    for name in asked:
        draft.put_secret("headers" if is_url else "env", name, read_value(f"Value of {name}"))
    _save(settings, [draft])


@command.command("import")
@click.argument("file", type=click.File("rb"))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@replace_option
@settings_options
def import_(settings: Settings, file: BinaryIO, names: tuple[str, ...], replace: bool) -> None:
    """Add the servers of an editor's JSON file, or those that are named.

    Keys in their variables and headers are stored as secrets.
    """
    import json5

    if len(data := file.read(MAX_IMPORT_BYTES + 1)) > MAX_IMPORT_BYTES:
        raise AnyrtError(f"{file.name} is over {MAX_IMPORT_BYTES >> 20} MiB")
    try:
        try:
            document = json.loads(data)
        except json.JSONDecodeError as error:  # editors allow comments, which are slow to parse
            document = json5.loads(error.doc)
        servers = mcp_entries.servers_in(document)
    except (ValueError, RecursionError, AnyrtError) as error:
        raise AnyrtError(f"cannot import {file.name}: {error}") from None
    if absent := [name for name in names if name not in servers]:
        raise AnyrtError(f"{file.name} has no server {absent[0]}; it has {', '.join(servers)}")
    folder = Path(file.name).absolute().parent
    workspace = folder.parent if folder.name.startswith(".") else folder
    variables = {**os.environ, "userHome": str(Path.home()), "workspaceFolder": str(workspace)}
    variables |= dict.fromkeys(("/", "pathSeparator"), "/")
    drafts: dict[str, Draft] = {}
    for name in names or servers:
        try:
            draft = mcp_entries.imported(name, servers[name], variables)
            if draft.id in drafts:
                raise AnyrtError(f"another server in the file has the id {draft.id} too")
            if draft.id in settings.mcp.servers and not replace:
                raise AnyrtError(f"there is a server {draft.id} already; see --replace")
            drafts[draft.id] = draft
        except AnyrtError as error:
            click.echo(shown(f"skipped {name}: {error}"), err=True)
    if not drafts:
        raise AnyrtError("no server was added")
    _save(settings, list(drafts.values()))


def _save(settings: Settings, drafts: Sequence[Draft]) -> None:
    async def store(values: dict[str, str]) -> set[str]:
        """Gives those that have no value yet."""
        async with open_agent_space(settings, create=True) as agent:
            secrets = Secrets(agent.secrets, settings.secret_hosts)
            await secrets.seed({ref: value for ref, value in values.items() if value})
            return {ref for ref in values if (await secrets.get(ref)).status != "set"}

    values = {ref: value for draft in drafts for ref, value in draft.secrets.items()}
    unset = run_async(store(values)) if values else set()
    with editing(settings.file, "add a server to") as document:
        mcp = document.setdefault("mcp", tomlkit.table(is_super_table=True))
        servers = mcp.setdefault("servers", tomlkit.table(is_super_table=True))
        for draft in drafts:
            entry = {k: inline(v) if isinstance(v, dict) else v for k, v in draft.entry.items()}
            servers[draft.id] = inline(entry) if isinstance(servers, InlineTable) else entry
    for draft in drafts:
        click.echo(f"added {draft.id}; try it with `anyrt mcp test {draft.id}`")
        for ref, value in draft.secrets.items():
            done = f"{'stored' if value else 'kept'} {ref}"
            click.echo(f"  first run `anyrt secret set {ref}`" if ref in unset else f"  {done}")
        for note in draft.notes:
            click.echo(f"  {shown(note)}")


@command.command("list")
@json_option
@settings_options
async def list_(settings: Settings, as_json: bool) -> None:
    """Show the servers of anybao.toml and of agent config. It starts none."""
    from anyrt.cli.mcp_check import open_tester

    async with open_tester(settings) as tester:
        rows = await tester.mcp.servers.rows()
    for row in rows:
        row["source"] = "config"
        if entry := settings.mcp.servers.get(row["id"]):
            started = {"command": [entry.command, *map(str, entry.args)]} if entry.command else {}
            row |= {"source": "file", "url": entry.url or None, **started}
    if as_json:
        print_json(rows)
    elif rows:
        where = [r.get("error") or r["url"] or shlex.join(r["command"]) for r in rows]
        cells = zip(rows, where, strict=True)
        print_columns([(r["id"], r["source"], at, r.get("description", "")) for r, at in cells])
    else:
        click.echo("no MCP servers; add one with `anyrt mcp add` or `anyrt mcp import`", err=True)


@command.command("remove")
@click.argument("server", metavar="ID")
@settings_options
async def remove(settings: Settings, server: str) -> None:
    """Remove a server, and the keys that were stored for it alone."""
    from anyrt.cli.sign_ins import open_sign_ins
    from anyrt.effects.mcp.sign_ins import connection_name

    entries = dict(settings.mcp.servers)
    if entry := entries.pop(server, None):
        if Server(server, entry, in_file=True).may_sign_in and has_store(settings):
            async with open_sign_ins(settings) as sign_ins:
                await sign_ins.disconnect(connection_name(server))
        with editing(settings.file, "remove a server from") as document:
            del document["mcp"]["servers"][server]
    row, own = None, mcp_entries.key_ref(server)
    if has_store(settings):
        async with open_agent_space(settings) as agent:
            config, secrets = AgentConfig(agent.config), Secrets(agent.secrets, {})
            values = await config.all()
            if row := values.pop(ROW + server, None):
                await config.set(ROW + server, None)
            used: set[object] = {ref for other in entries.values() for ref in other.refs}
            used |= {each.get("api_key_ref") for each in values.values() if isinstance(each, dict)}
            for secret in await secrets.all() if entry or row else ():
                if f"{secret.ref}.".startswith(f"{own}.") and secret.ref not in used:
                    await secrets.remove(secret.ref)
    if not (entry or row):
        raise AnyrtError(f"there is no MCP server {server}; see `anyrt mcp list`")
    click.echo(f"removed {server}; any grant for its tools stays, in `anyrt grant list`")
    if settings.config.get(ROW + server):
        click.echo(f"note: [config] in {settings.file} will add it at the next start", err=True)


@command.command("test")
@click.argument("server", metavar="ID")
@click.argument("tool", required=False)
@click.argument("arguments", default="{}", metavar="[JSON]")
@json_option
@settings_options
async def test(
    settings: Settings, server: str, tool: str | None, arguments: str, as_json: bool
) -> None:
    """Start a server and list its tools, or call one TOOL."""
    from anyrt.cli.mcp_check import counted, open_tester

    given = parse_json(arguments, "the tool's arguments")
    async with open_tester(settings) as tester:
        if tool is not None:
            result = await tester.perform("mcp.call", server=server, tool=tool, arguments=given)
            print_json(result)
            raise click.exceptions.Exit(not result["ok"])
        tools = await tester.tools(server)
    if as_json:
        return print_json(tools)
    click.echo(counted(server, tools))
    rows = [
        (
            t["name"],
            "unasked" if is_harmless(t) else "asks",
            " ".join(t["description"].split())[:80],
        )
        for t in tools
    ]
    return print_columns(rows) if rows else None


@command.command("serve")
@settings_options
def serve(settings: Settings) -> None:
    """Be an MCP server on standard input, for an editor. The running daemon does the work."""
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    from anyrt.api.mcp_server import serve_stdio

    @asynccontextmanager
    async def connect() -> AsyncIterator[Client]:
        with control(settings) as daemon:  # found anew, since it may have been restarted
            url = f"{daemon.url}/mcp"
        async with Client(streamable_http_client(url, http_client=http)) as client:
            yield client

    headers = {"authorization": f"Bearer {token()}"} if token() else {}
    http = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=False)
    run_async(serve_stdio(connect))
