"""The tables and keys of `anybao.toml`, with their defaults and bounds."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from anyrt.settings.mcp import McpServer
from anyrt.settings.zones import machine_zone

Port = Annotated[int, Meta(ge=0, le=65535)]
Name = Annotated[str, Meta(min_length=1, max_length=64)]
Count = Annotated[int, Meta(ge=1)]
Dollars = Annotated[float, Meta(ge=0, le=10**6)]
Hosts = tuple[str, ...]


class Table(Struct, frozen=True, kw_only=True):
    pass


class Duration(float):
    """Seconds, written as "90", "15m", "60d" or "never" (infinity)."""


class Agent(Table, frozen=True):
    space: Name = "bao"
    name: Name = "bao"
    control_port: Port = 7010
    timezone: str = field(default_factory=machine_zone)  # the user's, as an IANA name


class Overlay(Table, frozen=True):
    space: Annotated[str, Meta(min_length=1)]
    invite: str | None = None


class Paths(Table, frozen=True):
    data: Path = Path(".anyrt")
    traces: Path = Path("traces")


class Traces(Table, frozen=True):
    backend: Literal["any", "file"] = "file"  # accepted; traces are always files
    retain_conversations: Duration = Duration(60 * 86400)
    retain_jobs: Duration = Duration(30 * 86400)
    retain_summaries: Duration = Duration(90 * 86400)
    max_total_mb: Count = 10240


class Store(Table, frozen=True):
    url: str | None = None
    port: Port = 7001
    key_file: Path | None = None


class Search(Table, frozen=True):
    # A name on the model hub, a folder, "none", or with `url` that endpoint's name for a model.
    model: Annotated[str, Meta(min_length=1)] = (
        "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
    )
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[^\s?#@]+\Z")] | None = None
    api_key_ref: str | None = None
    unload_after: Duration = Duration(15 * 60)

    @property
    def by_meaning(self) -> bool:
        return self.model != "none"


class Limits(Table, frozen=True, rename="camel"):
    fuel_per_run: Annotated[int, Meta(ge=1, le=2**62)] = 250_000_000_000
    timeout_s: Annotated[float, Meta(gt=0, le=366 * 86400)] = 1200
    memory_mb: Annotated[int, Meta(ge=16, le=2**20)] = 1024
    max_cost_per_run: Annotated[float, Meta(gt=0)] | None = None  # US dollars
    max_cost_per_day: Annotated[float, Meta(gt=0)] = 20
    concurrent_runs: Count = max(8, 2 * (os.cpu_count() or 1))
    queued_runs: Annotated[int, Meta(ge=0)] = 1000


class Programs(Table, frozen=True):
    packages: tuple[str, ...] = ()  # installed ones that programs may import


class Price(Table, frozen=True, rename="camel"):
    """US dollars for a million tokens. Cached ones cost as much as `input` unless that is set."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    search: Dollars | None = None  # for one search, or other call of a provider's own tool


class Http(Table, frozen=True):
    allow: tuple[str, ...] = ()
    proxy: str | None = None


class OAuthProvider(Table, frozen=True):
    """A key that is left out is that of the built-in provider of this name, or of `like`."""

    like: str | None = None
    authorize_url: str | None = None
    token_url: str | None = None
    revoke_url: str | None = None
    revoke_style: Literal["standard", "github"] | None = None
    account_url: str | None = None
    redirect_uri: str | None = None
    hosts: Hosts | None = None
    client_id: str | None = None
    client_auth: Literal["post", "basic"] | None = None
    auth_params: dict[str, str] | None = None
    default_scopes: tuple[str, ...] | None = None
    required_scopes: tuple[str, ...] | None = None


class OAuthSettings(Table, frozen=True):
    providers: dict[str, OAuthProvider] = {}


class Permissions(Table, frozen=True):
    allow: tuple[str, ...] = ()


class Mcp(Table, frozen=True):
    servers: dict[str, McpServer] = {}


class Api(Table, frozen=True):
    origins: tuple[str, ...] = ()


class Hooks(Table, frozen=True):
    listen: Annotated[str, Meta(pattern=r"\A(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}\Z")] | None = None
    per_minute: Count = 60_000  # deliveries to one trigger

    @property
    def address(self) -> tuple[str, int] | None:
        host, _, port = (self.listen or "").rpartition(":")
        return (host, int(port)) if host else None


class Election(Table, frozen=True):
    silence_s: Annotated[float, Meta(gt=0)] = 30  # on an `any` server, before a takeover


class Channels(Table, frozen=True):
    telegram_url: Annotated[str, Meta(pattern=r"\Ahttps?://[^\s?#@]+\Z")] = (
        "https://api.telegram.org"
    )


class Settings(Table, frozen=True):
    """Once loaded, every path is absolute, and exactly one of `addr` and `store.url` is set."""

    file: Path = Path("anybao.toml")  # not a key: where the rest was read from, or would be
    addr: str | None = None
    agent: Agent = field(default_factory=Agent)
    overlays: dict[str, Overlay] = {}
    paths: Paths = field(default_factory=Paths)
    traces: Traces = field(default_factory=Traces)
    store: Store = field(default_factory=Store)
    search: Search = field(default_factory=Search)
    limits: Limits = field(default_factory=Limits)
    programs: Programs = field(default_factory=Programs)
    prices: dict[str, Price] = {}  # by a model's name, or a pattern of names
    http: Http = field(default_factory=Http)
    oauth: OAuthSettings = field(default_factory=OAuthSettings)
    permissions: Permissions = field(default_factory=Permissions)
    mcp: Mcp = field(default_factory=Mcp)
    api: Api = field(default_factory=Api)
    election: Election = field(default_factory=Election)
    hooks: Hooks = field(default_factory=Hooks)
    channels: Channels = field(default_factory=Channels)
    secret_hosts: dict[str, Hosts] = {}
    config: dict[str, Any] = {}
