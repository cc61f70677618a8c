"""Call a language model: one message shape for every provider.

A message is {role: "user" | "assistant", parts}; the commonest part is
{type: "text", text}. A tier (codegen, classify, vision) names the config key
llm.tier.<tier>; one that is not set uses codegen. Use classify for cheap bulk work.
"""

from typing import TYPE_CHECKING, Any

from . import dispatch, tiers
from .backends import BACKENDS
from .errors import ConfigError as ConfigError
from .errors import ContextOverflow as ContextOverflow
from .errors import CutOff as CutOff
from .errors import IncompleteReply as IncompleteReply
from .errors import LlmError as LlmError
from .errors import UnsupportedMedia as UnsupportedMedia
from .exchange import WITHHELD as WITHHELD
from .messages import checked, checked_tool
from .sizes import clip as clip
from .sizes import tokens as tokens
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import blob, span, use

__any_tool__ = True
__all__ = ["chat", "clip", "profile", "read", "text_of", "tokens", "whole_text"]


@span("llm.chat", kind="getter", label="Asking a model")
def chat(
    messages: list[Object],
    system: str = "",
    tier: str = "codegen",
    tools: list[Object] | None = None,
    max_tokens: int | None = None,
) -> Object:
    """Get one reply: {parts, stop: "done" | "tool" | "length", usage, model, backend}.

    Parts: text {text}; tool_call {id, name, args, error?}; tool_result {call_id, content,
    is_error}; thinking {text?, provider_state?}, to be sent back unchanged; file {media_type,
    data (base64 or a blob), name?}. A tool is {name, description, input_schema?}.
    usage is {in, out, cacheRead, cacheWrite}, and `in` leaves cached tokens out.
    Raises LlmError (kind, advice, status, body), ConfigError or UnsupportedMedia; a missing
    key raises EffectError("SecretMissing: ...").
    """
    settings = tiers.settings(tier)
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"max_tokens must be at least 1, or None, not {max_tokens!r}")
    request = {
        "messages": checked(messages),
        "system": system,
        "tools": [checked_tool(tool) for tool in tools or ()],
        "max_tokens": max_tokens,
    }
    return dispatch.send(settings, request)


@span(kind="getter", label="Having a model read a file")
def read(
    file: Any,
    prompt: str,
    tier: str = "vision",
    system: str = "",
    max_tokens: int | None = None,
    space: Any = None,
) -> str:
    """Ask about an image, PDF or text file; gives text.

    `file` is `any://f/<space>/<id>`, a file's id with `space`, a blob (such as a response's
    .blob), or {mime, data (base64), name?}.
    """
    if isinstance(file, str):
        if not (space or file.startswith("any://f/")):
            raise ValueError("give a blob, any://f/<space>/<id>, or a file id with space=")
        file = use("any@v1").file_content(space, file)
    if not isinstance(file, dict) or blob.is_ref(file):
        content = blob.of(file)
        file = {"mime": content.mime, "data": content}
    part = {"type": "file", "media_type": file["mime"], "data": file.get("blob", file.get("data"))}
    if file.get("name"):
        part["name"] = file["name"]
    parts = [part, {"type": "text", "text": prompt}]
    reply = chat([{"role": "user", "parts": parts}], system, tier, None, max_tokens)
    if reply["stop"] == "length" and max_tokens is None:
        raise CutOff(text_of(reply))
    return text_of(reply)


@span(kind="getter")
def profile(tier: str = "codegen") -> Object:
    """Tell what a tier resolves to: {tier, profile, backend, model, local, fallback, traits}."""
    settings = tiers.settings(tier)
    keys = ("tier", "profile", "backend", "model", "local", "fallback", "traits")
    return {key: settings[key] for key in keys}


def text_of(reply: Object) -> str:
    """Join the text parts of a reply or message."""
    return "\n\n".join(part["text"] for part in reply["parts"] if part["type"] == "text").strip()


def whole_text(reply: Object) -> str:
    """As text_of, but raise CutOff if the output limit or a filter ended the reply."""
    text = text_of(reply)
    if reply.get("stop") == "length" or text.endswith(WITHHELD):
        raise CutOff(text)
    return text


def explain(error: BaseException) -> str | None:
    """A sentence for a person, with a next step; None if the error is not about a model."""
    if isinstance(error, LlmError):
        return error.advice
    if isinstance(error, ConfigError):
        return f"The model is not set up correctly ({error}). Correct that, or run `anyrt init`."
    if isinstance(error, UnsupportedMedia):
        return f"The model cannot read this file ({error}). Convert it and ask again."
    return None


def backends() -> dict[str, Object]:
    """The known providers by name, each {label, provider, base_url, local, model}."""
    usual = {
        "label": "",
        "provider": "openai-compat",
        "base_url": None,
        "local": False,
        "model": None,
    }
    return {
        name: {key: row.get(key, value) for key, value in usual.items()}
        for name, row in BACKENDS.items()
        if row
    }


@span(kind="getter")
def models(tier: str | Object = "codegen") -> list[Object]:
    """List the models at a tier's server, each {id, context_window}. `tier` may be a row."""
    from . import discovery

    return discovery.models(_settings(tier))


@span(kind="getter")
def discover(tier: str | Object = "codegen") -> Object:
    """Ask a tier's server for {backend, context_window, max_output}; None where it is silent."""
    from . import discovery

    return discovery.discover(_settings(tier))


def _settings(tier: str | Object) -> Object:
    if isinstance(tier, str):
        return tiers.settings(tier)
    return tiers.resolve("codegen", {**tier, "model": tier.get("model") or "the model"})
