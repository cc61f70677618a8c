"""Reach MCP servers from a command, in the way that the daemon would."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from anyrt.cli.common import is_served
from anyrt.cli.saved import SavedConfig, SavedSecrets, reader
from anyrt.cli.sign_ins import stored_tokens
from anyrt.daemon.wiring import file_secrets, make_oauth
from anyrt.effects.base import Call, EffectError, Scope
from anyrt.effects.mcp.effects import Mcp
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.traces.blobs import Blobs


@dataclass(frozen=True)
class Tester:
    """Its calls raise `AnyrtError`."""

    mcp: Mcp
    scope: Scope

    async def perform(self, effect: str, **payload: object) -> Object:
        try:
            output: Object = await self.mcp.effects()[effect].perform(Call(payload, self.scope))
        except EffectError as error:
            raise AnyrtError(error.message) from None
        if "error" in output:
            raise AnyrtError(f"MCP server {payload['server']}: {output['error']}")
        return output

    async def tools(self, server: str) -> list[Object]:
        return list((await self.perform("mcp.tools", server=server))["tools"])

    async def summary(self, server: str) -> str:
        return counted(server, await self.tools(server))


def counted(server: str, tools: list[Object]) -> str:
    return f"{server} answers, with {len(tools)} tool{'s' * (len(tools) != 1)}"


@asynccontextmanager
async def open_tester(settings: Settings) -> AsyncIterator[Tester]:
    saved = reader(settings)
    keys = {} if is_served(settings) else file_secrets(settings, None)
    secrets, config = SavedSecrets(saved, keys, settings), SavedConfig(saved, {}, {}, ())
    with tempfile.TemporaryDirectory() as folder:
        async with (
            stored_tokens(settings, {}, None) as storage,
            aclosing(make_oauth(settings, storage)) as oauth,
            aclosing(Mcp(settings, None, None, secrets, config, oauth)) as mcp,
        ):
            yield Tester(mcp, Scope(run_id="cli", origin="cli", blobs=Blobs(Path(folder))))
