"""`http.proxy`, with a proxy on loopback and a name server that knows no names."""

import base64
import socket
from ipaddress import ip_address

import pytest

from anyrt.effects.base import EffectError
from anyrt.effects.http import connections
from anyrt.effects.http.proxy import is_for_proxy
from tests.net.test_http import self_signed
from tests.support.daemon import cli, write_settings
from tests.support.proxy import Proxy
from tests.support.web import Web

LOGIN = base64.b64encode(b"me:p@ss/0aa7731c").decode()


@pytest.fixture
def proxy(web, monkeypatch):
    async def resolve(host):
        if host not in ("127.0.0.1", "inside.test"):
            raise socket.gaierror("unknown name")
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(connections, "_resolve", resolve)
    with Proxy() as proxy:
        proxy.to_port = web.port
        yield proxy


@pytest.fixture
async def http(open_caller, proxy, web):
    return await open_caller([web.host], proxy=f"http://me:p%40ss%2F0aa7731c@{proxy.host}")


async def test_http_goes_through_the_proxy_and_what_is_allowed_goes_direct(http, proxy, web):
    reply = await http("get", "http://site.test/redirect", params={"to": f"{web.url}/ok"})
    (head,) = proxy.seen
    assert head.startswith("GET http://site.test/redirect?")
    assert f"Basic {LOGIN}" in head
    assert (reply["body"], "proxy-authorization" in web.seen[-1].headers) == ("ok", False)


async def test_https_is_tunnelled_and_checked(http, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with Web(tls=self_signed(tmp_path / "cert.pem", "site.test")) as web:
        proxy.to_port = web.port
        assert (await http("get", "https://site.test/ok"))["body"] == "ok"
        with pytest.raises(EffectError, match=r"^URLError: .*mismatch"):
            await http("get", "https://other.test/ok")
    assert proxy.seen[0].startswith("CONNECT site.test:443 ")
    assert "proxy-authorization" not in web.seen[0].headers


async def test_the_proxy_is_no_way_to_a_private_address(http, proxy, web, private):
    for host in (private.host, f"inside.test:{private.port}", proxy.host):
        with pytest.raises(EffectError, match=r"^forbidden"):
            await http("get", f"{web.url}/redirect?to=http://{host}/ok")
    assert not proxy.seen + private.seen


@pytest.mark.parametrize(
    ("host", "addresses", "proxied"),
    [
        ("a.example", ["93.184.216.34"], True),
        ("a.example", [], True),
        ("a.example", ["93.184.216.34", "10.0.0.1"], False),
        ("169.254.169.254", ["169.254.169.254"], False),
        *((name, [], False) for name in ("nas", "a.localhost", "a.b.internal", "10.0x1", "1.2.3")),
    ],
)
def test_only_what_may_be_public_is_for_the_proxy(host, addresses, proxied):
    assert is_for_proxy(host, list(map(ip_address, addresses))) == proxied


async def test_a_refusal_names_the_proxy_but_not_its_password(http, proxy):
    proxy.refusal = 407
    for url in ("http://site.test/", "https://site.test/"):
        with pytest.raises(EffectError, match=f"^URLError: .*the proxy {proxy.host}: 407"):
            await http("get", url)
    proxy.refusal = 502
    assert "Basic [secret]" in (await http("get", "http://site.test/"))["body"]


@pytest.mark.parametrize(
    "value", ["socks5://me:0aa7731c@127.0.0.1", "http://me:0aa7731c/@127.0.0.1"]
)
def test_a_bad_value_is_refused_at_start_by_name(tmp_path, value):
    write_settings(tmp_path, f'http.proxy = "{value}"')
    done = cli("serve", folder=tmp_path)
    assert (done.returncode, "http.proxy: write it as" in done.stderr) == (1, True)
    assert "0aa7731c" not in done.stdout + done.stderr
