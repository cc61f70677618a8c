"""`anyrt doctor`: check what the daemon needs, and say how to mend what fails."""

import shutil
import sys
from collections.abc import Awaitable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.api.listener import bind
from anyrt.channels.records import read_channels
from anyrt.cli import channel, embedder, notify
from anyrt.cli.common import (
    config_file_option,
    control,
    has_store,
    is_served,
    open_agent_space,
    run_async,
    token,
)
from anyrt.cli.mcp_check import open_tester
from anyrt.cli.saved import SavedConfig, SavedSecrets, reader
from anyrt.cli.sign_ins import describe, open_sign_ins
from anyrt.client import routes
from anyrt.client.replies import OAuthStatus
from anyrt.client.requests import Preview
from anyrt.daemon.model_check import TIER, TIERS, Prober, open_prober, some_of
from anyrt.daemon.model_choice import DEFAULT_TIERS
from anyrt.daemon.wiring import file_secrets
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.proxy import parse_proxy
from anyrt.notify.targets import read_targets
from anyrt.oauth.providers import providers_of
from anyrt.protocol.errors import AnyrtError, os_problem
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.settings.data_folder import DataFolder, writable_base
from anyrt.settings.load import load_settings
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import Webhook, parse_trigger
from anyrt.triggers.status import TRIPPED
from anyrt.wire.client import is_outage

MIN_FREE_MB = 100


class _Doubt(Exception):
    """A check passed, but not well."""


@click.command("doctor")
@config_file_option
def command(config_file: Path | None) -> None:
    """Check config, ports, store, jail, packages, models and connections; exit 1 if one fails.

    The model check asks the provider of each tier for its models, and the model for a tool call.
    """
    if not run_async(_examine(config_file)):
        raise click.exceptions.Exit(1)


def _report(verdict: str, name: str, text: str) -> None:
    colour = {"ok": "green", "FAIL": "red", "skip": "yellow", "warn": "yellow"}[verdict]
    text = text.replace("\n", "\n" + " " * 14)
    click.echo(f"{click.style(f'{verdict:4}', fg=colour)}  {name:6}  {text}")


async def _examine(config_file: Path | None) -> bool:
    try:
        settings = load_settings(config_file)
    except AnyrtError as error:
        _report("FAIL", "config", str(error))
        return False
    checks = {"config": _config, "ports": _ports, "store": _store, "jail": _jail}
    failed = [name for name, check in checks.items() if not await _passes(name, check(settings))]
    if "jail" not in failed:
        await _passes("import", _packages(settings))
    if blockers := [name for name in failed if name != "ports"]:
        _report("skip", "model", f"mend {' and '.join(blockers)} first")
        return False
    passed = [await _models(settings), await _oauth(settings), await _phones(settings)]
    passed += [await _hooks(settings), await _passes("search", _search(settings))]
    async with open_tester(settings) as tester:
        for server in await tester.mcp.servers.ids():
            passed.append(await _passes("mcp", tester.summary(server)))
    return all(passed) and not failed


async def _passes(name: str, check: Awaitable[str], about: str = "") -> bool:
    try:
        _report("ok", name, about + await check)
    except _Doubt as doubt:
        _report("warn", name, f"{about}{doubt}")
    except (AnyrtError, OSError) as error:
        problem = os_problem(error) if isinstance(error, OSError) else error
        _report("FAIL", name, f"{about}{problem}")
        return False
    return True


async def _config(settings: Settings) -> str:
    Reach.parse(settings.http.allow)
    parse_proxy(settings.http.proxy)
    providers_of(settings.oauth.providers)
    Secrets(None, settings.secret_hosts)
    refs = {*file_secrets(settings, None), *settings.secret_hosts}
    AgentConfig(None, secret_refs=refs).check(settings.config)
    if not token():  # else the folders are another user's
        _check_folder(settings.paths.data, "paths.data")
        _check_folder(settings.paths.traces, "paths.traces")
    found = str(settings.file) if settings.file.exists() else f"no {settings.file}; the defaults"
    keys = settings.file.with_name(".connectors.env")
    if keys.exists() and keys.stat().st_mode & 0o044:
        return f"{found} (other users can read {keys.name}: `chmod 600` it)"
    return found


def _check_folder(path: Path, key: str) -> None:
    nearest = writable_base(path, key)
    if (free_mb := shutil.disk_usage(nearest).free // 2**20) < MIN_FREE_MB:
        raise AnyrtError(f"only {free_mb} MB are free at {nearest}; make room, or move {key}")


async def _ports(settings: Settings) -> str:
    if token():
        (daemon := control(settings)).request(routes.health)
        return f"the daemon answers at {daemon.url}"
    if running := DataFolder(settings.paths.data).addresses():
        if running.control is None:
            raise AnyrtError(
                f"`anyrt store` (pid {running.pid}) holds paths.data; stop it before `anyrt serve`"
            )
        try:
            control(settings).request(routes.health)
        except AnyrtError as error:
            raise AnyrtError(f"the daemon (pid {running.pid}): {error}; see its log") from None
        return f"the daemon (pid {running.pid}) answers at {running.control}"
    ports = {"agent.control_port": settings.agent.control_port}
    if settings.addr is None:
        ports["store.port"] = settings.store.port
    with ExitStack() as held:
        for key, port in ports.items():
            held.enter_context(bind(port, key))
        if settings.hooks.address:
            host, port = settings.hooks.address
            held.enter_context(bind(port, "hooks.listen", host))
            ports["hooks.listen"] = port
    return "no daemon is running; free: " + ", ".join(f"{k} {port}" for k, port in ports.items())


async def _store(settings: Settings) -> str:
    if not has_store(settings):
        return "none yet; `anyrt serve` or `anyrt init` makes it"
    try:
        async with open_agent_space(settings) as agent:
            secrets = await Secrets(agent.secrets, {}).all()
    except WireError as error:
        if settings.addr and is_outage(error):
            raise AnyrtError(f"{error.message}; start that server, or change `addr`") from None
        raise
    where = "the daemon's store" if token() else agent.client.name
    waiting = [s.set_command() for s in secrets if s.status != "set" and s.row.get("requestedIn")]
    wanted = f"; the agent asked for: {', '.join(f'`{c}`' for c in waiting)}" if waiting else ""
    return f"{where}, space {agent.space}{wanted}"


async def _oauth(settings: Settings) -> bool:
    """Report on each connection that has been signed in to, or asked for."""

    async def check(status: OAuthStatus) -> str:
        if status.connected:
            return describe(await sign_ins.check(status.provider))
        raise _Doubt(describe(status))

    async with open_sign_ins(settings) as sign_ins:
        used = [s for s in await sign_ins.statuses() if s.connected or s.asked or s.problem]
        return all([await _passes("oauth", check(s), f"{s.provider}: ") for s in used])


async def _search(settings: Settings) -> str:
    status = await embedder.tried(settings, download=False)
    if status.state == "failed":
        raise _Doubt(f"{status.summary}\n`anyrt embedder` tries again")
    return status.summary


async def _jail(settings: Settings) -> str:
    async with Sandbox() as sandbox:
        await sandbox.check("", "<doctor>")
    return "a worker starts under seccomp"


async def _packages(settings: Settings) -> str:
    """Import each listed package in the jail."""
    async with Sandbox(packages=settings.programs.packages) as sandbox:
        catalog, problems, imported = sandbox.library.catalog(), [], []
        for listed in settings.programs.packages:
            if not (modules := catalog.modules_of(listed)):
                problems.append(f"{listed} is not installed: `{sys.executable} -m pip install` it")
                continue
            failed = [(await sandbox.check(f"import {m}", "<doctor>")).problems for m in modules]
            imported += [module for module, why in zip(modules, failed, strict=True) if not why]
            if all(failed):  # beside its library a package may have tests or tools
                problems.append(f"{listed}: {failed[0][0][1]}")
    if problems:
        raise _Doubt("[programs] packages: " + "\n".join(problems))
    has_data = all(map(catalog.offered, ("pandas", "matplotlib")))
    found = ", ".join([*imported, "the built-in packages"])
    needs = "" if has_data else "; the last two need `pip install 'anyrt[data]'`"
    return f"{found}; numpy, pandas and matplotlib{needs}"


async def _phones(settings: Settings) -> bool:
    """Report on each channel and notification target."""
    if not has_store(settings):
        return True
    async with open_agent_space(settings) as agent:
        secrets = Secrets(agent.secrets, {})
        channels, targets = await read_channels(secrets), await read_targets(secrets)
    passed = [await _passes("phone", channel.examine(settings, c), f"{c.name}: ") for c in channels]
    passed += [await _passes("notify", notify.examine(t), f"{t.name}: ") for t in targets]
    return all(passed)


async def _hooks(settings: Settings) -> bool:
    """Report on each webhook that its owner has not switched off."""

    async def check(record: Object) -> str:
        name, trigger = trigger_id_of(record["id"]), parse_trigger(record)
        when = trigger.when
        assert isinstance(when, Webhook)
        if not trigger.enabled:
            raise AnyrtError(f"it kept failing and is off; see `anyrt trigger failed {name}`")
        if when.secret not in ready:
            raise AnyrtError(f"its secret is not set; run `anyrt secret set {when.secret}`")
        address = settings.hooks.listen and f"http://{settings.hooks.listen}/hooks/{name}"
        if is_served(settings):
            daemon = control(settings)
            address = daemon.request(routes.list_deliveries, name).address
            asked = Preview(kind="webhook", spec=record["spec"], program=trigger.program)
            if warning := daemon.request(routes.preview_trigger, asked).warning:
                raise AnyrtError(warning)
        if not address:
            raise _Doubt('nothing listens here; set hooks.listen = "127.0.0.1:7020", and restart')
        return f"{when.verify}, at {address}"

    if not has_store(settings):
        return True
    wanted = {"kind": "webhook", "$or": [{"enabled": {"$ne": False}}, {"lastStatus": TRIPPED}]}
    async with open_agent_space(settings) as agent:
        records = await agent.triggers.query(filter=wanted)
        ready = {
            each.ref for each in await Secrets(agent.secrets, {}).all() if each.status == "set"
        }
    return all([await _passes("hook", check(r), f"{trigger_id_of(r['id'])}: ") for r in records])


async def _models(settings: Settings) -> bool:
    """Report on the main tier, and on each other one that has settings of its own."""
    saved, served = reader(settings), is_served(settings)
    # With no daemon, `[config]` and `.connectors.env` count, as they will once it starts.
    config = await SavedConfig(saved, {}, {} if served else settings.config, ()).all()
    secrets = SavedSecrets(saved, {} if served else file_secrets(settings, None), settings)
    rows = {TIER: config.get(TIER)} | {
        key: row
        for key, row in config.items()
        if key.startswith(TIERS)
        and row is not None
        and (row != DEFAULT_TIERS.get(key) or key in settings.config)
    }
    conversing = [TIER]  # it and its fallbacks
    while (fallback := _fallback(rows.get(conversing[-1]))) and fallback not in conversing:
        conversing.append(fallback)
    passed, tried = [], []
    async with open_prober(settings, secrets) as prober:
        for key in dict.fromkeys(
            [*conversing, *rows, *filter(None, map(_fallback, rows.values()))]
        ):
            if (row := rows.get(key)) is None or row not in tried:
                tried.append(row)
                check = _model(replace(prober, tier=key), row, needs_tools=key in conversing)
                passed.append(await _passes("model", check, "" if key == TIER else f"{key}: "))
    return all(passed)


def _fallback(row: Json) -> str | None:
    name = row.get("fallback") if isinstance(row, dict) else None
    return TIERS + name.removeprefix(TIERS) if name and isinstance(name, str) else None


async def _model(prober: Prober, row: Object | None, *, needs_tools: bool) -> str:
    key = prober.tier
    mend = "run `anyrt init`, or " if key == TIER else ""
    if not isinstance(row, dict):
        raise AnyrtError(f"{key} is not a model's settings; {mend}set it with `anyrt config set`")
    found = await prober.examine(row)
    names = await prober.models(row)
    if found.window and found.window < found.assumed_window:
        raise AnyrtError(
            f"{found.summary}, but {key} counts on {found.assumed_window:,}; "
            f"{mend}set its traits.context_window to {found.window}"
        )
    if not needs_tools:
        return found.summary
    if found.tools_in_text:
        raise (AnyrtError if found.tools_refused else _Doubt)(
            f"{found.summary}\nit takes tools only in the text of a prompt; "
            f'{mend}set traits.tool_mode of {key} to "fenced"'
        )
    notes = [found.summary + (f"; the server has {some_of(names)}" if names else ""), *found.notes]
    if found.window and found.window > found.assumed_window:
        used = f"{key} uses only {found.assumed_window:,}"
        notes.append(f"{used}; {mend}raise its traits.context_window")
    if not found.calls_tools:
        raise _Doubt("\n".join(notes))
    return "\n".join(notes)
