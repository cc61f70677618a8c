"""Rules, such as `read *.wikipedia.org`: what a grant allows, and what a call needs. No I/O."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, TypeAlias

from anyrt.agent_space.hosts import Host, authority, is_loopback, literal
from anyrt.protocol.errors import AnyrtError

Action: TypeAlias = Literal["read", "write"]

_TOOL = re.compile(r"\*|[\w-]+\.[\w./-]*[\w*-]", re.ASCII)
_FORMS = (
    'write "read HOST", "write HOST" or "mcp SERVER.TOOL", where HOST is like example.com, '
    "*.example.com, example.com:8443 or http://example.com"
)


@dataclass(frozen=True, slots=True)
class Everything:
    def covers(self, needed: "Rule | None") -> bool:
        return True

    def __str__(self) -> str:
        return "*"


@dataclass(frozen=True, slots=True)
class HostRule:
    """`write` includes `read`."""

    action: Action
    name: str  # a normal host, `*.` and one, or `*`
    port: int | None = None  # with none, any
    clear: bool = False  # also without TLS

    @classmethod
    def for_request(cls, action: Action, scheme: str, host: str, port: int | None) -> "HostRule":
        """`port` is None for the scheme's own. A request to this machine crosses no network."""
        if is_loopback(host):
            return cls(action, host, port or (80 if scheme == "http" else 443))
        return cls(action, host, port, scheme == "http")

    def covers(self, needed: "Rule | None") -> bool:
        if not isinstance(needed, HostRule) or (self.action, needed.action) == ("read", "write"):
            return False
        if self.name == "*":
            return True
        below = self.name[0] == "*" and needed.name.endswith(self.name[1:])
        return (
            (self.name == needed.name or (below and not literal(needed.name)))
            and self.port in (None, needed.port or (80 if needed.clear else 443))
            and (self.clear or not needed.clear)
        )

    @property
    def host(self) -> str:
        where = authority(self.name, self.port)
        return f"http://{where}" if self.clear else where

    def __str__(self) -> str:
        return f"{self.action} {self.host}"


@dataclass(frozen=True, slots=True)
class ToolRule:
    name: str  # `server.tool`, which may end in `*`

    def covers(self, needed: "Rule | None") -> bool:
        return isinstance(needed, ToolRule) and fnmatchcase(needed.name, self.name)

    def __str__(self) -> str:
        return f"mcp {self.name}"


Rule: TypeAlias = Everything | HostRule | ToolRule


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    """Raises `AnyrtError`."""
    match text.split():
        case ["*"]:
            return Everything()
        case ["mcp", tool] if _TOOL.fullmatch(tool):
            return ToolRule(tool)
        case ["read", host]:
            return _host_rule("read", host)
        case ["write", host]:
            return _host_rule("write", host)
    raise AnyrtError(f"{text[:80]!r} is not a rule: {_FORMS}")


def _host_rule(action: Action, text: str) -> HostRule:
    if text == "*":
        return HostRule(action, text)
    scheme, slashes, rest = text.rpartition("://")
    plain = rest.removeprefix("*.")
    try:
        host = Host.parse(scheme + slashes + plain)
    except AnyrtError:
        raise AnyrtError(f"{text[:80]!r} is not a host, which has no path: {_FORMS}") from None
    if (wild := rest.startswith("*.")) and literal(host.name):
        raise AnyrtError(f"{text[:80]!r} is not a host: an address has no subdomains")
    clear = host.clear and not is_loopback(host.name)
    return HostRule(action, "*." * wild + host.name, host.port, clear)
