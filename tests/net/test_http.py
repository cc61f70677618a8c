"""`http.*` against real servers on loopback."""

import asyncio
import base64
import datetime
import json
import ssl
import threading
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ed25519

from anyrt.effects.base import READ, WRITE, EffectError
from anyrt.effects.blobs import MAX_READ_BYTES
from anyrt.effects.http.client import MAX_RESPONSE_BYTES
from tests.support.wait import eventually
from tests.support.web import Web


async def test_a_reply_has_status_headers_url_and_body(http, web):
    reply = await http("get", f"{web.url}/ok?z=0", params={"b": [1, None], "a": "x &é", "c": True})
    assert (reply["status"], reply["body"]) == (200, "ok")
    assert reply["url"] == f"{web.url}/ok?z=0&a=x%20%26%C3%A9&b=1&c=true"
    assert reply["headers"]["set-cookie"] == "a=1, b=2"


@pytest.mark.parametrize("verb", ["get", "head", "post", "put", "patch", "delete"])
async def test_each_verb_is_sent_and_no_status_raises(http, web, verb):
    reply = await http(verb, f"{web.url}/send?status=503&type=image/png")
    assert (reply["status"], reply["body"], web.seen[0].method) == (503, "", verb.upper())


@pytest.mark.parametrize(
    ("params", "query"),
    [
        ({"tag": ["a", "b"], "x": None}, "?tag=a&tag=b"),
        ({"x": None, "y": []}, ""),
        ({"on": [True, False], "n": 1.5, "e": ""}, "?e=&n=1.5&on=true&on=false"),
        ({"f": {"a": [1]}}, "?f=%7B%22a%22%3A%5B1%5D%7D"),
    ],
)
async def test_params_repeat_a_list_and_leave_out_none(http, web, params, query):
    await http("get", f"{web.url}/ok", params=params)
    assert web.seen[0].target == f"/ok{query}"


async def test_every_header_that_is_taken_is_sent(http, web):
    headers = {"X-Page": 5, "x-on": True, "x-none": None, "Host": web.host, "Content-Length": 10}
    headers |= {"Accept-Encoding": "gzip;q=0.9, br", "Connection": "keep-alive"}
    await http("post", f"{web.url}/redirect?to=/ok", json={"a": "é"}, headers=headers)
    first, second = web.seen
    assert json.loads(first.body) == {"a": "é"}
    assert first.headers.items() >= {
        ("x-page", "5"),
        ("x-on", "true"),
        ("host", web.host),
        ("content-type", "application/json"),
        ("accept-encoding", "gzip;q=0.9"),
        ("connection", "keep-alive"),
    }
    assert "x-none" not in first.headers
    assert "content-length" not in second.headers


@pytest.mark.parametrize(
    "keywords",
    [
        {"url": None},
        {"data": "x"},
        {"body": {"a": 1}},
        {"timeout": 0},
        {"timeout": {"idel": 1}},
        {"redirects": -1},
        {"headers": {"a": "1\r\nb: 2"}},
        {"headers": {"a b": "1"}},
        {"headers": {"a": ["1"]}},
        {"headers": {"Host": "b.example"}},
        {"headers": {"Content-Length": 1}},
        {"headers": {"Connection": "x-anyrt-guest"}},
        {"headers": {"Transfer-Encoding": "chunked"}},
        {"headers": {"Accept-Encoding": "br"}},
        {"json": {}, "body": "x"},
        {"json": [{"__blob": "x", "mime": "a/b", "encoding": "hex"}]},
        {"credential": {"ref": "local.key.a", "in": "url"}},
        {"credential": {"ref": "local.key.a", "about": {"host": "a.example"}}},
        {"credential": {"ref": "local.key.a", "about": {"hosts": "a.example"}}},
        {"credential": {"ref": "local.key.a; rm"}},
    ],
    ids=str,
)
async def test_a_bad_call_is_a_type_error_and_sends_nothing(http, web, keywords):
    with pytest.raises(EffectError, match=r"^TypeError"):
        await http.effect("http.post", **({"url": f"{web.url}/ok"} | keywords))
    assert not web.seen


@pytest.mark.parametrize(
    ("data", "content_type", "text"),
    [
        (b"\xe9", "text/html; charset=ISO-8859-1", "é"),
        (b"\xff", "text/plain; charset=utf-8", "\ufffd"),
        (b"a-b", "text/plain; charset=punycode", "a-b"),
        (b"a", "text/plain; charset=nonsense", "a"),
        (b"\xef\xbb\xbf{}", "application/json", "{}"),
        (b"<a/>", "image/svg+xml", "<a/>"),
        (b"plain", "", "plain"),
        (b"\xff", "application/json", "\ufffd"),
        (b"\x00\x01", "", None),
        (b"%PDF", "Application/PDF; x=1", None),
    ],
)
async def test_a_body_is_text_or_a_blob(http, web, data, content_type, text):
    params = {"hex": data.hex(), "type": content_type}
    body = (await http("get", f"{web.url}/send", params=params))["body"]
    if text is None:
        assert body["mime"] == (
            content_type.partition(";")[0].lower() or "application/octet-stream"
        )
        assert http.scope.blobs.read(body["__blob"]) == data
        forced = await http("get", f"{web.url}/send", params=params, response="text")
        assert forced["body"] == data.decode(errors="replace")
    else:
        assert body == text


async def test_blobs_go_out_as_bodies_and_inside_json(http, web):
    ref = await http.effect("blob.put", data="/wA=", mime="image/png")
    await http("put", f"{web.url}/ok", body=ref)
    await http("post", f"{web.url}/ok", json={"a": [ref], "b": ref | {"encoding": "data-uri"}})
    raw, nested = web.seen
    assert (raw.body, raw.headers["content-type"]) == (b"\xff\x00", "image/png")
    assert json.loads(nested.body) == {"a": ["/wA="], "b": "data:image/png;base64,/wA="}


async def test_blob_effects(http):
    ref = await http.effect("blob.put", data=base64.b64encode(b"abcdef").decode())
    assert (ref["bytes"], ref["mime"]) == (6, "application/octet-stream")
    part = await http.effect("blob.read", hash=ref["__blob"], offset=2, length=3)
    assert part == {"data": base64.b64encode(b"cde").decode(), "bytes": 3}
    assert (await http.effect("blob.read", hash=ref["__blob"], offset=10**18))["bytes"] == 0
    for name, payload, error in [
        ("blob.put", {"data": "not base64!"}, "TypeError"),
        ("blob.read", {"hash": ref["__blob"], "offset": -1}, "TypeError"),
        ("blob.read", {"hash": "sha256:" + "0" * 64}, "blob_missing"),
        ("blob.read", {"hash": "../conftest.py"}, "blob_missing"),
    ]:
        with pytest.raises(EffectError, match=f"^{error}"):
            await http.effect(name, **payload)


async def test_a_big_blob_is_read_in_parts_and_cannot_be_multiplied(http, web):
    ref = http.scope.blobs.put(bytes(MAX_READ_BYTES + 1), "a/b")
    with pytest.raises(EffectError, match=r"^too_large"):
        await http.effect("blob.read", hash=ref["__blob"])
    assert (await http.effect("blob.read", hash=ref["__blob"], offset=MAX_READ_BYTES))["bytes"] == 1
    with pytest.raises(EffectError, match=r"^too_large"):
        await http("post", f"{web.url}/ok", json=[ref] * 1000)


async def test_connections_are_reused_but_cookies_are_not(http, web):
    await http("get", f"{web.url}/ok")
    await http("get", f"{web.url}/ok")
    assert web.seen[0].client_port == web.seen[1].client_port
    assert "cookie" not in web.seen[1].headers


@pytest.mark.parametrize(
    ("cookie", "elsewhere", "sent"),
    [
        ("s=1; HttpOnly; SameSite=Lax", False, "own=0; s=1"),
        ("own=1; Path=/", False, "own=1"),
        ("s=1; Path=/other", False, "own=0"),
        ("s=1; Secure", False, "own=0"),
        ("s=1; Max-Age=0", False, "own=0"),
        ("s=1; Domain=b.example", False, "own=0"),
        ("s=1", True, None),
    ],
)
async def test_a_redirects_cookie_lasts_for_that_call(http, web, other, cookie, elsewhere, sent):
    last = other if elsewhere else web
    params = {"to": f"{last.url}/redirect?to=/ok", "cookie": cookie}
    await http("get", f"{web.url}/redirect", params=params, headers={"Cookie": "own=0"})
    assert [seen.headers.get("cookie") for seen in last.seen[-2:]] == [sent, sent]
    await http("get", f"{web.url}/ok")
    assert "cookie" not in web.seen[-1].headers


async def test_a_blob_is_sent_again_after_a_redirect(http, web):
    data = bytes(range(256)) * 1000
    ref = http.scope.blobs.put(data, "a/b")
    await http("put", f"{web.url}/redirect?to=/ok&status=307", body=ref)
    assert [seen.body for seen in web.seen] == [data, data]


async def test_requests_run_side_by_side(http, web):
    web.gate = threading.Barrier(20)
    replies = await asyncio.gather(*(http("get", f"{web.url}/meet") for _ in range(20)))
    assert [reply["body"] for reply in replies] == ["ok"] * 20


async def test_the_environment_adds_no_proxy_and_no_login(http, web, other, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("default login me password pw\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    await http("get", f"{web.url}/ok")
    assert not other.seen
    assert "authorization" not in web.seen[0].headers


async def test_the_mark_cannot_be_removed(http, web):
    await http("get", f"{web.url}/ok", headers={"X-Anyrt-Guest": ""})
    assert web.seen[0].headers["x-anyrt-guest"] == "1"
    assert "connection" not in web.seen[0].headers


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "127.1", "0x7f000001", "2130706433"])
async def test_a_private_address_is_refused_by_any_name_and_on_any_hop(http, web, private, name):
    url = f"http://{name}:{private.port}/ok"
    with pytest.raises(EffectError, match=r"^forbidden: .*http\.allow"):
        await http("get", url)
    with pytest.raises(EffectError, match=r"^forbidden"):
        await http("get", f"{web.url}/redirect", params={"to": url})
    assert not private.seen


async def test_allowing_the_stores_address_opens_no_way_round_the_guest_rules(
    open_caller, web, private
):
    http = await open_caller([web.host, private.host], base_url=private.url)
    for url in (f"http://127.1:{private.port}/ok", f"{web.url}/redirect?to={private.url}/ok"):
        with pytest.raises(EffectError, match=r"^forbidden: .* is the store"):
            await http("get", url)
    with pytest.raises(EffectError, match=r"^not_configured"):
        await http("get", f"{private.url}/ok")
    assert not private.seen


@pytest.mark.parametrize(
    ("status", "verb", "then"),
    [(302, "post", "GET"), (301, "put", "PUT"), (303, "put", "GET"), (307, "post", "POST")],
)
async def test_a_redirect_keeps_or_drops_the_body(http, web, other, status, verb, then):
    reply = await http(
        verb,
        f"{web.url}/redirect",
        params={"to": f"{other.url}/ok", "status": status},
        body="x",
        headers={"Authorization": "mine", "cookie": "c=1", "x-a": "1"},
    )
    (seen,) = other.seen
    assert reply["url"] == f"{other.url}/ok"
    assert (seen.method, seen.body) == (then, b"" if then == "GET" else b"x")
    assert seen.headers.keys() & {"authorization", "cookie", "x-a"} == {"x-a"}


@pytest.mark.parametrize(("hops", "requests"), [(None, 6), (0, 1), (1000, 21)])
async def test_when_hops_run_out_the_redirect_is_the_reply(http, web, hops, requests):
    reply = await http("get", f"{web.url}/circle", redirects=hops)
    assert (reply["status"], reply["body"], len(web.seen)) == (302, "moved", requests)


async def test_a_redirect_out_of_http_is_the_reply(http, web):
    reply = await http("get", f"{web.url}/redirect?to=file:///x")
    assert (reply["status"], reply["headers"]["location"]) == (302, "file:///x")


@pytest.mark.parametrize("zipped", ["", "gzip"])
async def test_a_reply_past_the_cap_is_refused(http, web, zipped):
    small = await http("get", f"{web.url}/filler?size=200000&zipped={zipped}")
    assert small["body"] == "a" * 200_000
    with pytest.raises(EffectError, match=r"^too_large"):
        await http("get", f"{web.url}/filler?size={MAX_RESPONSE_BYTES + 1}&zipped={zipped}")


async def test_a_stream_is_one_text(http, web):
    assert (await http("post", f"{web.url}/events", stream=True))["body"] == "data: é\n\n"


@pytest.mark.parametrize(
    ("path", "keywords", "cause"),
    [
        ("/hang", {"timeout": 0.1}, "exceeded the total timeout of 0.1 s"),
        ("/hang", {"stream": True, "timeout": {"idle": 0.1}}, "idle for 0.1 s"),
        ("/events?then=stall", {"stream": True, "timeout": {"idle": 0.1}}, "idle for 0.1 s"),
        ("/events?then=drip", {"stream": True, "timeout": {"total": 0.2}}, "the total timeout"),
        ("/events?then=cut", {"stream": True}, "incomplete chunked read"),
        ("/short", {}, "without sending complete message body"),
        ("/garbage", {}, "illegal"),
        ("/send?hex=abcdef&encoding=gzip", {}, "decompress"),
    ],
)
async def test_a_provider_fault_is_a_url_error_and_the_pool_goes_on(
    http, web, path, keywords, cause
):
    with pytest.raises(EffectError, match=f"^URLError: {web.host}: .*{cause}"):
        await http("post", web.url + path, **keywords)
    assert (await http("get", f"{web.url}/ok"))["body"] == "ok"


async def test_faults_leak_no_descriptor(http, web):
    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    await http("get", f"{web.url}/ok")
    before = descriptors()
    for path in ["/garbage", "/short", "/events?then=cut", "/hang", "/events?then=stall"] * 4:
        with pytest.raises(EffectError):
            await http("get", web.url + path, timeout=0.03)
    await eventually(lambda: descriptors() <= before)


async def test_a_server_that_is_gone_is_named(open_caller):
    with Web() as gone:
        http = await open_caller([gone.host])
    with pytest.raises(EffectError, match=f"^URLError: {gone.host}: .*(refused|failed)"):
        await http("get", gone.url)


async def test_cancelling_closes_the_connection(http, web):
    call = asyncio.create_task(http("get", f"{web.url}/hang"))
    await eventually(lambda: web.seen)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await eventually(web.hung_up.is_set)


def self_signed(path, host="localhost"):
    key = ed25519.Ed25519PrivateKey.generate()
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, None)
    )
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem.Encoding.PEM) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


async def test_tls_is_checked_against_the_name_not_the_address(open_caller, tmp_path, monkeypatch):
    with Web(tls=self_signed(tmp_path / "cert.pem")) as web:
        url = f"https://localhost:{web.port}/ok"
        with pytest.raises(EffectError, match=r"^URLError: .*certificate"):
            await (await open_caller([web.host]))("get", url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        http = await open_caller([web.host])
        assert (await http("get", url))["body"] == "ok"
        with pytest.raises(EffectError, match=r"^URLError: .*mismatch"):
            await http("get", f"{web.url}/ok")


@pytest.mark.parametrize(
    ("verb", "url", "access"),
    [
        ("get", "https://a.example/x", READ),
        ("head", "https://a.example/x", READ),
        ("delete", "https://a.example/x", WRITE),
        ("post", "https://api.anthropic.com/v1/messages", READ),
        ("post", "https://api.anthropic.com/v1/files", WRITE),
        ("post", "https://generativelanguage.googleapis.com/v1beta/m:generateContent", READ),
        ("post", "https://mail.example/v1/messages", WRITE),
        ("post", "https://gw.example/ai/chat/completions", READ),
        ("post", "https://gw.example/aim/chat/completions", WRITE),
    ],
)
async def test_only_reads_and_calls_to_a_configured_model_may_be_repeated(
    open_caller, verb, url, access
):
    config = {"llm.tier.x": {"base_url": "https://gw.example/ai/"}, "llm.tier.y": {}}
    assert await (await open_caller([], config=config)).access(verb, url) == access


async def test_none_takes_away_a_default_header(http, web):
    unwanted = dict.fromkeys(["User-Agent", "accept", "Content-Type"])
    await http("post", f"{web.url}/ok", json={}, headers=unwanted)
    assert not {name.lower() for name in unwanted} & set(web.seen[-1].headers)
