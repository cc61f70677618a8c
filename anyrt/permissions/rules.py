"""Rules, such as `read *.wikipedia.org`: what a grant allows, and what a call needs. No I/O."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, TypeAlias

from anyrt.agent_space.hosts import Host, authority, is_loopback, literal
from anyrt.protocol.errors import AnyrtError

Action: TypeAlias = Literal["read", "write"]
ANY_PORT = -1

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
    port: int | None = None  # None is the scheme's default
    clear: bool = False  # also without TLS

    @classmethod
    def for_request(cls, action: Action, scheme: str, host: str, port: int | None) -> "HostRule":
        """The narrowest that allows it. A request to this machine crosses no network."""
        return cls(action, host, port, scheme == "http" and not is_loopback(host))

    def covers(self, needed: "Rule | None") -> bool:
        if not isinstance(needed, HostRule) or (self.action, needed.action) == ("read", "write"):
            return False
        if self.name == "*":
            return True
        below = self.name[0] == "*" and needed.name.endswith(self.name[1:])
        return (
            (self.name == needed.name or (below and not literal(needed.name)))
            and self.port in (ANY_PORT, needed.port)
            and (self.clear or not needed.clear)
        )

    @property
    def host(self) -> str:
        where = authority(self.name, self.port).replace(f":{ANY_PORT}", ":*")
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
    plain = rest.removeprefix("*.").removesuffix(":*")
    try:
        host = Host.parse(scheme + slashes + plain)
    except AnyrtError:
        raise AnyrtError(f"{text[:80]!r} is not a host, which has no path: {_FORMS}") from None
    wild, any_port = rest.startswith("*."), rest.endswith(":*")
    if (wild and literal(host.name)) or (any_port and host.port is not None):
        raise AnyrtError(f"{text[:80]!r} is not a host: {_FORMS}")
    default = 80 if host.clear else 443
    port = ANY_PORT if any_port else None if host.port == default else host.port
    clear = host.clear and not is_loopback(host.name)
    return HostRule(action, "*." * wild + host.name, port, clear)
