"""What a tier's config row means: its backend, its model's traits, and how to reach it."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .errors import ConfigError

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect

Object = dict[str, Any]

_FIELDS = (
    *("provider", "model", "base_url", "api_key_ref", "backend", "profile", "traits"),
    *("stream", "timeout", "backoff", "options"),
)
# provider: (the header for its key, the key's prefix)
_PROVIDERS = {"anthropic": ("x-api-key", ""), "openai-compat": ("Authorization", "Bearer ")}
_HOSTS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "openrouter.ai": "openrouter",
    "generativelanguage.googleapis.com": "gemini",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.together.xyz": "together",
    "api.together.ai": "together",
}
# These can be silent for minutes while they read a prompt, which an idle timeout would cut.
_LOCAL = ("vllm", "llamacpp", "ollama")
_BACKENDS = (*dict.fromkeys(_HOSTS.values()), "generic", *_LOCAL)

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


def settings(tier: str) -> Object:
    key = f"llm.tier.{tier}"
    try:
        return _resolve(effect("config.get", {"key": key})["value"])
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None
    except EffectError as error:
        if error.type != "ConfigError":
            raise
        raise ConfigError(error.message) from None


def _resolve(row: Any) -> Object:
    """Check a tier and fill in its defaults. Raises ValueError naming the field at fault."""
    if not isinstance(row, dict):
        raise ValueError("a tier is {provider, model, base_url, api_key_ref}")
    hint = "What the provider is to be sent, such as a temperature, goes in options"
    check_keys(row, _FIELDS, "the tier", hint)
    provider = _one_of("provider", row.get("provider"), tuple(_PROVIDERS))
    model = _field(row, "model", str, "").strip()
    if not model:
        raise ValueError("model is missing")
    base_url = _field(row, "base_url", str, "").strip().rstrip("/")
    url = urlsplit(base_url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError(f"base_url must start with http:// or https://, not {base_url!r}")

    by_host = "anthropic" if provider == "anthropic" else _HOSTS.get(url.hostname, "generic")
    backend = _one_of("backend", row.get("backend") or by_host, _BACKENDS)
    by_model = next(n for n, p in _PROFILES.items() if any(w in model.lower() for w in p[0]))
    profile = _one_of("profile", row.get("profile") or by_model, tuple(_PROFILES))
    stream = _field(row, "stream", bool, backend not in _LOCAL)
    backoff = _field(row, "backoff", list, [1, 4])
    if not all(_is_number(wait, 0) for wait in backoff):
        raise ValueError("backoff must be a list of seconds")

    header, prefix = _PROVIDERS[provider]
    limits = _timeouts(row.get("timeout"))
    transport = {"stream": True, "timeout": limits} if stream else {"timeout": limits["total"]}
    if ref := _field(row, "api_key_ref", str, ""):
        about = {"label": f"API key for {url.netloc}", "hosts": [url.netloc]}
        transport["credential"] = {"ref": ref, "header": header, "prefix": prefix, "about": about}
    return {
        "provider": provider,
        "model": model,
        "base_url": base_url,
        "backend": backend,
        "profile": profile,
        "traits": _traits(profile, _field(row, "traits", dict, {})),
        "stream": stream,
        "backoff": backoff,
        "options": _field(row, "options", dict, {}),
        "transport": transport,
        "timeout_s": limits["total"],
    }


def _traits(profile: str, own: Object) -> Object:
    traits = {**_GENERIC, **_PROFILES[profile][1], **own}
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
    if traits["max_output"] > traits["context_window"] // 2:
        raise ValueError("traits.max_output must leave half of context_window for the prompt")
    return traits


def _timeouts(timeout: Any) -> Object:
    given = {} if timeout is None else timeout if isinstance(timeout, dict) else {"total": timeout}
    limits = {"idle": 60, "total": 900, **given}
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
