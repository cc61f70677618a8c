"""One short call to the configured model, made as the agent makes it: by llm@v1, in the jail."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from anyrt.agent_space.manifest import SHIPPED
from anyrt.cli.saved import SavedConfig, SavedSecrets, reader
from anyrt.daemon.wiring import file_secrets, open_runner
from anyrt.deploy.resolve import FolderResolver
from anyrt.protocol.errors import AnyrtError
from anyrt.runs import RunRequest
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings

TIER = "llm.tier.codegen"
TIMEOUT_S = 120  # a local server may have to load its model first
PROBE = """
def main(args):
    message = {"role": "user", "parts": [{"type": "text", "text": "Say OK."}]}
    try:
        use("llm@v1").chat([message], max_tokens=16)
    except EffectError as error:
        return {"type": error.type, "message": str(error)}
"""


async def check_model(settings: Settings, *, after_start: bool) -> str:
    """Say which model answered, or raise `AnyrtError` with how to mend it. Nothing is stored.

    `after_start` applies `[config]` and `.connectors.env` first, as a start of the daemon will.
    """
    saved = reader(settings)
    config = SavedConfig(saved, {}, settings.config if after_start else {}, ())
    secrets = SavedSecrets(saved, file_secrets(settings, None) if after_start else {}, settings)
    tier = await config.get(TIER)
    request = RunRequest(
        program="check@v1", origin="cli", source=PROBE, limits={"timeoutS": TIMEOUT_S}
    )
    with tempfile.TemporaryDirectory() as traces:
        async with (
            Sandbox() as sandbox,
            open_runner(
                replace(settings, paths=replace(settings.paths, traces=Path(traces))),
                sandbox,
                config=config,
                secrets=secrets,
                resolver=FolderResolver(SHIPPED / "programs"),
            ) as runner,
        ):
            run = runner.start(request)
            result = await run.result()
    if not (error := result.error or result.value):
        return f"{tier['model']} answered at {tier['base_url']}"

    # Part of the text is the provider's, and this goes to a terminal.
    cause = "".join(c if c.isprintable() else " " for c in error["message"])
    if ref := next(iter(run.scope.wanted_secrets), None):  # the key is missing, or was refused
        if error["type"] == "SecretMissing":
            raise AnyrtError(f"no key is stored; run `anyrt init`, or `anyrt secret set {ref}`")
        raise AnyrtError(f"{cause}; store another key with `anyrt secret set {ref}`")
    if error["type"].startswith(("forbidden", "secret_")):
        raise AnyrtError(cause)  # these say how to mend themselves
    raise AnyrtError(f"{cause}; check the server and {TIER}, or run `anyrt init`")
