"""Which requests of a confined run go unasked, and where their redirects may lead."""

import asyncio
from urllib.parse import quote

import pytest

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.effects.base import Scope
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.permits import WebPermits
from anyrt.effects.http.request import Options, build_request
from anyrt.effects.http.url import parse_url

JOB = "program:job@v1"
GET = """
def main(args):
    reply = http.request(args.pop("method", "GET"), **args)
    return [reply.status, reply.url, len(reply.history)]
"""


def redirect(server, to, status=302):
    return f"{server.url}/redirect?to={quote(to, safe='')}&status={status}"


async def test_a_name_is_not_looked_up_before_it_is_allowed(device, web, monkeypatch):
    looked_up = []
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", looked_up.append, raising=False)
    question = await device.asks(GET, {"url": f"http://LocalHost.:{web.port}/?q=a b"})
    assert f"GET http://localhost:{web.port}/?q=a%20b\nDecoded:\n  │ /?q=a b\n" in question.text
    assert not looked_up


async def test_nobody_is_asked_for_an_address_that_is_closed(device):
    run_id = await device.confined(GET, {"url": f"{device.daemon.control_url}/questions"})
    assert "is not a public address" in (await device.scheduler.ended(run_id)).error["message"]


@pytest.mark.parametrize("more", [{"body": "x"}, {"headers": {"X-HTTP-Method-Override": "DELETE"}}])
async def test_a_get_that_may_change_something_is_no_read(device, web, more):
    await device.grants.add(f"read {web.host}", JOB)
    assert "send data to" in (await device.asks(GET, {"url": f"{web.url}/ok", **more})).text


async def test_a_host_header_cannot_aim_a_grant_elsewhere(device, web):
    await device.grants.add(f"read {web.host}", JOB)
    run_id = await device.confined(GET, {"url": f"{web.url}/ok", "headers": {"Host": "x.invalid"}})
    assert "the host decides" in (await device.scheduler.ended(run_id)).error["message"]
    assert not web.seen


async def test_a_redirect_to_another_host_is_asked_for_and_the_first_is_not_repeated(
    device, web, other
):
    url = redirect(web, redirect(web, f"{other.url}/mirror", 307), 307)
    run_id = await device.confined(GET, {"method": "POST", "url": url, "body": "data"})
    await device.answer("once")
    hop = await device.question()
    assert f"POST {other.url}/mirror\nBody:\n  │ data\n" in hop.text
    assert not other.seen
    await device.answer("once")
    assert await device.value(run_id) == [200, f"{other.url}/mirror", 2]
    assert (len(web.seen), [seen.body for seen in other.seen]) == (2, [b"data"])


@pytest.mark.parametrize(
    "call", ["http.get(url)", "http.get_many([url])[0]", "requests.get(url)", "urlopen(url)"]
)
async def test_each_client_follows_a_redirect_that_was_allowed(device, web, other, call):
    await device.grants.add(f"read {web.host}", JOB)
    source = f"import requests\nfrom urllib.request import urlopen\nmain = lambda url: {call}.url"
    run_id = await device.confined(source, redirect(web, f"{other.url}/ok"))
    await device.answer("once")
    assert await device.value(run_id) == f"{other.url}/ok"


async def test_a_redirect_to_a_granted_host_is_followed(device, web, other):
    await device.grants.add("read 127.0.0.1", JOB)
    url = redirect(web, f"{other.url}/ok")
    assert await device.unasked(GET, {"url": url}) == [200, f"{other.url}/ok", 1]


async def say(device, text, **fields):
    """With the responder off, so that no conversation begins."""
    agent = device.daemon.agent
    await agent.triggers.set("chat-watch", {"enabled": False})
    await agent.post({"text": text, **fields})


async def test_a_link_that_the_person_sent_is_fetched_as_it_is(device, web, other):
    url = redirect(web, f"{other.url}/ok")
    await say(device, f"What does [this]({url}) say?")
    assert await device.unasked(GET, {"url": url}) == [200, f"{other.url}/ok", 1]
    for more in {"params": {"n": 1}}, {"headers": {"x": "1"}}, {"body": "1"}, {"method": "POST"}:
        await device.asks(GET, {"url": url, **more})
    assert len(web.seen) == 1


async def test_a_link_of_an_agent_or_a_program_is_not_the_persons(device, web):
    url = f"{web.url}/ok?planted"
    await say(device, url, agent={"name": "another", "done": True})
    source = """
    def main(args):
        base = effect("runtime.get", {"key": "any.base_url"})["value"]
        for agent in None, {}:
            http.post(base + args["chat"], json={"text": args["url"], "agent": agent})
        http.get(args["url"])
    """
    agent = device.daemon.agent
    chat = f"/v1/spaces/{agent.space}/objects/{agent.chat}/chat/messages"
    await device.asks(source, {"url": url, "chat": chat})
    assert len(await agent.messages.query(filter={"text": url})) == 3


async def test_a_key_grants_reading_from_its_hosts_once_it_is_given(device, web):
    agent, ref = device.daemon.agent, "local.key.shop"
    secrets, args = Secrets(agent.secrets, {}), {"url": f"{web.url}/ok"}
    keyed = args | {"credential": {"ref": ref, "prefix": "Bearer "}}
    result = await device.scheduler.ended(await device.confined(GET, keyed))
    assert result.error["message"].startswith("SecretMissing")
    await secrets.request(agent, ref, setup_model=False, once="shop")
    await device.asks(GET, args)

    await secrets.set(ref, "opensesame", [web.host])
    assert (await device.unasked(GET, keyed))[0] == 200
    question = await device.asks(GET, keyed | {"method": "POST"})
    assert f"With your key {ref}, in the header authorization" in question.text
    assert "opensesame" not in question.text
    await secrets.remove(ref)
    await device.asks(GET, args)


async def test_a_file_is_shown_by_its_real_content(device, web):
    source = """
    def main(url):
        text = blob.from_bytes(b"the diary", "image/png").ref()
        picture = blob.from_bytes(b"\\xff\\xd8" * 50)
        http.post(url, json={"icon": text | {"bytes": 1}, "picture": picture})
    """
    text = (await device.asks(source, f"{web.url}/ok")).text
    assert "is sent as its 9 bytes:\n  │ the diary\n" in text
    assert "is sent as its 100 bytes:\nNOT SHOWN: they are not text, and begin with ff d8" in text
    assert "Not all of it can be shown" in text


@pytest.mark.parametrize(("start", "follows"), [("https://a.invalid/", False), (None, True)])
async def test_a_link_from_outside_does_not_lead_to_a_private_address(device, web, start, follows):
    link, hop = parse_url(start or f"{web.url}/ok?inside"), parse_url("http://nas.invalid:8123/")
    await say(device, str(link))
    reach = Reach.parse([web.host, "192.0.2.1:8123"])
    permits = WebPermits(device.grants, reach, device.daemon.agent, AgentConfig(None))
    scope, options = Scope(run_id="run_0", blobs=None), Options(str(link))
    scope.confine("subcell")
    request = build_request("GET", hop, options, Body.of(b""), None)
    assert await permits.may_follow("GET", link, options, scope, request) is follows
