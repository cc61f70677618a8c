"""The address rules, as pure functions: nothing here opens a socket."""

from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.agent_space.hosts import Host
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach, is_public, same_machine
from anyrt.effects.http.url import parse_url
from anyrt.protocol.errors import AnyrtError

PRIVATE = """
    0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
    100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16 192.0.0.192 192.0.2.1 192.88.99.1
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ff0e::1 100::1
    2001:db8::1 3fff::1 ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::8.8.8.8 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:3fff:fdd2 2a00::5efe:10.0.0.1
""".split()  # noqa: SIM905
PUBLIC = ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]


@pytest.mark.parametrize("address", PRIVATE + PUBLIC)
def test_only_public_addresses_are_public(address):
    assert is_public(ip_address(address)) == (address in PUBLIC)


@settings(derandomize=True, database=None, deadline=None)
@given(st.ip_addresses(v=4))
def test_an_embedded_address_is_judged_as_itself(v4):
    forms = [f"::ffff:{v4}", f"64:ff9b::{v4}", 0x2002 << 112 | int(v4) << 80 | 1]
    assert {is_public(IPv6Address(form)) for form in forms} == {is_public(v4)}


@pytest.mark.parametrize(
    ("host", "port", "address", "permitted"),
    [
        ("nas.lan", 80, "192.168.1.9", True),
        ("nas.lan", 22, "192.168.1.9", False),
        ("rebound.example", 80, "192.168.1.9", False),
        ("localhost", 11434, "::1", True),
        ("alias.example", 11434, "::ffff:127.0.0.1", True),
        ("127.0.0.2", 11434, "127.0.0.2", False),
        ("example.com", 22, "8.8.8.8", True),
    ],
)
def test_allow_opens_one_port_of_one_host(host, port, address, permitted):
    reach = Reach.parse(["NAS.lan.:80", " http://127.0.0.1:11434/ "])
    assert reach.permits(host, port, ip_address(address)) == permitted


@pytest.mark.parametrize("entry", ["localhost", "*:80", "a:99999", "a:80/v1", "", "u@a:1", "::1"])
def test_a_bad_allow_entry_is_named(entry):
    with pytest.raises(AnyrtError, match=r"http\.allow: "):
        Reach.parse([entry])


def test_every_name_of_this_machine_is_the_same_machine():
    store = [ip_address("127.0.0.1")]
    for address in ("127.0.0.2", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"):
        assert same_machine(ip_address(address), store)
    assert not same_machine(ip_address("10.0.0.1"), store)
    assert same_machine(ip_address("::ffff:10.0.0.1"), [ip_address("10.0.0.1")])


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("HTTPS://Example.COM.:443", "https://example.com/"),
        ("http://bücher.example/é x?q=é%20#top", "http://xn--bcher-kva.example/%C3%A9%20x?q=%C3%A9%20"),
        ("http://[0:0::1]:8080/a%2Fb", "http://[::1]:8080/a%2Fb"),
        ("http://a.example/x\r\nhost: b", "http://a.example/xhost:%20b"),
    ],
)  # fmt: skip
def test_a_url_has_one_spelling(text, normal):
    assert str(parse_url(text)) == normal


@pytest.mark.parametrize(
    "text",
    [
        "file:///etc/passwd",
        "example.com",
        "http://",
        "http://good.example@evil.example/",
        "http://good.example\\@evil.example/",
        "http://good.example\\.evil.example/",
        "http://%6cocalhost/",
        "http://[fe80::1%25eth0]/",
        "http://a:b/",
        "http://a/" + "x" * 40_000,
    ],
    ids=lambda text: text[:40],
)
def test_an_ambiguous_url_is_refused(text):
    with pytest.raises(EffectError, match="URLError: bad URL"):
        parse_url(text)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text("ab1.:/@[]%\\#?é \n-", max_size=14))
def test_what_parses_prints_as_itself(text):
    try:
        url, host = parse_url(f"http://{text}"), Host.parse(text)
    except (EffectError, AnyrtError):
        return
    assert parse_url(str(url)) == url
    assert Host.parse(str(host)) == host
