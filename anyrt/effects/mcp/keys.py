"""The secrets that an MCP server is given, and those that are masked in what it sends."""

import re
import shlex
from collections.abc import Mapping

from anyrt.agent_space.keys import looks_like_key
from anyrt.agent_space.secrets import Secrets
from anyrt.effects.base import EffectError, Scope
from anyrt.effects.http.credentials import Credentials, check_destination
from anyrt.effects.http.mask import UNGUESSABLE_CHARS
from anyrt.effects.http.request import Credential
from anyrt.effects.http.url import parse_url
from anyrt.effects.mcp.servers import Server
from anyrt.protocol.wire import WireError
from anyrt.settings.mcp import McpServer, Ref

LOGIN = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")  # in a URL, with the password as its group
_LONG_WITH_DIGITS = re.compile(r"(?=(\D*\d){5}).{20}")
_RUNS_KEPT = 256


def text_of(given: str | Ref, values: Mapping[str, str]) -> str:
    return given.prefix + values[given.ref] if isinstance(given, Ref) else given


def filled(named: Mapping[str, str | Ref], values: Mapping[str, str]) -> dict[str, str]:
    return {name: text_of(each, values) for name, each in named.items()}


def written_out(entry: McpServer) -> set[str]:
    """What seems to be a key in the entry's own text: a password, or a part of its URL."""
    texts = [each for each in (*entry.args, *entry.env.values()) if isinstance(each, str)]
    passwords = {found for text in texts for found in LOGIN.findall(text)}
    parts = re.split(r"[/?&=#]", entry.url.strip())[3:]
    keys = {part for part in parts if looks_like_key(part) or _LONG_WITH_DIGITS.match(part)}
    return passwords | keys


class Keys:
    def __init__(self, secrets: Secrets, credentials: Credentials) -> None:
        self._secrets, self._credentials = secrets, credentials
        self._stored: frozenset[str] = frozenset()
        self._read_for: dict[str, None] = {}

    async def values_for(self, server: Server, scope: Scope) -> dict[str, str]:
        """By ref. Raises unless each is set, and may go to this server."""
        try:
            return {ref: await self._value(server, ref, scope) for ref in server.entry.refs}
        except WireError as error:
            raise EffectError("unavailable", f"cannot read its keys: {error}") from None

    async def stored(self, scope: Scope) -> frozenset[str]:
        """A server that reads files may come upon any key. They are read once for each run."""
        if scope.run_id not in self._read_for:
            try:
                values = (secret.value.strip() for secret in await self._secrets.all())
            except WireError as error:
                raise EffectError("unavailable", f"cannot read the keys: {error}") from None
            # The mask of a shorter one would confirm a guess.
            self._stored = frozenset(each for each in values if len(each) >= UNGUESSABLE_CHARS)
            self._read_for[scope.run_id] = None
            if len(self._read_for) > _RUNS_KEPT:
                del self._read_for[next(iter(self._read_for))]
        return self._stored

    async def _value(self, server: Server, ref: str, scope: Scope) -> str:
        url = parse_url(server.entry.url) if server.entry.url else None
        if url and not server.in_file:
            return (await self._credentials.secret_for(url, Credential(ref), scope)).value.strip()
        # The operator's entry says where the key goes, so the key needs no hosts of its own.
        secret = await self._secrets.get(ref)
        if not secret.value.strip():
            command = shlex.join(["anyrt", "secret", "set", ref])
            raise EffectError(
                "SecretMissing", f"it needs a key; the user gives it with `{command}`"
            )
        if url and secret.hosts:
            check_destination(secret, url)
        return secret.value.strip()
