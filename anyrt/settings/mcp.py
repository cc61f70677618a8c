"""`[mcp.servers.<id>]`: the MCP servers that the operator names."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

SERVER_ID = re.compile(r"[a-z][a-z0-9_-]{0,63}")
ID_RULE = "a server's id is a small letter, then up to 63 of a-z 0-9 _ -"
_ONLY_WITH = {
    "command": ("args", "env", "cwd"),
    "url": ("api_key_ref", "headers", "oauth", "scopes"),
}

Timeout = Annotated[float, Meta(gt=0, le=86400)]


class Ref(Struct, frozen=True, forbid_unknown_fields=True):
    """Stands for the value of a secret."""

    ref: str
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}[{self.ref}]"


class Client(Struct, frozen=True, forbid_unknown_fields=True):
    """For a server that does not let OAuth clients register themselves.

    Its secret, if it has one, is `connector.oauth.mcp.<id>.client_secret`.
    """

    issuer: str
    client_id: str
    redirect_uri: str | None = None


class McpServer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    command: str = ""
    args: tuple[str | Ref, ...] = ()
    env: dict[str, str | Ref] = {}
    cwd: str = ""
    url: str = ""
    api_key_ref: str = ""
    headers: dict[str, str | Ref] = {}
    oauth: Client | None = None
    scopes: tuple[str, ...] | None = None
    timeout: Timeout = 60
    description: str = ""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        other = "command" if self.url else "url"
        for key in _ONLY_WITH[other]:
            if getattr(self, key):
                raise ValueError(f"{key} is only for a server that has a {other}")
        if self.url:
            parts = urlsplit(self.url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError("url must be like https://example.com/mcp, with no user name")
        if any(not name or "=" in name for name in self.env):
            raise ValueError("a name in env is not empty, and holds no =")

    @property
    def all_headers(self) -> dict[str, str | Ref]:
        key = {"authorization": Ref(self.api_key_ref, "Bearer ")} if self.api_key_ref else {}
        return {name.lower(): value for name, value in self.headers.items()} | key

    @property
    def refs(self) -> list[str]:
        """The secrets that it is given."""
        values = (*self.args, *self.env.values(), *self.all_headers.values())
        return list(dict.fromkeys(each.ref for each in values if isinstance(each, Ref)))
