"""Recognises calls to the models and search providers that the agent's config names. No I/O."""

from collections.abc import Iterator, Mapping

from anyrt.agent_space.keys import MODEL_ENTRIES
from anyrt.effects.base import EffectError
from anyrt.effects.http.request import Credential
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Json, Object

# How each endpoint takes its key: the header and the prefix.
KEY_FORMS = {
    "/v1/messages": ("x-api-key", ""),
    "/v1/complete": ("x-api-key", ""),
    "/chat/completions": ("authorization", "Bearer "),
    ":generateContent": ("x-goog-api-key", ""),
}
MODEL_PATHS = (*KEY_FORMS, "/v1/systemone")


def is_configured_model(url: Url, config: Mapping[str, Json]) -> bool:
    """Whether `url` is under the `base_url` of a model tier or a search provider."""
    return any(_serves(entry, url) for entry in _entries(config))


def is_model_call(url: Url, credential: Credential, config: Mapping[str, Json]) -> bool:
    """Whether this is a configured model, called with its own key in the way that it takes it."""
    form = credential.header.lower(), credential.prefix or ""
    return any(url.path.endswith(path) and form == KEY_FORMS[path] for path in KEY_FORMS) and any(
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
