"""Recognises calls to the models and search providers that the agent's config names. No I/O."""

from collections.abc import Mapping

from anyrt.agent_space.keys import MODEL_ENTRIES
from anyrt.agent_space.manifest import Endpoint, shipped_manifest
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import EffectError
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Json, Object


def endpoints_of(agent: AgentSpace | None) -> Mapping[str, Endpoint]:
    """By the end of their paths."""
    declared = agent.manifests.agent if agent else shipped_manifest().agent
    assert declared
    return declared.endpoints


def endpoint_at(url: Url, agent: AgentSpace | None) -> Endpoint | None:
    """The kind of model endpoint that the agent's manifest takes this path for."""
    return next((v for path, v in endpoints_of(agent).items() if url.path.endswith(path)), None)


def model_entries(config: Mapping[str, Json]) -> list[Object]:
    """The model tiers and the search providers."""
    return [v for k, v in config.items() if k.startswith(MODEL_ENTRIES) and isinstance(v, dict)]


def serves(entry: Object, url: Url) -> bool:
    """Whether `url` is under the entry's `base_url`."""
    try:
        base = parse_url(str(entry.get("base_url")))
    except EffectError:
        return False
    return base.origin == url.origin and url.path.startswith(base.path.rstrip("/") + "/")
