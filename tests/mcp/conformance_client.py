"""The client that the conformance suite starts: call every tool, and sign in when asked to."""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import aclosing
from pathlib import Path

import httpx2
import tomlkit

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.daemon.wiring import make_oauth
from anyrt.effects.base import Call, EffectError, Scope
from anyrt.effects.http.addresses import Reach
from anyrt.effects.mcp.effects import Mcp
from anyrt.oauth.tokens import Storage
from anyrt.settings.load import load_settings
from anyrt.traces.blobs import Blobs

# The suite's provider has a port of its own, which `http.allow` cannot know beforehand.
Reach.permits = lambda self, host, port, address: address.is_loopback


async def main(url, folder):
    context, secrets = (
        json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")),
        Secrets(None, {}),
    )
    entry = {"url": url}
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True) as browser:
        if "client_id" in context:
            about = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
            (issuer,) = (await browser.get(about)).json()["authorization_servers"]
            entry["oauth"] = {"issuer": issuer, "client_id": context["client_id"]}
            await secrets.set("connector.oauth.mcp.a.client_secret", context["client_secret"])
        (folder / "anybao.toml").write_text(tomlkit.dumps({"mcp": {"servers": {"a": entry}}}))
        settings = load_settings(folder / "anybao.toml")
        oauth, scope = (
            make_oauth(settings, Storage(secrets)),
            Scope(run_id="a", blobs=Blobs(folder)),
        )
        mcp = Mcp(settings, None, None, secrets, AgentConfig(None), oauth)

        async def perform(effect, **payload):
            for _ in range(3):
                try:
                    return await mcp.effects()[effect].perform(
                        Call({"server": "a", **payload}, scope)
                    )
                except EffectError as error:
                    if error.type != "not_connected":
                        raise
                (await browser.get((await oauth.begin("mcp.a")).address)).raise_for_status()
            sys.exit("it keeps asking for a sign-in")

        async with aclosing(oauth), aclosing(mcp):
            for tool in (await perform("mcp.tools"))["tools"]:
                arguments = dict.fromkeys(tool["inputSchema"].get("properties", ()), 1)
                assert (await perform("mcp.call", tool=tool["name"], arguments=arguments))["ok"]


with tempfile.TemporaryDirectory() as name:
    asyncio.run(main(sys.argv[1], Path(name)))
