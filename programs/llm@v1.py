"""Call a language model: one message shape for every provider.

A message is {role: "user" | "assistant", parts}; the commonest part is
{type: "text", text}. A tier (codegen, classify, vision) names the config key
llm.tier.<tier>. Use classify for cheap bulk work.
"""

import base64
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, EffectError, blob, effect, http, span, use

__any_tool__ = True

Object = dict[str, Any]

_PART_FIELDS: dict[Any, dict[str, type]] = {
    "text": {"text": str},
    "tool_call": {"id": str, "name": str, "args": dict},
    "tool_result": {"call_id": str, "content": str},
    "thinking": {},
    "file": {"media_type": str, "data": object},
}
_PART_KEYS: dict[Any, set[str]] = {
    kind: {"type", "provider_state", *_PART_FIELDS[kind], *optional.split()}
    for kind, optional in [
        ("text", ""),
        ("tool_call", "error"),
        ("tool_result", "is_error"),
        ("thinking", "text"),
        ("file", "name"),
    ]
}
_TOOL_KEYS = {"name", "description", "input_schema"}
# A reply may be sent back whole, with a role added.
_MESSAGE_KEYS = {"role", "parts", "stop", "usage", "model", "backend"}
_LONGEST_WAIT_S = 60
_WITHHELD = "[The model's provider stopped this answer.]"
_OVERFLOW_SIGNS = (
    "prompt is too long",
    "context_length_exceeded",
    "maximum context length",
    "context size",
    "context limit",
    "exceeds the maximum number of tokens",
    "request_too_large",
)


class ConfigError(Exception):
    """The tier is absent or malformed."""


class UnsupportedMedia(Exception):
    """The tier's provider does not take this kind of file."""


class LlmError(Exception):
    """The provider refused or failed. `status` is 0 if it never answered."""

    def __init__(self, status: int, body: str) -> None:
        cause = f"answered {status}" if status else "could not be reached"
        super().__init__(f"the model provider {cause}: {body[:600]}")
        self.status = status
        self.body = body


class IncompleteReply(LlmError):
    """The reply was cut short or unreadable."""

    def __init__(self, body: str) -> None:
        super().__init__(502, body)


class ContextOverflow(LlmError):
    """The prompt does not fit the model's window."""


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
    settings = _settings(tier)
    traits = settings["traits"]
    if max_tokens is not None and max_tokens < 1:
        raise ValueError(f"max_tokens must be at least 1, or None, not {max_tokens!r}")
    wire = use(settings["wire"])
    messages = _checked(messages, wire.MEDIA)
    tools = [{"input_schema": {"type": "object", "properties": {}}, **t} for t in tools or ()]
    for tool in tools:
        if not _TOOL_KEYS.issuperset(tool):
            raise _unknown_key("a tool", tool, _TOOL_KEYS)

    # Providers refuse tool traffic in a request that offers no tools, so it goes as text too.
    mode = traits["tool_mode"]
    in_text = tools if mode != "native" else []
    if in_text or (not tools and _has_calls(messages)):
        messages, system = use("llm_text_tools@v1").flatten(messages, system, in_text, mode)
        tools = []
    if system and traits["instructions_at"] == "last_user":
        messages, system = _instructed(messages, system), ""

    body = wire.request(settings, messages, system, tools, max_tokens or traits["max_output"])
    reply = _exchange(settings, wire, {**body, **settings["options"]})
    if in_text:
        reply["parts"] = use("llm_text_tools@v1").extract(reply["parts"], in_text, mode)
    if reply["withheld"]:  # its calls may be half written
        said = [part for part in reply["parts"] if part["type"] == "text"]
        reply["parts"] = [*said, {"type": "text", "text": _WITHHELD}]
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
    settings = _settings(tier)
    return {key: settings[key] for key in ("profile", "backend", "model", "traits")}


def text_of(reply: Object) -> str:
    """Join the text parts of a reply or message."""
    return "\n\n".join(part["text"] for part in reply["parts"] if part["type"] == "text").strip()


def _settings(tier: str) -> Object:
    key = f"llm.tier.{tier}"
    try:
        row = effect("config.get", {"key": key})["value"]
    except EffectError as error:
        if not str(error).startswith("ConfigError"):
            raise
        raise ConfigError(str(error).removeprefix("ConfigError: ")) from None
    try:
        settings: Object = use("llm_tiers@v1").resolve(row)
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None
    return settings


def _checked(messages: list[Object], media: tuple[str, ...]) -> list[Object]:
    """Drop blank text and messages that say nothing, and join neighbours of one role."""
    result: list[Object] = []
    for index, message in enumerate(messages):
        if not (
            isinstance(message, dict)
            and message.get("role") in ("user", "assistant")
            and isinstance(message.get("parts"), list)
        ):
            raise ValueError(
                f'message {index} must be {{role: "user" | "assistant", parts: [...]}}'
            )
        if not _MESSAGE_KEYS.issuperset(message):
            raise _unknown_key(f"message {index}", message, _MESSAGE_KEYS)
        parts = [_part(part, media) for part in message["parts"]]
        parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
        if all(part["type"] == "thinking" for part in parts):
            continue
        if result and result[-1]["role"] == message["role"]:
            result[-1]["parts"] += parts
        else:
            result.append({"role": message["role"], "parts": parts})
    if not any(message["role"] == "user" for message in result):
        raise ValueError("messages hold no user message with any content")
    return result


def _part(part: Object, media: tuple[str, ...]) -> Object:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind not in _PART_FIELDS:
        raise ValueError(f"a part's type is one of {', '.join(_PART_FIELDS)}, not {kind!r}")
    for field, expected in _PART_FIELDS[kind].items():
        if field not in part or not isinstance(part[field], expected):
            raise ValueError(f"a {kind} part needs {field} ({expected.__name__})")
    if not _PART_KEYS[kind].issuperset(part):
        raise _unknown_key(f"a {kind} part", part, _PART_KEYS[kind])
    if kind != "file":
        return part
    media_type = part["media_type"].partition(";")[0].strip().lower()
    data = part["data"] if isinstance(part["data"], str) else blob.of(part["data"])
    if media_type.startswith("text/") or media_type.endswith(("json", "/xml")):
        raw = bytes(data) if isinstance(data, Blob) else base64.b64decode(data)
        return {"type": "text", "text": raw.decode("utf-8-sig", "replace")}
    if media_type not in media:
        raise UnsupportedMedia(f"{media_type}: this tier takes text and {', '.join(media)}")
    if isinstance(data, Blob) and data.mime != media_type:
        data = Blob.from_ref({**data.ref(), "mime": media_type})
    return {**part, "media_type": media_type, "data": data}


def _unknown_key(what: str, given: Object, known: set[str]) -> ValueError:
    key = min(given.keys() - known)
    return ValueError(f"{what} has the unknown key {key!r}; there are {', '.join(sorted(known))}")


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


def _exchange(settings: Object, wire: Any, body: Object) -> Object:
    """Post until there is a reply, or a failure that waiting will not mend."""
    waits = list(settings["backoff"])
    while True:
        asked = ""
        try:
            response = _post(settings, wire, body)
            asked = response.headers.get("retry-after", "")
            return _parse(wire, response)
        except LlmError as error:
            if not waits or not _passing(error):
                raise
        wait = waits.pop(0)
        if asked.replace(".", "", 1).isdecimal():
            wait = min(float(asked), _LONGEST_WAIT_S)
        effect("sleep", {"seconds": wait})


def _passing(error: LlmError) -> bool:
    if "exceeded the total timeout" in error.body or "insufficient_quota" in error.body:
        return False
    if isinstance(error, ContextOverflow):
        return False
    return error.status in (0, 408, 429) or error.status >= 500


def _post(settings: Object, wire: Any, body: Object) -> Any:
    keywords = {"json": body, "response": "text", **settings["transport"]}
    try:
        return http.post(wire.url(settings["base_url"]), headers=wire.HEADERS, **keywords)
    except EffectError as error:
        if not str(error).startswith("URLError"):
            raise
        raise LlmError(0, str(error)) from None


def _parse(wire: Any, response: Any) -> Object:
    text = response.text
    if response.status != 200:
        raise _refusal(response.status, text)
    try:
        if "event-stream" in response.headers.get("content-type", ""):
            body = wire.assemble(_events(text))
        else:
            body = json.loads(text)
        if body.get("error"):
            raise _refusal(wire.status_of(body["error"]), json.dumps(body))
        reply: Object = wire.reply(body)
    except EOFError:
        raise IncompleteReply("the stream ended before the reply did") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise IncompleteReply(f"unreadable reply ({error!r}): {text[:200]}") from None
    return reply


def _refusal(status: int, body: str) -> LlmError:
    overflow = status in (400, 413, 422) and any(sign in body.lower() for sign in _OVERFLOW_SIGNS)
    return (ContextOverflow if overflow else LlmError)(status, body)


def _events(text: str) -> list[Object]:
    """The JSON `data` of each server-sent event."""
    events = []
    # Not splitlines(): it also splits at U+2028, which JSON leaves unescaped.
    for frame in text.replace("\r\n", "\n").split("\n\n"):
        data = "\n".join(line[5:] for line in frame.split("\n") if line.startswith("data:")).strip()
        if data and data != "[DONE]":
            events.append(json.loads(data))
    return events
