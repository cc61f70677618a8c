"""Read `anybao.toml`: defaults, then the file, then flags."""

import difflib
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from msgspec.structs import fields, replace
from tomlkit.container import OutOfOrderTableProxy
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table as TomlTable

from anyrt.protocol.errors import AnyrtError
from anyrt.settings.mcp import ID_RULE, SERVER_ID, McpServer
from anyrt.settings.model import (
    Duration,
    Hosts,
    OAuthProvider,
    Overlay,
    Price,
    Search,
    Settings,
    Table,
)
from anyrt.settings.zones import no_such_zone, zone_name

FILE_NAME = "anybao.toml"

_DURATION = re.compile(r"(\d{1,12}) *([dhms]?)")
_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
_ORIGIN = re.compile(r"[A-Za-z][\w+.-]*://[^/\s*]+/?")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SQLITE = "sqlite:///"
_ADDR = re.compile(r"(?i)https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?(?:/[\w./~%-]*)?")
# libpq would take the rest of such a password for the host or the database, which messages name.
_STRAY_AT = re.compile(r"\w+://(?:[^@/]*@|[^@/?]*/)[^?]*@")


def load_settings(file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Read `file`, else `./anybao.toml` if it is there. `flags` has dotted keys."""
    path = file or Path(FILE_NAME)
    try:
        path = path.absolute()
        text = path.read_text(encoding="utf-8-sig") if file or path.exists() else ""
        return parse_settings(text, path, flags)
    except UnicodeDecodeError:
        raise AnyrtError(f"{path} is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise AnyrtError(f"cannot read {path}: {error.strerror}") from None
    except (TOMLKitError, ValueError) as error:
        raise AnyrtError(f"{path}{' or a flag' if flags else ''}: {error}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Plain values, with `[config]` flat. Raises `TOMLKitError` or `ValueError`."""
    document = tomlkit.parse(text)
    raw = document.unwrap()
    if isinstance(raw.get("config"), dict):
        raw["config"] = _without_repeats("config", _config_entries(document["config"]))
    return raw


def parse_settings(text: str, file: Path, flags: Mapping[str, Any] | None = None) -> Settings:
    """Raises `ValueError` naming the key. Relative paths start at the folder of `file`."""
    raw = parse_toml(text)
    for key, value in (flags or {}).items():
        table, _, name = key.rpartition(".")
        if isinstance(section := raw.setdefault(table, {}) if table else raw, dict):
            section[name] = value
    if isinstance(overlays := raw.get("overlays"), dict):
        for alias, value in overlays.items():
            overlays[alias] = {"space": value} if isinstance(value, str) else value
            _refuse_unknown(overlays[alias], Overlay, f"overlays.{alias}.")
            _typed(overlays[alias], Overlay, f"overlays.{alias}")
    if isinstance(prices := raw.get("prices"), dict):
        for model, price in prices.items():
            _refuse_unknown(price, Price, f"prices.{model}.")
            _typed(price, Price, f"prices.{model}")
    providers = oauth.get("providers") if isinstance(oauth := raw.get("oauth"), dict) else None
    for name, provider in providers.items() if isinstance(providers, dict) else ():
        if isinstance(provider, dict) and "client_secret" in provider:
            ref = f"connector.oauth.{name}.client_secret"
            raise ValueError(f"a client secret is not kept here; run `anyrt secret set {ref}`")
        _refuse_unknown(provider, OAuthProvider, f"oauth.providers.{name}.")
        _typed(provider, OAuthProvider, f"oauth.providers.{name}")
    if isinstance(mcp := raw.get("mcp"), dict) and isinstance(mcp.get("servers"), dict):
        for name, server in mcp["servers"].items():
            parse_mcp_server(name, server)
    _refuse_unknown(raw, Settings, "")
    if isinstance(hosts := raw.get("secret_hosts"), dict):
        raw["secret_hosts"] = _without_repeats("secret_hosts", _flatten(hosts))
        for ref, listed in raw["secret_hosts"].items():
            _typed(listed, Hosts, f"secret_hosts.{ref}")
    settings: Settings = _typed(raw, Settings, "")
    for key, value in settings.config.items():
        refuse_non_json(f"config.{key}", value)
    for origin in settings.api.origins:
        if not _ORIGIN.fullmatch(origin.strip()):
            raise ValueError(f'api.origins: expected such as "https://ui.example", got {origin!r}')
    if not (timezone := zone_name(settings.agent.timezone)):
        raise ValueError(f"agent.timezone: {no_such_zone(settings.agent.timezone)}")
    agent = replace(settings.agent, timezone=timezone)
    search = _search(settings.search, file.parent)
    settings = replace(settings, addr=_addr(settings), agent=agent, search=search, file=file)
    return _with_absolute_paths(settings, file.parent)


def parse_mcp_server(name: str, entry: object) -> McpServer:
    """Raises `ValueError` naming the key."""
    if not SERVER_ID.fullmatch(name):
        raise ValueError(f"mcp.servers.{name[:80]}: {ID_RULE}")
    _refuse_unknown(entry, McpServer, f"mcp.servers.{name}.")
    server: McpServer = _typed(entry, McpServer, f"mcp.servers.{name}")
    return server


def _typed(value: object, kind: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, kind, dec_hook=_convert)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        raise ValueError(f"{(key + inner).strip('.`')}: {problem}") from None


def _without_repeats(table: str, entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in entries:
        if key in found:
            raise ValueError(f"{table}: {key} is set twice, with quotes and without; keep one")
        found[key] = value
    return found


def _keys(table: type[msgspec.Struct]) -> dict[str, Any]:
    return {each.encode_name: each.type for each in fields(table) if each.name != "file"}


def _dotted_keys(table: type[msgspec.Struct], prefix: str) -> Iterator[str]:
    for name, kind in _keys(table).items():
        yield prefix + name
        if isinstance(kind, type) and issubclass(kind, Table):
            yield from _dotted_keys(kind, f"{prefix}{name}.")


def _refuse_unknown(raw: object, table: type[msgspec.Struct], prefix: str) -> None:
    known = _keys(table)
    for name, value in raw.items() if isinstance(raw, dict) else ():
        if name not in known:
            valid = {*_dotted_keys(Settings, ""), *_dotted_keys(table, prefix)}
            misplaced = sorted(key for key in valid if key.rpartition(".")[2] == name)
            nearest = misplaced or difflib.get_close_matches((prefix + name).lower(), valid, 1, 0)
            raise ValueError(f"unknown key {prefix}{name}; did you mean {nearest[0]}?")
        if isinstance(known[name], type) and issubclass(known[name], Table):
            _refuse_unknown(value, known[name], f"{prefix}{name}.")


def _config_entries(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Quoted or not, `a.b = …` and `[config.a.b]` name the one key "a.b"."""
    for name in table:
        value = table[name]
        split = isinstance(value, OutOfOrderTableProxy) and "." not in name
        if split or (isinstance(value, TomlTable) and value.is_super_table()):
            yield from _config_entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, table.unwrap()[name]


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def refuse_non_json(key: str, value: Any) -> None:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_non_json(key, item)
    elif not (isinstance(value, str) or _is_number(value)):
        raise ValueError(f"{key}: JSON cannot hold {value}; put it in quotes")


def _is_number(value: object) -> bool:
    """One that the store's 64-bit floats hold exactly."""
    return isinstance(value, int | float) and abs(value) < 1e308 and float(value) == value


def _path(text: str) -> Path:
    if "\0" in text:
        raise ValueError("a path cannot hold NUL")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's fails on an unknown ~user)


def _convert(kind: type, value: Any) -> Any:
    if kind is Path and isinstance(value, str):
        return _path(value)
    if kind is Path:
        raise TypeError(f"Expected a path in quotes, got {value!r}")
    text = str(value).strip().lower()
    if found := _DURATION.fullmatch(text):
        return Duration(int(found[1]) * _UNIT_S[found[2]])
    if text == "never":
        return Duration(math.inf)
    raise ValueError(
        f'Expected a time such as "90s", "15m", "12h", "60d" or "never", got {value!r}'
    )


def _addr(settings: Settings) -> str | None:
    if settings.addr is None:
        return None
    if settings.store.url is not None:
        raise ValueError("addr and store.url each name a store; keep one")
    addr = settings.addr.strip().rstrip("/").removesuffix("/v1")
    found = _ADDR.fullmatch(addr)
    if not (found and 0 < int(found[1] or 80) < 2**16):
        # The value is not quoted: it may hold a password.
        raise ValueError(
            'addr: expected a URL such as "http://127.0.0.1:7001", with no user name or password'
        )
    return addr


def _search(search: Search, folder: Path) -> Search:
    model = search.model.strip()
    if model.lower() == "none":
        return replace(search, model="none")
    if search.url:
        return replace(search, model=model)
    if search.api_key_ref:
        raise ValueError("search.api_key_ref is for an endpoint, and search.url names none")
    if model.startswith(("/", ".", "~")) or (folder / _path(model)).is_dir():
        model = str(folder / _path(model))
    elif not _HUB_NAME.fullmatch(model):
        raise ValueError(
            'search.model: expected "owner/name" on the model hub, a folder such as "./model", '
            f'or "none", got {model!r}'
        )
    return replace(search, model=model)


def _with_absolute_paths(settings: Settings, folder: Path) -> Settings:
    paths, store = settings.paths, settings.store
    paths = replace(paths, data=folder / paths.data, traces=folder / paths.traces)
    key_file = store.key_file and folder / store.key_file
    url = store.url or f"{_SQLITE}{paths.data / 'store.db'}"
    if url.startswith(_SQLITE):
        url = f"{_SQLITE}{folder / _path(url.removeprefix(_SQLITE))}"
    elif not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("store.url: expected sqlite:///<path> or postgresql://…")
    elif _STRAY_AT.match(url):
        raise ValueError("store.url: in a user name or password, write @ as %40 and / as %2F")
    elif key_file is None:
        raise ValueError(
            "store.key_file is required with PostgreSQL: it names the key that encrypts "
            "secrets, which every machine must share"
        )
    store = replace(store, url=None if settings.addr else url, key_file=key_file)
    return replace(settings, paths=paths, store=store)
