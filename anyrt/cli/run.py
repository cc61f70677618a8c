"""`anyrt run`: one program, in this process."""

import fnmatch
import math
import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace, find_space, set_up_agent_space
from anyrt.cli.attended import attend
from anyrt.cli.common import (
    FILE,
    FOLDER,
    given,
    open_store,
    parse_json,
    print_json,
    run_async,
    settings_options,
    single_option,
)
from anyrt.cli.day_budget import DayBudget
from anyrt.cli.fetching import check_mocks
from anyrt.cli.pruning import prune_daily
from anyrt.cli.saved import SavedConfig, SavedSecrets, reader
from anyrt.cli.sign_ins import stored_tokens
from anyrt.daemon.wiring import file_secrets, make_oauth, open_runner
from anyrt.deploy.repo import MAIN, SPEC, default_config, read_modules, read_object, read_text
from anyrt.deploy.resolve import FolderResolver, GivenFirst, Resolved, Resolver, SpaceResolver
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.runs import RunRequest, RunResult
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.spend.budget import temporary_queue
from anyrt.traces.files import RUN_ID
from anyrt.traces.reader import Trace
from anyrt.traces.records import EffectRecord, SpanRecord

_RUNTIME_KEYS = ("any.base_url", "bao.space")


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):  # no bound refuses it
            self.fail(f"{value} is not a number", param, ctx)
        return seconds


SECONDS = _Seconds(0.001, 366 * 86400)


@click.command()
@click.argument("spec")
@click.option("--args", default="{}", metavar="JSON", help="Passed to main.")
@single_option("--programs", type=FOLDER, help="Default: ./programs, then the shipped programs.")
@click.option("--from-space", metavar="NAME|ID", help="Use this space's programs and store.")
@click.option("--traces-dir", type=FOLDER, help="Default: ./traces.")
@click.option("--timeout-s", type=SECONDS, default=120.0, show_default=True)
@single_option("--config", type=FILE, help="A JSON object of agent config.")
@single_option("--secrets-file", type=FILE, help="ref=value lines, held in memory.")
@single_option("--mock", metavar="RUN_ID|FILE", help="Answer effects from a run or a mock spec.")
@click.option("--mock-only", multiple=True, metavar="GLOB", help="Mock only these effects.")
@click.option("--mock-except", multiple=True, metavar="GLOB", help="Perform these effects.")
@click.option("--mock-unmatched", type=click.Choice(["fail", "live"]), help="Default: fail.")
@settings_options
def command(
    spec: str,
    args: str,
    programs: Path | None,
    from_space: str | None,
    traces_dir: Path | None,
    timeout_s: float,
    config: Path | None,
    secrets_file: Path | None,
    mock: str | None,
    mock_only: tuple[str, ...],
    mock_except: tuple[str, ...],
    mock_unmatched: str | None,
    settings: Settings,
) -> None:
    """Run SPEC, such as greet@v1 or a program's file or folder, and print its result as JSON.

    It has the config and the keys that the daemon would give it. Its questions are asked
    on the terminal, or answered by the lines of piped input.
    """
    if from_space is not None and programs:
        raise click.UsageError("--programs and --from-space each name the programs; give one")
    if from_space is not None and given("agent__space") not in (None, from_space):
        raise click.UsageError("--space and --from-space each name the space; give one")
    traces_dir = traces_dir or Path("traces")
    settings = replace(
        settings,
        paths=replace(settings.paths, traces=traces_dir.absolute()),
        limits=replace(settings.limits, timeout_s=timeout_s),
    )
    mocks = mock_spec(mock, mock_only, mock_except, mock_unmatched)
    if mocks is not None:
        check_mocks(mocks, traces_dir)  # a bad spec is a set-up failure, not a failed run
    name, beside, given_program = _named(spec)
    if programs and not programs.is_dir():
        raise AnyrtError(f"--programs: there is no folder {programs}")
    request = RunRequest(
        program=name,
        origin="cli",
        source=given_program.source if given_program and not given_program.modules else None,
        args=parse_json(args, "--args"),
        mock=mocks,
    )
    values = read_object(config) if config else {}
    keys = {ref: value for ref, value in file_secrets(settings, secrets_file).items() if value}
    folder = programs or beside
    result = run_async(_run(request, settings, folder, given_program, from_space, values, keys))
    if mocks is not None and result.has_trace:
        for glob in _idle_globs(mocks, Trace.of(traces_dir, result.run_id)):
            click.echo(f"note: the mock pattern {glob} matched no effect or span", err=True)
    if result.has_trace and given("traces_dir") is None:
        prune_daily(traces_dir, settings)
    finish(result)


def _named(spec: str) -> tuple[str, Path, Resolved | None]:
    """The program's name, the folder that its `use()` looks in and, for a path, its text."""
    if spec.lower().endswith(".py"):
        file = Path(spec)
    elif not SPEC.fullmatch(spec) and os.path.isdir(spec):  # noqa: PTH112 - whatever its length
        file = Path(spec, MAIN)
    else:
        return click.format_filename(spec), Path("programs"), None  # it need not be UTF-8
    entry = file.absolute().parent if file.name == MAIN else file.with_suffix("")
    entry = Path(os.path.normpath(entry))
    # A folder of any other name may be a whole project, or a home directory.
    modules = read_modules(file) if SPEC.fullmatch(entry.name) else {}
    name = click.format_filename(entry.name)
    return name, entry.parent, Resolved("", name, 0, read_text(file), modules)


def finish(result: RunResult) -> NoReturn:
    print_json(result.envelope())
    raise SystemExit(result.status != "ok")


def mock_spec(
    mock: str | None, only: tuple[str, ...], except_: tuple[str, ...], unmatched: str | None
) -> Object | None:
    if mock is None:
        if only or except_ or unmatched:
            raise click.UsageError("--mock-only, --mock-except and --mock-unmatched need --mock")
        return None
    spec = {"from": [mock]} if RUN_ID.fullmatch(mock) else read_object(Path(mock))
    for key, globs in {"only": only, "except": except_}.items():
        if globs and isinstance(listed := spec.get(key, []), list):
            spec[key] = [*listed, *map(click.format_filename, globs)]
    return spec | ({"unmatched": unmatched} if unmatched else {})


def _idle_globs(mocks: Object, trace: Trace) -> list[str]:
    """A span's name is known only once the program has run."""
    if not (globs := [*mocks.get("only", ()), *mocks.get("except", ())]):
        return []
    names = {
        step.effect if isinstance(step, EffectRecord) else step.name
        for step in trace.steps()
        if isinstance(step, EffectRecord | SpanRecord)
    }
    return [glob for glob in globs if not fnmatch.filter(names, glob)]


async def _run(
    request: RunRequest,
    settings: Settings,
    folder: Path,
    given_program: Resolved | None,
    from_space: str | None,
    values: Object,
    keys: dict[str, str],
) -> RunResult:
    runtime = {"any.base_url": settings.addr} if settings.addr else {}
    runtime |= {key: values.pop(key) for key in _RUNTIME_KEYS if key in values}
    refs = {*keys, *settings.secret_hosts}
    AgentConfig(None, secret_refs=refs).check(settings.config | values)
    async with AsyncExitStack() as stack:
        agent = None if from_space is None else await _enter_space(stack, settings, from_space)
        saved = reader(settings, agent)
        # Keys given to one run are held in memory, and never written to the store.
        secrets: Secrets = SavedSecrets(saved, keys, settings)
        if agent:
            await agent.manifests.load()
            resolver: Resolver = SpaceResolver(agent.client, agent.space, agent.overlays)
            config = AgentConfig(agent.config, shadows=values, secret_refs=refs)
            secrets = secrets if keys else Secrets(agent.secrets, settings.secret_hosts)
        else:
            resolver = FolderResolver(folder, SHIPPED / "programs")
            config = SavedConfig(saved, default_config(folder), values, refs)
        if given_program and given_program.modules:
            resolver = GivenFirst(request.program, given_program, resolver)
        queue = await stack.enter_async_context(temporary_queue())
        storage = await stack.enter_async_context(stored_tokens(settings, keys, agent))
        async with open_runner(
            settings,
            await stack.enter_async_context(Sandbox(packages=settings.programs.packages)),
            agent=agent,
            config=config,
            secrets=secrets,
            resolver=resolver,
            runtime=runtime,
            queue=queue,
            oauth=make_oauth(settings, storage),
            budget=DayBudget(queue, settings, from_space or settings.agent.space),
        ) as runner:
            return await attend(queue, runner, settings.paths.traces, request)


async def _enter_space(stack: AsyncExitStack, settings: Settings, name: str) -> AgentSpace:
    client = await stack.enter_async_context(open_store(settings))
    if await find_space(client, name) is None:
        raise AnyrtError(f"--from-space: there is no space {name!r}")
    agent = replace(settings.agent, space=name)
    return await set_up_agent_space(client, replace(settings, agent=agent))
