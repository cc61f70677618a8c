"""Call a language model: one message shape for every provider.

A message is {role: "user" | "assistant", parts}; the commonest part is
{type: "text", text}. A tier (codegen, classify, vision) names the config key
llm.tier.<tier>. Use classify for cheap bulk work.
"""

import base64
import json
from typing import TYPE_CHECKING, Any

from . import exchange, tiers
from .errors import ConfigError as ConfigError
from .errors import ContextOverflow as ContextOverflow
from .errors import CutOff as CutOff
from .errors import IncompleteReply as IncompleteReply
from .errors import LlmError as LlmError
from .errors import UnsupportedMedia as UnsupportedMedia
from .sizes import clip as clip
from .sizes import tokens as tokens
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, blob, check_keys, span, use

__any_tool__ = True

WITHHELD = "[The model's provider stopped this answer.]"  # ends a reply that a filter stopped

_MEDIA = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")
# A part's type: the fields that it needs, and those that it may have.
_PART_FIELDS: dict[Any, tuple[dict[str, type], list[str]]] = {
    "text": ({"text": str}, []),
    "tool_call": ({"id": str, "name": str, "args": dict}, ["error"]),
    "tool_result": ({"call_id": str, "content": str}, ["is_error"]),
    "thinking": ({}, ["text"]),
    "file": ({"media_type": str, "data": object}, ["name"]),
}
# A reply may be sent back whole, with a role added.
_MESSAGE_KEYS = ("role", "parts", "stop", "usage", "model", "backend")


@span("llm.chat", kind="getter")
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
    Raises LlmError (status, body), ConfigError or UnsupportedMedia; a missing key raises
    EffectError("SecretMissing: ...").
    """
    settings = tiers.settings(tier)
    traits = settings["traits"]
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"max_tokens must be at least 1, or None, not {max_tokens!r}")
    settings["max_tokens"] = max_tokens or traits["max_output"]
    messages, tools = _checked_messages(messages), [_checked_tool(tool) for tool in tools or ()]

    # Providers refuse tool traffic in a request that offers no tools, so it goes as text too.
    mode = traits["tool_mode"]
    in_text = tools if mode != "native" else []
    if in_text or (not tools and _has_calls(messages)):
        from . import text_tools

        messages, system = text_tools.flatten(messages, system, in_text, mode)
        tools = []
    if system and traits["instructions_at"] == "last_user":
        messages, system = _instructed(messages, system), ""

    provider = _provider(settings["provider"])
    body = provider.request(settings, messages, system, tools)
    reply = exchange.send(settings, provider, {**body, **settings["options"]})
    if in_text:
        reply["parts"] = text_tools.extract(reply["parts"], in_text, mode)
    if reply["withheld"]:  # its calls may be half written
        said = [part for part in reply["parts"] if part["type"] == "text"]
        reply["parts"] = [*said, {"type": "text", "text": WITHHELD}]
    calls = [part for part in reply["parts"] if part["type"] == "tool_call"]
    for index, call in enumerate(calls):
        call["id"] = call["id"] or f"call_{len(messages)}_{index}"
        call.update(_arguments(call["args"]))
    return {
        "parts": reply["parts"],
        "stop": "length" if reply["cut"] else "tool" if calls else "done",
        "usage": reply["usage"],
        "model": reply["model"] or settings["model"],
        "backend": settings["backend"],
    }


@span(kind="getter")
def read(
    file: Any,
    prompt: str,
    tier: str = "vision",
    system: str = "",
    max_tokens: int | None = None,
    space: Any = None,
) -> str:
    """Ask about an image, PDF or text file (a blob, such as a response's .blob); gives text.

    A stored file (`any://f/<space>/<id>`, or an id with `space`) raises not_supported.
    """
    if isinstance(file, str):
        if file.startswith("any://f/"):
            space, _, file = file.removeprefix("any://f/").partition("/")
        if not space or not file:
            raise ValueError("give a blob, any://f/<space>/<id>, or a file id with space=")
        file = use("any@v1").file_content(space, file)
    content = blob.of(file)
    parts = [
        {"type": "file", "media_type": content.mime, "data": content},
        {"type": "text", "text": prompt},
    ]
    reply = chat([{"role": "user", "parts": parts}], system, tier, None, max_tokens)
    return text_of(reply)


@span(kind="getter")
def profile(tier: str = "codegen") -> Object:
    """Tell what a tier resolves to: {profile, backend, model, traits}."""
    settings = tiers.settings(tier)
    return {key: settings[key] for key in ("profile", "backend", "model", "traits")}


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


def _provider(name: str) -> "exchange.Provider":
    """The provider's module. A run seldom needs both, so only that one is imported."""
    if name == "anthropic":
        from . import anthropic

        return anthropic
    from . import openai

    return openai


def _checked_tool(tool: Object) -> Object:
    check_keys(tool, ("name", "description", "input_schema"), "a tool")
    return {"input_schema": {"type": "object", "properties": {}}, **tool}


def _checked_messages(given: list[Object]) -> list[Object]:
    """Drop blank text and messages that say nothing, and join neighbours of one role."""
    result: list[Object] = []
    for index, message in enumerate(given):
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("user", "assistant") or not isinstance(message.get("parts"), list):
            shape = '{role: "user" | "assistant", parts: [...]}'
            raise ValueError(f"message {index} must be {shape}")
        check_keys(message, _MESSAGE_KEYS, f"message {index}")
        parts = [_checked_part(part) for part in message["parts"]]
        parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
        if all(part["type"] == "thinking" for part in parts):
            continue
        if result and result[-1]["role"] == role:
            result[-1]["parts"] += parts
        else:
            result.append({"role": role, "parts": parts})
    if not any(message["role"] == "user" for message in result):
        raise ValueError("messages hold no user message with any content")
    return result


def _checked_part(part: Object) -> Object:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind not in _PART_FIELDS:
        raise ValueError(f"a part's type is one of {', '.join(_PART_FIELDS)}, not {kind!r}")
    required, optional = _PART_FIELDS[kind]
    for field, expected in required.items():
        if field not in part or not isinstance(part[field], expected):
            raise ValueError(f"a {kind} part needs {field} ({expected.__name__})")
    check_keys(part, ("type", *required, *optional, "provider_state"), f"a {kind} part")
    if kind != "file":
        return part
    media_type = part["media_type"].partition(";")[0].strip().lower()
    data = part["data"] if isinstance(part["data"], str) else blob.of(part["data"])
    if media_type.startswith("text/") or media_type.endswith(("json", "/xml")):
        raw = bytes(data) if isinstance(data, Blob) else base64.b64decode(data)
        return {"type": "text", "text": raw.decode("utf-8-sig", "replace")}
    if media_type not in _MEDIA:
        raise UnsupportedMedia(f"{media_type}: this tier takes text and {', '.join(_MEDIA)}")
    if isinstance(data, Blob) and data.mime != media_type:
        data = Blob.from_ref({**data.ref(), "mime": media_type})
    return {**part, "media_type": media_type, "data": data}


def _has_calls(messages: list[Object]) -> bool:
    return any(part["type"] == "tool_call" for message in messages for part in message["parts"])


def _instructed(messages: list[Object], system: str) -> list[Object]:
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    parts = [{"type": "text", "text": system}, *messages[last]["parts"]]
    return [*messages[:last], {"role": "user", "parts": parts}, *messages[last + 1 :]]


def _arguments(raw: Any) -> Object:
    """A call's `args`, and its `error` if the model did not write a JSON object."""
    try:
        args = json.loads(raw or "{}", strict=False) if isinstance(raw, str) else raw
        json.dumps(args, allow_nan=False)
    except (ValueError, RecursionError) as error:
        return {"args": {}, "error": f"the arguments are not valid JSON: {error}"}
    if not isinstance(args, dict):
        return {"args": {}, "error": "the arguments are not a JSON object"}
    return {"args": args}
