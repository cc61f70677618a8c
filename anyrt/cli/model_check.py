"""One short call to the configured model, made as the agent makes it: by llm@v1, in the jail."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.secrets import Secret, Secrets
from anyrt.cli.common import has_store, open_agent_space
from anyrt.daemon.wiring import file_secrets, open_runner
from anyrt.deploy.resolve import FolderResolver
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.runs import RunRequest
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings

TIER = "llm.tier.codegen"
TIMEOUT_S = 120  # a local server may have to load its model first
PROBE = """
def main(args):
    message = {"role": "user", "parts": [{"type": "text", "text": "Say OK."}]}
    use("llm@v1").chat([message], max_tokens=16)
"""


async def check_model(settings: Settings, *, after_start: bool) -> str:
    """Say which model answered, or raise `AnyrtError` with how to mend it. Nothing is stored.

    `after_start` applies `[config]` and `.connectors.env` first, as a start of the daemon will.
    """
    values: Object = {}
    stored: dict[str, Secret] = {}
    if has_store(settings):
        async with open_agent_space(settings) as agent:
            values = await AgentConfig(agent.config).all()
            stored = {s.ref: s for s in await Secrets(agent.secrets, settings.secret_hosts).all()}
    config = AgentConfig(None, shadows=values | settings.config if after_start else values)
    tier = await config.get(TIER)
    ref = str(tier.get("api_key_ref")) if isinstance(tier, dict) else ""

    # A copy in memory, so that the check marks no row.
    secrets = Secrets(None, settings.secret_hosts)
    if (secret := stored.get(ref)) and secret.hosts and not secret.unconfirmed:
        await secrets.bind(ref, list(map(str, secret.hosts)))
    if secret and secret.value:
        await secrets.set(ref, secret.value)
    if after_start:
        await secrets.seed(file_secrets(settings, None))

    error = await _probe(settings, config, secrets)
    if error is None:
        return f"{tier['model']} answered at {tier['base_url']}"
    # Part of the text is the provider's, and this goes to a terminal.
    cause = "".join(c if c.isprintable() else " " for c in error["message"])
    if cause.startswith("SecretMissing"):
        raise AnyrtError(f"no key is stored; run `anyrt init`, or `anyrt secret set {ref}`")
    if cause.startswith(("forbidden", "secret_")):
        raise AnyrtError(cause)  # these say how to mend themselves
    if (await secrets.get(ref)).status == "rejected":
        raise AnyrtError(f"{cause}; store another key with `anyrt secret set {ref}`")
    raise AnyrtError(f"{cause}; check the server and {TIER}, or run `anyrt init`")


async def _probe(settings: Settings, config: AgentConfig, secrets: Secrets) -> Object | None:
    request = RunRequest(
        program="check@v1", origin="cli", source=PROBE, limits={"timeoutS": TIMEOUT_S}
    )
    with tempfile.TemporaryDirectory() as traces:
        async with (
            Sandbox() as sandbox,
            open_runner(
                replace(settings, paths=replace(settings.paths, traces=Path(traces))),
                sandbox,
                agent=None,
                config=config,
                secrets=secrets,
                resolver=FolderResolver(SHIPPED / "programs"),
            ) as runner,
        ):
            return (await runner.start(request).result()).error
