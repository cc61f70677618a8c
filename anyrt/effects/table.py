"""The effects that need no network."""

from pathlib import Path

from anyrt.agent_space.config import AgentConfig
from anyrt.effects.base import Call, Effect, EffectError
from anyrt.effects.basic import STANDALONE, StatusLine, config_effects, host_effects
from anyrt.effects.trace import trace_effects
from anyrt.protocol.values import Json, Object

_NOT_SUPPORTED = {
    "OAuth; store a token with `anyrt secret set`": (
        "oauth.connect",
        "oauth.status",
        "oauth.disconnect",
        "oauth.refresh",
    ),
    "shell effects": ("sh.run", "fs.read", "fs.list", "fs.write", "fs.edit"),
}


def _refusing(type_: str, message: str) -> Effect:
    async def refuse(call: Call) -> Json:
        raise EffectError(type_, message)

    return Effect(refuse)


def basic_effects(
    *, config: AgentConfig, runtime: Object, status_line: StatusLine | None, traces: Path
) -> dict[str, Effect]:
    return {
        **STANDALONE,
        **host_effects(runtime, status_line),
        **config_effects(config),
        **trace_effects(traces),
        **{
            name: _refusing("not_supported", f"{name}: anyrt has no {what}")
            for what, names in _NOT_SUPPORTED.items()
            for name in names
        },
    }
