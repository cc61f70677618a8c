"""anyrt as an MCP server, called by the SDK's own client."""

import asyncio
import base64

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.mcp.support import answer, questions
from tests.support.daemon import ANYRT, Daemon, ok
from tests.support.provider import say
from tests.support.replay import assert_replays
from tests.support.wait import until
from tests.support.web import Web

SHOP = '''
"""Order from the shop."""
from datetime import date, timedelta
from typing import Literal
__any_tool__ = True

@span(kind="getter")
def price(item: Literal["tea", "jam"], count: int = 1, notes: list[str] | None = None):
    """What it costs."""
    return {"eur": 4.5 * count}

@span(kind="mutator")
def order(url: str):
    return http.post(url, json={}).status

@span(kind="getter")
async def due(day: date, /, days: int = 1):
    return {"ok": days > 0, "day": day + timedelta(days)}

def helper(): pass
'''


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, module_provider, web):
    toml = "permissions.allow = []\n" + module_provider.toml()
    toml = toml.replace('allow = ["', f'allow = ["{web.host}", "', 1)
    with Daemon(tmp_path_factory.mktemp("mcp"), toml) as daemon:
        daemon.deploy({"shop@v1": SHOP})
        yield daemon


async def call(daemon, tool, **arguments):
    async with Client(f"{daemon.control_url}/mcp") as client:
        return await client.call_tool(tool, arguments)


async def test_run_python_gives_prints_the_last_value_errors_and_pictures(daemon):
    done = await call(daemon, "run_python", code="print('a')\n6 * 7")
    assert (done.content[0].text, done.is_error) == ("a\n42", False)
    failed = await call(daemon, "run_python", code="print('a')\n1 / 0")
    assert failed.is_error
    assert failed.content[0].text.startswith("a\nTraceback")
    picture = await call(daemon, "run_python", code="blob.from_bytes(b'x', 'image/png')")
    assert base64.b64decode(picture.content[1].data) == b"x"
    assert "code" in (await call(daemon, "run_python", source="1")).content[0].text


async def test_deployed_tools_have_schemas_from_their_signatures(daemon):
    async with Client(f"{daemon.control_url}/mcp") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("shop_helper")
    assert set(tools) == {"run_python", "ask_agent", "search_memory"} | {
        f"shop_{name}" for name in ("due", "order", "price")
    }
    price = tools["shop_price"]
    assert (price.description, price.annotations.read_only_hint) == ("What it costs.", True)
    assert price.input_schema["required"] == ["item"]
    assert price.input_schema["properties"] == {
        "item": {"enum": ["tea", "jam"]},
        "count": {"type": "integer", "default": 1},
        "notes": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
    }
    assert (await call(daemon, "shop_price", item="tea", count=2)).content[0].text == '{"eur": 9.0}'


async def test_a_call_is_checked_and_converted_by_the_signature(daemon):
    assert "2027-01-06" in (await call(daemon, "shop_due", day="2027-01-05")).content[0].text
    assert (await call(daemon, "shop_due", day="2027-01-05", days=0)).is_error
    for wrong in ({"count": "2"}, {"count": True}, {"item": "rum"}, {"notes": [1]}):
        refused = await call(daemon, "shop_price", **{"item": "tea"} | wrong)
        assert f"{next(iter(wrong))} must fit" in refused.content[0].text


async def test_the_agent_answers_with_its_memory_and_posts_nothing(daemon, provider):
    daemon.value("def main(args): use('agent:memory@v1').memory().add('fact', 'Ada drinks tea')")
    assert "Ada drinks tea" in (await call(daemon, "search_memory", query="tea")).content[0].text
    provider.script(say("Tea."))
    before = daemon.messages()
    assert (await call(daemon, "ask_agent", message="What does Ada drink?")).content[
        0
    ].text == "Tea."
    assert "Ada drinks tea" in provider.requests[0].text
    assert daemon.messages() == before


async def test_over_standard_input_too_a_deployed_tool_is_confined(daemon, web):
    server = StdioServerParameters(command=ANYRT, args=["mcp", "serve"], cwd=daemon.folder)
    async with Client(server) as client:
        assert (await client.call_tool("run_python", {"code": "1 + 1"})).content[0].text == "2"
        ordering = client.call_tool("shop_order", {"url": f"{web.url}/say"})
        result, question = await asyncio.gather(ordering, asyncio.to_thread(answer, daemon, "deny"))
        ordering = asyncio.ensure_future(client.call_tool("shop_order", {"url": f"{web.url}/say"}))
        await asyncio.to_thread(until, lambda: questions(daemon))
        ordering.cancel()
        await asyncio.to_thread(until, lambda: not questions(daemon))
    assert f"POST {web.url}/say" in question["text"]
    assert result.is_error
    assert "permission_denied" in result.content[0].text
    assert web.seen == []


async def test_standard_input_refuses_a_space_that_the_daemon_does_not_serve(daemon):
    args = ["mcp", "serve", "--space", "other"]
    async with Client(StdioServerParameters(command=ANYRT, args=args, cwd=daemon.folder)) as client:
        with pytest.raises(MCPError, match="nobody answers in other"):
            await client.list_tools()


async def test_a_run_ends_when_its_client_leaves_and_all_replay(daemon):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await call(daemon, "run_python", code="import time; time.sleep(600)")
    while ok(daemon.control.get("/runs"))["live"]:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await asyncio.to_thread(assert_replays, daemon)


def test_a_web_page_cannot_call_it(daemon):
    reply = daemon.control.post("/mcp", json={}, headers={"origin": "https://example.com"})
    assert reply.status_code == httpx2.codes.FORBIDDEN
