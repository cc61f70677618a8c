"""A program's requests to the store, in a real daemon, embedded and over HTTP."""

import asyncio
import json
from dataclasses import replace

import pytest

from anyrt.cli.common import open_agent_space
from anyrt.effects.base import IDEMPOTENT_WRITE, READ, WRITE, Call, EffectError, Scope
from anyrt.effects.http.effects import http_effects
from anyrt.effects.http.url import parse_url
from anyrt.effects.store.gateway import StoreGateway, protected_of
from anyrt.protocol.wire import Capabilities, Reply
from anyrt.settings.load import load_settings
from anyrt.traces.blobs import Blobs
from anyrt.wire.client import Client
from tests.support.daemon import ok, write_settings

CALL = """
    def main(args):
        base = effect("runtime.get", {"key": "any.base_url"})["value"]
        url = args["url"] if "://" in args["url"] else base + args["url"]
        keywords = args["keywords"]
        if args["as_blob"]:
            keywords["body"] = blob.from_bytes(keywords["body"], "text/plain")
        try:
            reply = getattr(http, args["verb"])(url, **keywords)
        except EffectError as error:
            return str(error)
        return [reply.status, reply.json() if reply.text else None]
"""


@pytest.fixture
def guest(each_daemon):
    def call(verb, url, as_blob=False, **keywords):
        args = {"verb": verb, "url": url, "keywords": keywords, "as_blob": as_blob}
        return each_daemon.value(CALL, args=args)

    return call


@pytest.fixture
def chat(each_daemon):
    return f"{each_daemon.base}/objects/{each_daemon.chat}/chat/messages"


def message(daemon, message_id):
    return next(iter(daemon.records("chat_messages", filter={"id": message_id})), None)


def test_a_program_reads_and_writes_records(each_daemon, guest):
    config, base = each_daemon.address("agent_config"), each_daemon.base
    records = [{"id": "note", "fields": {"value": "a\0b \\u0000"}}]
    assert guest("post", f"{base}/upsert", body=json.dumps(config | {"records": records}))[0] == 200
    status, reply = guest("post", f"{base}/query", json=config | {"filter": {"id": "note"}})
    assert (status, reply["records"][0]["value"]) == (200, "a\ufffdb \\u0000")
    types = guest("get", f"{base}/types", params={"includeHidden": True})[1]["types"]
    assert "agent_config" in [row["xKey"] for row in types]


def test_the_store_is_the_store_by_each_name_of_localhost(each_daemon, guest):
    url = each_daemon.store_url.replace("127.0.0.1", "LOCALHOST") + each_daemon.base
    assert guest("get", url)[1]["id"] == each_daemon.space
    assert guest("delete", url).startswith("forbidden: a program may not")
    assert "is the store" in guest("delete", url.replace("LOCALHOST", "127.1"))


@pytest.mark.parametrize(
    ("body", "status"),
    [("{", 400), ("[]", 400), ("[" * 100_000, 400), ("1" * 2**21, 413)],
    ids=lambda value: str(value)[:3],
)
def test_a_bad_body_gets_the_stores_kind_of_refusal(each_daemon, guest, body, status):
    got, reply = guest("post", f"{each_daemon.base}/query", body=body)
    assert (got, reply["error"]["code"][:8]) == (status, "request.")


def test_secrets_are_refused_however_the_body_is_sent(each_daemon, guest):
    each_daemon.put("agent_secrets", "local.key.a", {"value": "hidden-value"})
    address = each_daemon.address("agent_secrets")
    text = json.dumps(address)
    harmless = json.dumps(each_daemon.address("agent_runs"))
    url = f"{each_daemon.base}/query"
    for keywords in [
        {"json": address},
        {"body": text},
        {"body": text, "as_blob": True},
        {"body": text.replace("secrets", "\\u0073ecrets").replace("objectId", "\\u006fbjectId")},
        {"body": f"{harmless[:-1]}, {text[1:]}"},
    ]:
        assert guest("post", url, **keywords).startswith("forbidden")
    status, reply = guest("post", url, body=f"{text[:-1]}, {harmless[1:]}")
    assert status == 200
    assert "hidden-value" not in json.dumps(reply)
    assert guest("post", url, body=harmless, params=address).startswith("TypeError")


def test_an_option_is_used_or_refused(each_daemon, guest):
    url = f"{each_daemon.base}/types"
    assert guest("get", url, headers={"Accept": "application/json"}, timeout=60)[0] == 200
    assert "no header 'If-Match'" in guest("get", url, headers={"If-Match": "1"})
    assert "no body" in guest("get", url, json={"includeHidden": True})


def test_what_is_the_hosts_stays_as_it_is(each_daemon, guest):
    base = each_daemon.base
    root = ok(each_daemon.store.get(f"{base}/bundles/bao%2Fv1"))["bundle"]["rootId"]
    triggers, runs = each_daemon.address("agent_triggers"), each_daemon.address("agent_runs")
    manifests = each_daemon.address("agent_manifests")
    aliases = "def main(args): return effect('runtime.get', {'key': 'overlays.aliases'})['value']"
    for verb, url, body in [
        ("delete", f"{base}/objects/{root}", None),
        ("post", f"{base}/properties/{runs['objectId']}/set/any", {"patch": {"type": "page"}}),
        ("post", f"{base}/types/{runs['dataset'].partition('_')[0]}/parts", {"key": "more"}),
        ("post", f"{base}/upsert", runs | {"records": [{"id": "run_1", "fields": {}}]}),
        ("post", f"{base}/upsert", manifests | {"records": [{"id": "a", "fields": {"text": ""}}]}),
        ("delete", f"{base}/objects/{manifests['objectId']}", None),
        ("post", f"{base}/delete-records", triggers | {"recordIds": ["chat-watch"]}),
        ("post", f"{base}/delete-records", triggers | {"recordIds": ["extraction"]}),
        ("post", f"/v1/spaces/{each_daemon.value(aliases)['agent']}/objects", {"type": "page"}),
    ]:
        assert guest(verb, url, json=body).startswith("forbidden"), url


def test_a_program_speaks_as_the_agent_and_changes_only_an_agents_words(each_daemon, guest, chat):
    mine = guest("post", chat, json={"text": "hello"})[1]["recordIds"][0]
    assert message(each_daemon, mine)["agent"] == {"name": "bao", "done": True}
    assert guest("patch", f"{chat}/{mine}", json={"text": "edited"})[0] == 200
    assert guest("delete", f"{chat}/{mine}")[0] == 200

    theirs = each_daemon.say("do not touch")
    assert guest("patch", f"{chat}/{theirs}", json={"text": "x"}).startswith("forbidden")
    assert guest("delete", f"{chat}/{theirs}").startswith("forbidden")
    assert message(each_daemon, theirs)["text"] == "do not touch"


def test_subscribing_is_refused_with_what_to_do_instead(each_daemon, guest):
    url = f"{each_daemon.base}/query/subscribe"
    assert "event trigger" in guest("post", url, json=each_daemon.address("agent_runs"))


def test_an_allowed_anyrt_port_still_refuses_a_program(start_daemon):
    with_port = start_daemon()
    host = with_port.control_url.removeprefix("http://")
    args = {"verb": "post", "url": f"http://{host}/run", "as_blob": False}
    keywords = {"json": {"source": "def main(args): pass"}, "headers": {"x-anyrt-guest": ""}}
    neighbour = start_daemon(f'http.allow = ["{host}"]')
    assert neighbour.value(CALL, args=args | {"keywords": keywords})[0] == 403


async def store_effects(agent, base):
    return http_effects(
        None, StoreGateway(agent, await protected_of(agent), parse_url(base), None, None)
    )


async def test_a_timeout_holds_for_the_store_too(tmp_path):
    class Stalled:
        async def request(self, *_, **__):
            await asyncio.Event().wait()

    write_settings(tmp_path)
    settings, base = load_settings(tmp_path / "anybao.toml"), "http://store.invalid"
    async with open_agent_space(settings, create=True) as agent:
        agent = replace(agent, client=Client(server := AnyServer(agent.client.transport)))
        effects = await store_effects(agent, base)
        server.inner, scope = Stalled(), Scope(run_id="run_1", blobs=Blobs(tmp_path))
        call = Call({"url": f"{base}/v1/spaces", "timeout": 0.01}, scope)
        with pytest.raises(EffectError, match=r"^URLError: the store: timed out"):
            await asyncio.wait_for(effects["http.get"].perform(call), 10)


class AnyServer:
    """The embedded store as an `any` server differs from it: no `once`, and keys in `push`."""

    def __init__(self, inner):
        self.inner = inner

    async def request(self, method, target, body=b"", *, once=None):
        reply = await self.inner.request(method, target, body)
        return Reply(reply.status, reply.body.replace(b'"ownRole"', b'"push":"key","ownRole"'))


@pytest.mark.parametrize(("embedded", "access"), [(True, IDEMPOTENT_WRITE), (False, WRITE)])
async def test_only_the_embedded_store_lets_a_write_be_repeated(tmp_path, embedded, access):
    write_settings(tmp_path)
    settings, base = load_settings(tmp_path / "anybao.toml"), "http://store.invalid/any"
    async with open_agent_space(settings, create=True) as agent:
        if not embedded:
            agent = replace(
                agent, client=Client(AnyServer(agent.client.transport)), can=Capabilities()
            )
        effects = await store_effects(agent, base)
        post, scope = effects["http.post"], Scope(run_id="run_1", blobs=Blobs(tmp_path))
        create = {"url": f"{base}/v1/spaces", "json": {"name": "new"}}
        assert await post.access(create) == access
        assert await post.access({"url": f"{base}/v1/spaces/{agent.space}/query"}) == READ
        made = [await post.perform(Call(create, scope)) for _ in range(2)]
        listed = await effects["http.get"].perform(Call({"url": create["url"]}, scope))
    assert listed["body"].count('"new"') == (1 if embedded else 2)
    assert "push" not in json.dumps([made, listed])
