"""Which addresses a program may connect to. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_network

from anyrt.agent_space.hosts import Address, Host
from anyrt.protocol.errors import AnyrtError

# What `is_global` lets through, in some or all Python versions, that is no public server.
NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host agent
        "192.0.0.0/24",  # protocol assignments, Oracle Cloud's metadata among them
        "192.88.99.0/24",  # 6to4 relays
        "224.0.0.0/4",  # multicast
        "2001::/23",  # protocol assignments, Teredo among them
        "3fff::/20",  # documentation
    )
)
GLOBAL_UNICAST = ip_network("2000::/3")
NAT64 = ip_network("64:ff9b::/96")
ISATAP_IDS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")  # RFC 5214 §6.1
LOCALHOST = ("localhost", "127.0.0.1", "::1")


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_public(address: Address) -> bool:
    """An IPv6 address that stands for an IPv4 one is public only if that one is."""
    address = unmapped(address)
    if isinstance(address, IPv6Address):
        last = IPv4Address(address.packed[12:])
        if address in NAT64:
            return is_public(last)
        if address.packed[8:12] in ISATAP_IDS and not is_public(last):
            return False
        if address.sixtofour:
            return is_public(address.sixtofour)
        if address not in GLOBAL_UNICAST:
            return False
    return address.is_global and not any(address in network for network in NOT_PUBLIC)


def is_this_machine(address: Address) -> bool:
    address = unmapped(address)
    return address.is_loopback or address.is_unspecified  # Linux connects 0.0.0.0 to loopback


def same_machine(address: Address, others: Collection[Address]) -> bool:
    if is_this_machine(address):
        return any(map(is_this_machine, others))
    return unmapped(address) in map(unmapped, others)


@dataclass(frozen=True, slots=True)
class Reach:
    """The public addresses, and the operator's exceptions."""

    allowed: set[tuple[str, int]]  # grows when a person chooses a model at a private address

    @classmethod
    def parse(cls, allow: Iterable[str]) -> "Reach":
        """Read `http.allow`. The three spellings of localhost stand for each other."""
        allowed: set[tuple[str, int]] = set()
        for entry in allow:
            try:
                host = Host.parse(entry)
            except AnyrtError as error:
                raise AnyrtError(f"http.allow: {error}") from None
            if host.port is None:
                raise AnyrtError(f'http.allow: {entry!r} needs a port, as in "{host}:8080"')
            names = LOCALHOST if host.name in LOCALHOST else (host.name,)
            allowed.update((name, host.port) for name in names)
        return cls(allowed)

    def permits(self, host: str, port: int, address: Address) -> bool:
        """Whether a connection for `host` may go to `address`, which it resolved to."""
        return (
            is_public(address)
            or (host, port) in self.allowed
            or (str(unmapped(address)), port) in self.allowed
        )

    def may_be_private(self, port: int) -> bool:
        """Headers are chosen before a name is resolved, so only the port can tell."""
        return any(port == allowed for _, allowed in self.allowed)
