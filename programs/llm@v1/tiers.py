"""What a tier's config row means: its backend, its model's traits, and how to reach it."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .backends import BACKENDS, backend_at, quirks
from .backends import Object as Object
from .errors import ConfigError

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect

_MAIN = "codegen"
_FIELDS = (
    *("provider", "model", "base_url", "api_key_ref", "backend", "profile", "traits"),
    *("stream", "timeout", "backoff", "options", "headers", "fallback"),
)
_WIRES = {"anthropic": "anthropic", "openai-compat": "chat", "openai-responses": "responses"}
# A header with one of these in its name carries a key, or says where the request goes.
_RESERVED_HEADERS = ("authorization", "api-key", "cookie", "host", "forwarded")
# These run only at their makers, so a server on this machine that has one is a paid gateway.
_HOSTED_ONLY = ("claude", "gemini", "grok", "gpt-4", "gpt-5", "gpt-6")

_GENERIC: Object = {
    "context_window": 128_000,
    "max_output": 8192,
    "tool_mode": "native",
    "prompt_style": "full",
    "instructions_at": "system",
    "malformed_retries": 2,
}
_CHOICES = {
    "tool_mode": ("native", "fenced", "xml"),
    "prompt_style": ("full", "compact"),
    "instructions_at": ("system", "last_user"),
}
_LEAST = {"context_window": 1024, "max_output": 1, "malformed_retries": 0}
_SMALL = {"tool_mode": "fenced", "prompt_style": "compact"}
# profile: (words in a model's name that choose it, traits unlike the generic ones)
_PROFILES: dict[str, tuple[tuple[str, ...], Object]] = {
    "claude": (("claude",), {"context_window": 200_000, "max_output": 32_768}),
    "gpt": (("gpt",), {"max_output": 16_384}),
    "gemini": (("gemini",), {"context_window": 1_000_000, "max_output": 65_536}),
    "gemma": (("gemma",), {**_SMALL, "context_window": 32_768, "instructions_at": "last_user"}),
    "small": (("smollm",), {**_SMALL, "context_window": 8192, "max_output": 1024}),
    "generic": (("",), {}),
}


def settings(tier: str, *, must_be_set: bool = False) -> Object:
    """The settings of a tier, or of `codegen` if the user has not set that tier."""
    row = _row(tier)
    if tier != _MAIN and row is None and not must_be_set:
        return settings(_MAIN)
    if row is None:
        raise ConfigError(f'no config value for "llm.tier.{tier}"')
    if tier != _MAIN and _is_default(tier, row):
        main = settings(_MAIN)
        if main["base_url"].removesuffix("/v1") != row["base_url"]:
            return main
        account = {"api_key_ref": main["api_key_ref"], "headers": main["headers"]}
        return {**resolve(tier, {**row, **account}), "fallback": main["fallback"]}
    return resolve(tier, row)


def _row(tier: str) -> Any:
    try:
        return effect("config.get", {"key": f"llm.tier.{tier}"})["value"]
    except EffectError as error:
        if error.type != "ConfigError":
            raise
        if error.message.startswith("no config value"):
            return None
        raise ConfigError(error.message) from None


def _is_default(tier: str, row: Any) -> bool:
    defaults = effect("runtime.get", {"key": "config.defaults"})["value"]
    return bool(row == defaults.get(f"llm.tier.{tier}"))


def resolve(tier: str, row: Any) -> Object:
    """Check a tier's row and fill in its defaults, with the quirks of its backend."""
    try:
        return _resolve(tier, row)
    except ValueError as error:
        raise ConfigError(f"llm.tier.{tier}: {error}") from None


def _resolve(tier: str, row: Any) -> Object:
    if not isinstance(row, dict):
        raise ValueError("a tier is {provider, model, base_url, api_key_ref}")
    hint = "What the provider is to be sent, such as a temperature, goes in options"
    check_keys(row, _FIELDS, "the tier", hint)
    wire = _WIRES[_one_of("provider", row.get("provider"), tuple(_WIRES))]
    model = _field(row, "model", str, "").strip()
    if not model:
        raise ValueError("model is missing")
    base_url, _, query = _field(row, "base_url", str, "").strip().partition("?")
    url = urlsplit(base_url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError(f"base_url must start with http:// or https://, not {base_url!r}")

    found = backend_at(url.hostname, url.port)
    is_unknown = (row.get("backend") or found) == "generic"
    if wire == "anthropic" and not BACKENDS[found].get("local"):
        found = "anthropic"
    backend = _one_of("backend", row.get("backend") or found, tuple(BACKENDS))
    known = quirks(backend, model)
    by_model = next(n for n, p in _PROFILES.items() if any(w in model.lower() for w in p[0]))
    profile = _one_of("profile", row.get("profile") or by_model, tuple(_PROFILES))
    backoff = _field(row, "backoff", list, None)
    if not all(_is_number(wait, 0) for wait in backoff or ()):
        raise ValueError("backoff must be a list of seconds")
    fallback = _field(row, "fallback", str, "").removeprefix("llm.tier.")
    if fallback == tier:
        raise ValueError("fallback must name another tier")
    own_traits, key_ref = _field(row, "traits", dict, {}), _field(row, "api_key_ref", str, "")
    may_be_local = is_unknown and not key_ref
    return {
        **known,
        "tier": tier,
        "row": row,
        "wire": wire,
        "model": model,
        "base_url": base_url.rstrip("/"),
        "query": query,
        "server": url.netloc.rpartition("@")[2],
        "api_key_ref": key_ref,
        "headers": _headers(_field(row, "headers", dict, {})),
        "backend": backend,
        "local": known.get("local", may_be_local and _runs_here(url.hostname, model)),
        "profile": profile,
        "traits": _traits(profile, known, own_traits),
        "own_traits": own_traits,
        "stream": _field(row, "stream", bool, True),
        "timeout": _timeouts(row.get("timeout")),
        "backoff": backoff,
        "fallback": fallback or None,
        "options": _field(row, "options", dict, {}),
    }


def _runs_here(host: str, model: str) -> bool:
    """Whether the model runs on this machine or its network."""
    if any(word in model.lower() for word in _HOSTED_ONLY):
        return False
    if ":" in host or host.replace(".", "").isdecimal():
        from ipaddress import ip_address

        return not ip_address(host).is_global
    return "." not in host or host.endswith((".localhost", ".local", ".internal", ".lan"))


def _headers(given: Object) -> dict[str, str]:
    for name, value in given.items():
        if any(word in name.lower() for word in _RESERVED_HEADERS):
            raise ValueError(f"headers cannot set {name!r}: use api_key_ref and base_url")
        if not (isinstance(value, str) and value.isprintable()):
            raise ValueError(f"headers must hold one line of text for {name!r}")
    return {name.lower(): value for name, value in given.items()}


def _traits(profile: str, backend: Object, own: Object) -> Object:
    served = {name: backend[name] for name in _GENERIC if name in backend}
    traits = {**_GENERIC, **_PROFILES[profile][1], **served, **own}
    for name, value in own.items():
        _one_of("a trait", name, tuple(_GENERIC))
        if name in _CHOICES:
            _one_of(f"traits.{name}", value, _CHOICES[name])
        elif not _is_number(value, _LEAST[name]):
            raise ValueError(f"traits.{name} must be a number, at least {_LEAST[name]}")
        else:
            traits[name] = int(value)
    if "max_output" not in own:
        traits["max_output"] = min(traits["max_output"], traits["context_window"] // 4)
    elif served and "context_window" not in own:  # the user cannot have known of so small a window
        traits["max_output"] = min(traits["max_output"], traits["context_window"] // 2)
    if traits["max_output"] > traits["context_window"] // 2:
        raise ValueError("traits.max_output must leave half of context_window for the prompt")
    return traits


def _timeouts(timeout: Any) -> Object:
    given = {} if timeout is None else timeout if isinstance(timeout, dict) else {"total": timeout}
    limits = {"idle": 600, "total": 900, **given}
    if len(limits) > 2 or not all(_is_number(value, 0.001) for value in limits.values()):
        raise ValueError("timeout must be seconds, or {idle, total}")
    return limits


def _field(row: Object, name: str, kind: type, default: Any) -> Any:
    value = row.get(name)
    if value is None:
        return default
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be a {kind.__name__}, not {value!r}")
    return value


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return str(value)


def _is_number(value: Any, least: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= least
