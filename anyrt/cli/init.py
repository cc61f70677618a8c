"""`anyrt init`: choose a provider and a model, try them, write them down and store the key."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.keys import looks_like_key
from anyrt.agent_space.secrets import Secrets
from anyrt.cli import piped
from anyrt.cli.common import FILE, is_served, open_agent_space, run_async
from anyrt.cli.saved import Saved, reader
from anyrt.cli.secret import read_value, warn_if_seeded
from anyrt.daemon.model_check import TIER, Findings, ModelProblem, Prober, open_prober, some_of
from anyrt.daemon.model_choice import (
    DEFAULT_TIERS,
    OTHERS,
    Choice,
    following_tiers,
    needed_entry,
    reaching,
    server_choice,
    store_key,
    store_tier,
    with_api_path,
    with_others,
    write_choice,
)
from anyrt.daemon.wiring import file_secrets
from anyrt.effects.http.addresses import Reach
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.settings.load import FILE_NAME, load_settings, parse_settings

T = TypeVar("T")

_LISTED_MODELS = 40


@dataclass(frozen=True)
class _Questions:
    scripted: bool  # nothing is asked, and standard input holds the key alone

    def ask(self, question: str, option: str, default: str | None, **how: Any) -> str:
        if not self.scripted:
            return str(click.prompt(question, default, err=True, **how)).strip()
        if default is None:
            raise click.UsageError(f"{option} is needed with this --provider")
        return default


@click.command("init")
@click.option("--provider", metavar="NAME", help="Such as anthropic, openai, ollama or local.")
@click.option("--base-url", metavar="URL", help="Where the provider's API starts.")
@click.option("--model", metavar="NAME")
@click.option("--config-file", type=FILE, envvar="ANYRT_CONFIG_FILE", default=FILE_NAME)
def command(
    provider: str | None, base_url: str | None, model: str | None, config_file: Path
) -> None:
    """Choose a model, test it with a tool call, write it to anybao.toml and store its key.

    Asks for what the options leave out. The key comes from a prompt or standard input.
    """
    exists = config_file.exists()
    before = load_settings(config_file) if exists else parse_settings("", config_file.absolute())
    questions = _Questions(scripted=provider is not None and not piped.is_terminal())
    backends = run_async(_with_prober(before, {}, Prober.backends))
    choice, usual_model = _ask_server(questions, backends, provider, base_url)
    if model is None and choice.ref and not (questions.scripted or piped.is_terminal()):
        model = questions.ask("Model", "--model", usual_model)  # piped answers end with the key
    key = read_value(f"API key for {choice.url.host} (or Enter to keep it)") if choice.ref else ""
    if not choice.ref and provider and piped.has_bytes():
        raise click.UsageError(f"--provider {provider} sends no key; with one, use openai-compat")

    allow = needed_entry(choice.url, Reach.parse(before.http.allow))
    saved = run_async(_saved(before))
    known = file_secrets(before, None) | {r: s.value for r, s in saved.secrets.items() if s.value}
    keys = {choice.ref: key or known.get(choice.ref, "")} if choice.ref else {}
    trying = partial(_with_prober, reaching(before, choice, allow), keys)
    choice = run_async(trying(partial(with_api_path, choice)))
    if not model:
        names = run_async(trying(lambda prober: prober.models(choice.row)))
        model = _ask_model(questions, names, usual_model)
    if looks_like_key(model) and not {*"/:."} & {*model}:  # a path or a tag may hold a digest
        raise AnyrtError("the model's name looks like a key, which has a question of its own")
    choice = replace(choice, model=model).keeping(saved.config.get(TIER))

    click.echo(f"trying {model} …", err=True)
    found: Findings | ModelProblem
    try:
        found = run_async(trying(lambda prober: prober.examine(choice.row)))
        choice = replace(choice, fields=found.row)
    except ModelProblem as problem:
        found = problem
    write_choice(config_file, choice, allow)
    click.echo(f"wrote {config_file}")
    settings = load_settings(config_file)
    kept_tiers = run_async(_store(settings, choice, key, following_tiers(before.config)))
    if choice.ref and key:
        click.echo(f"stored {choice.ref}")
        warn_if_seeded(settings, choice.ref, key)
    if isinstance(found, ModelProblem):
        raise AnyrtError(f"the settings are saved, but the test failed: {found}")

    click.echo(found.summary)
    for note in (*found.notes, *(f"{tier} keeps a model of its own" for tier in kept_tiers)):
        click.echo(f"note: {note}")
    if not is_served(settings):
        click.echo("next: `anyrt serve`, then `anyrt chat` in another terminal")
    elif allow or not before.secret_hosts.items() <= settings.secret_hosts.items():
        click.echo("next: restart `anyrt serve`, which reads its hosts at start; then `anyrt chat`")
    else:
        click.echo("next: `anyrt chat`; the running daemon already uses this model")


def _ask_server(
    questions: _Questions, backends: dict[str, Object], name: str | None, base_url: str | None
) -> tuple[Choice, str | None]:
    """A choice that has no model yet, and the provider's usual one."""
    offered = with_others(backends)
    if name is None:
        for each, entry in offered.items():
            needs = ", with no key" if entry["local"] else ""
            click.echo(f"  {each:14} {entry['label']}{needs}", err=True)
        names = click.Choice(list(offered), case_sensitive=False)
        name = questions.ask("Provider", "--provider", "anthropic", type=names, show_choices=False)
    if (name := name.lower()) not in offered:
        raise click.UsageError(f"--provider is one of {', '.join(offered)}")
    entry = offered[name]
    if base_url is None and (entry["local"] or name in OTHERS or not entry["base_url"]):
        base_url = questions.ask("Base URL", "--base-url", entry["base_url"])
    return server_choice(name, entry, base_url), entry["model"]


def _ask_model(questions: _Questions, names: list[str], usual: str | None) -> str:
    """Takes a number or a name. A part of a name narrows the list; given again, it is the name."""
    if len(names) == 1 and not usual:
        usual = names[0]
    if questions.scripted:
        if names and not usual:
            raise click.UsageError(f"--model is needed; the server has {some_of(names)}")
        return questions.ask("Model", "--model", usual)
    shown, previous = names, None
    while True:
        for number, name in enumerate(shown[:_LISTED_MODELS], 1):
            click.echo(f"  {number:2}  {name}", err=True)
        if (more := len(shown) - _LISTED_MODELS) > 0:
            click.echo(f"  and {more} more; type a part of a name to find it", err=True)
        answer = questions.ask("Model", "--model", usual)
        if answer.isdecimal() and 0 < int(answer) <= len(shown):
            return shown[int(answer) - 1]
        matches = [name for name in names if answer.lower() in name.lower()]
        if answer in (*names, usual, previous) or not matches:
            return answer
        shown, previous = matches, answer


async def _with_prober(
    settings: Settings, keys: dict[str, str], work: Callable[[Prober], Awaitable[T]]
) -> T:
    secrets = Secrets(None, settings.secret_hosts)
    await secrets.seed(keys)
    async with open_prober(settings, secrets) as prober:
        return await work(prober)


async def _saved(settings: Settings) -> Saved:
    return await reader(settings)()


async def _store(settings: Settings, choice: Choice, key: str, dropped: list[str]) -> list[str]:
    """Write the rows too, which a running daemon reads on every call. Name the tiers that stay."""
    async with open_agent_space(settings, create=True) as agent:
        config = AgentConfig(agent.config)
        secrets = Secrets(agent.secrets, settings.secret_hosts)
        await store_key(secrets, choice, key)
        await store_tier(agent, config, choice, settings, dropped)
        held = await config.all() | settings.config
    return [tier for tier, usual in DEFAULT_TIERS.items() if held.get(tier) not in (None, usual)]
