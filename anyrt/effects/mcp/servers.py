"""Which MCP servers there are: those of `anybao.toml`, and those of agent config."""

import difflib
import os
from dataclasses import dataclass
from typing import Literal

import msgspec
import structlog

from anyrt.agent_space.config import AgentConfig
from anyrt.effects.base import EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import convert
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.settings import Settings
from anyrt.settings.load import load_settings
from anyrt.settings.mcp import SERVER_ID, McpServer, Timeout

log = structlog.get_logger()

ROW = "mcp.server."  # and an id: a key of agent config


@dataclass(frozen=True, slots=True)
class Server:
    id: str
    entry: McpServer
    in_file: bool  # else it is a row of agent config, which a program may have written

    @property
    def may_sign_in(self) -> bool:
        """Only the operator's entry may send a person to a page that asks for consent."""
        entry = self.entry
        return self.in_file and bool(entry.url) and "authorization" not in entry.all_headers

    def row(self) -> Object:
        """What programs are told. The operator's command line or URL may hold a key."""
        entry = self.entry
        url = entry.url.partition("?")[0] if self.in_file else entry.url
        return {
            "id": self.id,
            "url": ("/".join(url.split("/")[:3]) if self.in_file else url) or None,
            "transport": "http" if url else "stdio",
            "api_key_ref": entry.api_key_ref or None,
            "description": entry.description,
        }


class _Row(msgspec.Struct):
    url: str
    transport: Literal["http"] = "http"
    api_key_ref: str | None = None
    timeout: Timeout | None = None
    description: str | None = None


def parse_row(server_id: str, value: Json) -> Server:
    """Raises `ConfigError`."""
    try:
        if isinstance(value, dict) and ("command" in value or value.get("transport") == "stdio"):
            raise ValueError("only anybao.toml can name a command; see `anyrt mcp add`")
        row = convert(value, _Row)
        entry = McpServer(
            url=row.url,
            api_key_ref=row.api_key_ref or "",
            timeout=row.timeout or 60,
            description=row.description or "",
        )
    except (msgspec.ValidationError, ValueError) as error:
        raise EffectError("ConfigError", f"{ROW}{server_id}: {error}") from None
    return Server(server_id, entry, in_file=False)


class FileEntries:
    """Gives `[mcp.servers]` as the file is now."""

    def __init__(self, settings: Settings) -> None:
        self._file = settings.file
        self._entries, self._version = settings.mcp.servers, self._file_version()

    def __call__(self) -> dict[str, McpServer]:
        if (version := self._file_version()) != self._version:
            self._version = version
            try:
                self._entries = load_settings(self._file).mcp.servers
            except AnyrtError as error:
                log.warning("mcp.servers_unchanged", error=str(error))
        return self._entries

    def _file_version(self) -> tuple[int, int, int] | None:
        try:
            found = os.stat(self._file)  # noqa: PTH116 - on every call
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size


class Servers:
    """A change to either place counts from the next call. The file wins over a row."""

    def __init__(self, settings: Settings, config: AgentConfig) -> None:
        self.in_file, self._config = FileEntries(settings), config

    async def get(self, server_id: str) -> Server:
        if entry := self.in_file().get(server_id):
            return Server(server_id, entry, in_file=True)
        rows = await self._rows()
        if server_id in rows:
            return parse_row(server_id, rows[server_id])
        known = sorted({*self.in_file(), *rows})
        near = difflib.get_close_matches(server_id[:80], known, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are: {', '.join(known)}"
        hint = hint if known else "the user adds one with `anyrt mcp add`"
        raise EffectError("unknown_server", f"no MCP server {server_id[:80]!r}; {hint}")

    async def ids(self) -> list[str]:
        return sorted({*self.in_file(), *await self._rows()})

    async def rows(self) -> list[Object]:
        """One that cannot be used is listed with the reason."""
        rows = []
        for server_id in await self.ids():
            try:
                rows.append((await self.get(server_id)).row())
            except EffectError as error:
                rows.append({"id": server_id, "error": error.message})
        return rows

    async def _rows(self) -> Object:
        try:
            values = await self._config.all()
        except WireError as error:
            raise EffectError("unavailable", f"cannot read the MCP servers: {error}") from None
        named = {key.removeprefix(ROW): row for key, row in values.items() if key.startswith(ROW)}
        return {name: row for name, row in named.items() if row and SERVER_ID.fullmatch(name)}
