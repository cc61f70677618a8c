"""`http.proxy`, and which requests go through it. No I/O."""

import base64
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from anyrt.agent_space.hosts import Address, normal_host
from anyrt.effects.http.addresses import is_public
from anyrt.effects.http.url import DEFAULT_PORTS, Url
from anyrt.protocol.errors import AnyrtError

# One label, a number in the last place, or a domain that is kept for private networks.
INSIDE_NAME = re.compile(
    r"[^.]*|.*\.(\d+|0x[0-9a-f]*|arpa|corp|home|internal|intranet|lan|local|localdomain|localhost)"
)


@dataclass(frozen=True, slots=True)
class Proxy:
    url: Url
    login: str = field(default="", repr=False)  # as Basic authentication sends it


def parse_proxy(text: str | None) -> Proxy | None:
    """The error does not quote `text`, which may hold a password."""
    if not text:
        return None
    try:
        parts = urlsplit(text.strip())
        extra = parts.path.strip("/") or parts.query or parts.fragment
        if extra or parts.scheme not in DEFAULT_PORTS or parts.port == 0:
            raise ValueError
        port = parts.port or DEFAULT_PORTS[parts.scheme]
        url = Url(parts.scheme, normal_host(parts.hostname or ""), port, "/", "")
    except ValueError:
        raise AnyrtError(
            "http.proxy: write it as http://proxy.example.com:3128, or with https://; a login goes "
            "before the host as user:password@, with any / ? # in it percent-encoded"
        ) from None
    if parts.username is None:
        return Proxy(url)
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return Proxy(url, base64.b64encode(login).decode())


def is_for_proxy(host: str, addresses: Collection[Address]) -> bool:
    """`addresses` are what `host` resolves to here: none, where only the proxy knows the names.

    Whatever does not go to the proxy goes direct, and there the address rules judge it.
    """
    if addresses:
        return all(map(is_public, addresses))
    return not INSIDE_NAME.fullmatch(host)
