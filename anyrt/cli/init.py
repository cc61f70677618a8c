"""`anyrt init`: choose a provider, write it down, store its key and try it."""

import socket
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import click
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.hosts import Host, authority, is_loopback
from anyrt.agent_space.keys import looks_like_key
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.secrets import WELL_KNOWN, Secrets
from anyrt.cli import piped
from anyrt.cli.common import FILE, is_served, open_agent_space, run_async
from anyrt.cli.model_check import check_model
from anyrt.cli.secret import read_value, warn_if_seeded
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.settings.load import FILE_NAME, load_settings, parse_settings

TIERS = {k: tier for k, tier in shipped_manifest().config.items() if k.startswith("llm.tier.")}
ANTHROPIC = TIERS["llm.tier.codegen"]
BASE_URLS = {
    "anthropic": ANTHROPIC["base_url"],
    "openai-compat": "https://api.openai.com/v1",
    "local": "http://127.0.0.1:11434/v1",
}
PROVIDERS = click.Choice(list(BASE_URLS), case_sensitive=False)
MENU = """\
  anthropic      Claude, with an API key
  openai-compat  OpenAI, OpenRouter, Gemini, Groq and others, with an API key
  local          Ollama, llama.cpp or vLLM, with no key"""
NEW_FILE = """\
# Settings of anyrt. Keys are not kept here: see `anyrt secret`.
# Each start overwrites the agent config named under [config].
"""


@dataclass(frozen=True)
class Choice:
    provider: str
    url: Url
    model: str

    @property
    def ref(self) -> str | None:
        """Each host has a key of its own, so that a change of provider re-aims none."""
        if self.provider == "local":
            return None
        known = (ref for ref, (_, host) in WELL_KNOWN.items() if host == self.url.host)
        return next(known, f"llm.key.{self.url.host[:120]}")

    @property
    def binding(self) -> list[str]:
        """Empty where the built-in one does."""
        clear = self.url.scheme == "http" and not is_loopback(self.url.host)
        if self.ref is None or (self.ref in WELL_KNOWN and not clear):
            return []
        return [str(Host(self.url.host, self.url.port, clear))]

    def tiers(self) -> dict[str, Object]:
        row = {
            "provider": "anthropic" if self.provider == "anthropic" else "openai-compat",
            "model": self.model,
            "base_url": str(self.url).rstrip("/"),
            # A local server can be silent for minutes over a prompt, which would cut a stream.
            **({"api_key_ref": self.ref} if self.ref else {"stream": False}),
        }
        # The defaults have a cheaper model for `classify`.
        return TIERS if row == ANTHROPIC else dict.fromkeys(TIERS, row)


@click.command("init")
@click.option("--provider", type=PROVIDERS)
@click.option("--base-url", metavar="URL", help="Where the provider's API starts.")
@click.option("--model", metavar="NAME")
@click.option("--config-file", type=FILE, envvar="ANYRT_CONFIG_FILE", default=FILE_NAME)
def command(
    provider: str | None, base_url: str | None, model: str | None, config_file: Path
) -> None:
    """Choose a model provider, write it to anybao.toml, store its key and test it.

    Asks for what the options leave out. The key comes from a prompt or standard input.
    """
    before = load_settings(config_file) if config_file.exists() else None
    choice = _ask(provider, base_url, model)
    key = read_value(f"API key for {choice.url.host} (or Enter to keep it)") if choice.ref else ""
    if not choice.ref and provider and piped.has_bytes():
        raise click.UsageError("--provider local sends no key; with one, use openai-compat")

    reach = Reach.parse(before.http.allow if before else ())
    allow = authority(choice.url.host, choice.url.port) if _is_barred(choice.url, reach) else None
    write_choice(config_file, choice, allow)
    click.echo(f"wrote {config_file}")
    settings = load_settings(config_file)
    run_async(_store(settings, choice, key))
    if choice.ref and key:
        click.echo(f"stored {choice.ref}")
        warn_if_seeded(settings, choice.ref, key)

    try:
        click.echo(run_async(check_model(settings, after_start=False)))
    except AnyrtError as error:
        raise AnyrtError(f"the settings are saved, but the test failed: {error}") from None
    if not is_served(settings):
        click.echo("next: `anyrt serve`, then `anyrt chat` in another terminal")
    elif allow or (before and not before.secret_hosts.items() <= settings.secret_hosts.items()):
        click.echo("next: restart `anyrt serve`, which reads its hosts at start; then `anyrt chat`")
    else:
        click.echo("next: `anyrt chat`; the running daemon already uses this model")


def _ask(provider: str | None, base_url: str | None, model: str | None) -> Choice:
    # With --provider and no terminal, standard input holds the key alone.
    scripted = provider is not None and not piped.is_terminal()

    def ask(question: str, option: str, default: str | None, **how: Any) -> str:
        if not scripted:
            return str(click.prompt(question, default, err=True, **how)).strip()
        if default is None:
            raise click.UsageError(f"{option} is needed with --provider {provider}")
        return default

    if provider is None:
        click.echo(MENU, err=True)
        provider = ask("Provider", "--provider", "anthropic", type=PROVIDERS, show_choices=False)
    if base_url is None and provider != "anthropic":
        base_url = ask("Base URL", "--base-url", BASE_URLS[provider])
    endpoint = (base_url or BASE_URLS[provider]).strip().rstrip("/")
    if "://" not in endpoint and looks_like_key(endpoint):
        raise AnyrtError("the base URL looks like a key; the key is asked for last")
    try:
        url = parse_url(endpoint.removesuffix("/chat/completions").removesuffix("/v1/messages"))
    except EffectError as error:
        raise AnyrtError(error.message) from None
    if url.query:
        raise AnyrtError("the base URL cannot have a query, since a path is added to its end")
    default_model = ANTHROPIC["model"] if provider == "anthropic" else None
    model = model or ask("Model", "--model", default_model)
    if looks_like_key(model) and not {*"/:."} & {*model}:  # a path or a tag may hold a digest
        raise AnyrtError("the model's name looks like a key; the key is asked for after it")
    return Choice(provider, url, model)


def _is_barred(url: Url, reach: Reach) -> bool:
    """Whether programs need an `http.allow` entry to get there."""
    try:
        found = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
    except OSError:
        return False  # the test will say that the name is unknown
    return not any(reach.permits(url.host, url.port, ip_address(info[4][0])) for info in found)


def write_choice(path: Path, choice: Choice, allow: str | None) -> None:
    """Change only our keys; comments, order and line ends stay."""
    try:
        old = path.read_bytes().decode("utf-8-sig") if path.exists() else NEW_FILE
        document = tomlkit.parse(old.replace("\r\n", "\n"))
        if allow:
            document.setdefault("http", {}).setdefault("allow", []).append(allow)
        if choice.binding:
            _put(document.setdefault("secret_hosts", {}), choice.ref or "", choice.binding)
        config = document.setdefault("config", {})
        for key, row in choice.tiers().items():
            table = tomlkit.inline_table()
            table.update(row)
            _put(config, key, table)
        text = tomlkit.dumps(document)
        if not choice.tiers().items() <= parse_settings(text, path.absolute()).config.items():
            raise ValueError("remove its llm.tier entries and try again")
        # In place, which keeps the file's owner, mode and links.
        path.write_text(text, encoding="utf-8", newline="\r\n" if "\r\n" in old else "\n")
    except OSError as error:
        raise AnyrtError(f"cannot write {path}: {error.strerror}") from None
    except (TOMLKitError, ValueError) as error:
        raise AnyrtError(f"cannot add the model to {path} as it is laid out: {error}") from None


def _put(table: Any, key: str, value: object) -> None:
    """Set a dotted key, which the file may already hold without quotes."""
    *parents, name = key.split(".")
    holder = table
    for parent in parents:
        holder = holder.get(parent) if isinstance(holder, dict) else None
    if not (isinstance(holder, dict) and name in holder):
        table[key] = value
    elif isinstance(holder[name], Table) and isinstance(value, dict):
        holder[name].clear()  # its header stays
        holder[name].update(dict(value))
    else:
        holder[name] = value


async def _store(settings: Settings, choice: Choice, key: str) -> None:
    """Write the rows too, which a running daemon reads on every call."""
    async with open_agent_space(settings, create=True) as agent:
        config = AgentConfig(agent.config)
        await config.update(choice.tiers())
        await agent.manifests.load()
        await config.apply_defaults(agent.manifests, keep=settings.config)
        secrets = Secrets(agent.secrets, settings.secret_hosts)
        if choice.ref and key:
            await secrets.set(choice.ref, key, choice.binding)
        elif choice.ref and choice.binding:
            await secrets.bind(choice.ref, choice.binding)
