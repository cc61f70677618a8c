"""Secrets in a query, a form, a path or basic authentication; and methods such as PROPFIND."""

import base64
import json
from urllib.parse import quote

import pytest

from anyrt.agent_space.places import parse_place
from anyrt.api.secret_values import screen
from anyrt.effects.base import READ, WRITE, EffectError
from anyrt.effects.http.methods import only_reads
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import WireError

REF, VALUE = "local.key.x", "s3/cr+et&=:4f9a27c1d08e5b36"
KEY = {"ref": REF}
SPELLED = quote(VALUE, safe="")
FORM = {"content-type": "application/x-www-form-urlencoded"}
QUERY = b'<?xml version="1.0"?>\n<c:calendar-query xmlns:c="urn:ietf:params:xml:ns:caldav">'


@pytest.fixture
def bind(http, web):
    return lambda place, value=VALUE: http.secrets.set(REF, value, [web.host], place)


async def test_a_key_goes_in_the_query_on_each_hop_and_is_never_shown(http, web, bind):
    await bind("query:to")  # this server's /redirect leads to whatever `to` holds
    reply = await http("get", f"{web.url}/redirect", credential=KEY)
    assert web.seen[0].target == f"/redirect?to={SPELLED}"
    assert reply["headers"]["location"] == "[secret]"
    await bind("query:cookie")
    reply = await http("get", f"{web.url}/redirect?to=/ok?cookie=old", credential=KEY, redirects=1)
    assert web.seen[-1].target == f"/ok?cookie={SPELLED}"
    assert reply["status"] == 200 and "4f9a27" not in json.dumps(reply)


async def test_a_key_does_not_follow_a_redirect_to_another_origin(http, web, other, bind):
    await bind("query:cookie")
    reply = await http("get", f"{web.url}/redirect?to={other.url}/ok", credential=KEY, redirects=3)
    assert (reply["status"], other.seen) == (302, [])


async def test_a_key_goes_in_a_form(http, web, bind):
    await bind("form:token")
    reply = await http("post", f"{web.url}/mirror", body="text=hi", headers=FORM, credential=KEY)
    assert web.seen[0].body == f"token={SPELLED}&text=hi".encode()
    assert reply["body"] == "token=[secret]&text=hi"


async def test_a_key_goes_in_the_path_only_where_its_binding_says(http, web, bind):
    await bind("path:/ok/bot{key}")
    reply = await http("get", web.url + "/ok/bot{key}/send/{key}?text={key}", credential=KEY)
    assert web.seen[0].target == f"/ok/bot{quote(VALUE, safe=':')}/send/%7Bkey%7D?text=%7Bkey%7D"
    assert "4f9a27" not in json.dumps(reply)


@pytest.mark.parametrize(
    ("place", "login"), [("basic:ada", "ada:pin1"), ("basic:{key}:", "pin1:"), ("basic", "pin1")]
)
async def test_basic_authentication_is_masked_as_it_was_sent(http, web, bind, place, login):
    await bind(place, "pin1")
    reply = await http("get", f"{web.url}/mirror?headers=1", credential=KEY)
    sent = base64.b64encode(login.encode()).decode()
    assert web.seen[0].headers["authorization"] == f"Basic {sent}"
    assert "Basic [secret]" in reply["body"] and sent not in reply["body"]


async def test_a_short_key_is_masked_after_its_name(http, web, bind):
    await bind("form:pin", "4711")
    reply = await http("post", f"{web.url}/mirror", body="n=4711", headers=FORM, credential=KEY)
    assert reply["body"] == "pin=[secret]&n=4711"


async def test_the_binding_wins_over_the_program_and_outlasts_a_new_value(http, web, bind):
    await bind("header:X-Key: Token {key}")
    await bind(None, "another-value")
    await http.secrets.bind(REF, [web.host])
    await http("get", f"{web.url}/ok", credential=KEY | {"header": "x-text", "prefix": "say "})
    assert web.seen[0].headers["x-key"] == "Token another-value"
    assert "x-text" not in web.seen[0].headers
    await http.secrets.bind(REF, [], "header")
    assert (await http.secrets.get(REF)).place is None


@pytest.mark.parametrize(
    ("place", "verb", "path", "options"),
    [
        ("query:key", "get", "/ok?k%65y=mine", {}),
        ("form:token", "get", "/ok", {}),
        ("form:token", "put", "/ok", {"body": "a=1", "headers": FORM}),
        ("form:token", "post", "/ok", {"body": "a note"}),
        ("form:token", "post", "/ok", {"json": {}}),
        ("form:token", "post", "/ok", {"body": "token=1", "headers": FORM}),
        ("path:/ok/{key}", "get", "/say/ok/{key}", {}),
        ("path:/ok/{key}", "get", "/ok/{key}x", {}),
        ("path:/ok/{key}", "get", "/ok/{key}/%2e%2e/x", {}),
        ("basic:ada", "get", "/ok", {"headers": {"Authorization": "x"}}),
    ],
)
async def test_a_request_with_no_room_is_not_sent(http, web, bind, place, verb, path, options):
    await bind(place)
    with pytest.raises(EffectError, match="TypeError"):
        await http(verb, web.url + path, credential=KEY, **options)
    assert web.seen == []


@pytest.mark.parametrize("text", ["body", "query", "query:a=b", "path:bot{key}", "basic:a:b"])
def test_a_bad_place_is_refused(text):
    with pytest.raises(AnyrtError, match="is written as"):
        parse_place(text)


def test_a_browser_cannot_move_a_key_that_it_does_not_know():
    record = {"id": REF, "ops": [{"type": "$set", "path": "meta.place", "value": "query:text"}]}
    with pytest.raises(WireError, match="place"):
        screen("/modify", json.dumps({"dataset": "agent_secrets", "records": [record]}).encode())


async def test_any_method_is_sent_and_keeps_its_body_through_a_redirect(http, web):
    url = f"{web.url}/redirect?to=/mirror&status=301"
    reply = await http("request", url, method="PROPFIND", body="<a/>", headers={"depth": 1})
    assert (web.seen[-1].method, reply["body"]) == ("PROPFIND", "<a/>")


@pytest.mark.parametrize("method", ["CONNECT", "TRACE", "POST", "GET /x", "propfind", None])
async def test_some_methods_are_refused(http, web, method):
    with pytest.raises(EffectError):
        await http("request", f"{web.url}/ok", method=method)
    assert web.seen == []


async def test_only_a_safe_method_is_sent_again_after_a_crash(http, web):
    override = {"X-HTTP-Method-Override": "DELETE"}
    assert await http.access("request", web.url, method="REPORT", body="<a/>") is READ
    assert await http.access("request", web.url, method="REPORT", headers=override) is WRITE
    assert await http.access("request", web.url, method="MKCALENDAR") is WRITE


@pytest.mark.parametrize(
    ("method", "headers", "body", "reads"),
    [
        ("PROPFIND", {}, b"", True),
        ("PROPFIND", {}, b'\n  <propfind xmlns="DAV:"><allprop/></propfind>', True),
        ("REPORT", {"content-type": "application/xml; charset=utf-8"}, QUERY, True),
        ("REPORT", FORM, QUERY, False),
        ("REPORT", {"x-http-method": "PUT"}, QUERY, False),
        ("REPORT", {}, b"<methodCall/>", False),
        ("REPORT", {}, b'{"delete": true}', False),
        ("GET", {}, QUERY, False),
        ("PROPPATCH", {}, b'<propertyupdate xmlns="DAV:"/>', False),
    ],
)
def test_what_a_read_grant_covers(method, headers, body, reads):
    assert only_reads(method, headers, body) is reads


@pytest.mark.parametrize(("header", "headers"), [("Host", {}), ("X-Key", {"x-KEY": "mine"})])
async def test_a_program_names_no_header_that_is_taken(http, web, bind, header, headers):
    await bind(None)
    with pytest.raises(EffectError, match="TypeError"):
        await http("get", f"{web.url}/ok", credential=KEY | {"header": header}, headers=headers)
    assert web.seen == []
