"""Recognises calls to the models and search providers that the agent's config names. No I/O."""

from collections.abc import Iterator, Mapping

from anyrt.agent_space.keys import MODEL_ENTRIES
from anyrt.agent_space.manifest import Endpoint, shipped_manifest
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import EffectError
from anyrt.effects.http.request import Credential
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Json, Object


def endpoint_at(url: Url, agent: AgentSpace | None) -> Endpoint | None:
    """The kind of model endpoint that the agent's manifest takes this path for."""
    declared = agent.manifests.agent if agent else shipped_manifest().agent
    assert declared
    return next((v for path, v in declared.endpoints.items() if url.path.endswith(path)), None)


def is_configured_model(url: Url, config: Mapping[str, Json]) -> bool:
    """Whether `url` is under the `base_url` of a model tier or a search provider."""
    return any(_serves(entry, url) for entry in _entries(config))


def is_model_call(
    url: Url, credential: Credential, config: Mapping[str, Json], endpoint: Endpoint | None
) -> bool:
    """Whether this is a configured model, called with its own key in the way that it takes it."""
    return endpoint == Endpoint(credential.header.lower(), credential.prefix or "") and any(
        entry.get("api_key_ref") == credential.ref and _serves(entry, url)
        for entry in _entries(config)
    )


def names_key(config: Mapping[str, Json], ref: str) -> bool:
    return any(entry.get("api_key_ref") == ref for entry in _entries(config))


def _entries(config: Mapping[str, Json]) -> Iterator[Object]:
    return (v for k, v in config.items() if k.startswith(MODEL_ENTRIES) and isinstance(v, dict))


def _serves(entry: Object, url: Url) -> bool:
    try:
        base = parse_url(str(entry.get("base_url")))
    except EffectError:
        return False
    return base.origin == url.origin and url.path.startswith(base.path.rstrip("/") + "/")
