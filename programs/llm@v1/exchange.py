"""Send one request to a provider, try again while that may help, and read the reply."""

import json
import re
from typing import TYPE_CHECKING, Any, Protocol

from .errors import ContextOverflow, IncompleteReply, LlmError
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, Response, effect, http, now

    class Provider(Protocol):
        """What the module of a provider has."""

        HEADERS: dict[str, str]

        def url(self, base_url: str) -> str: ...
        def request(
            self, settings: Object, messages: list[Object], system: str, tools: list[Object]
        ) -> Object: ...
        def assemble(self, events: list[Object]) -> Object: ...
        def reply(self, body: Object) -> Object: ...


_LONGEST_WAIT_S = 60
_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
# Anthropic, Gemini and vLLM give this error no code of its own, so only their message tells.
_OVERFLOW_PHRASES = (
    "prompt is too long",
    "maximum context length",
    "context size",
    "context limit",
    "exceeds the maximum number of tokens",
)


def send(settings: Object, provider: "Provider", body: Object) -> Object:
    """Post until there is a reply, or a failure that waiting will not fix."""
    waits = list(settings["backoff"])
    while True:
        asked, deadline = "", now() + settings["timeout_s"]
        try:
            response = _post(settings, provider, body)
            asked = response.headers.get("retry-after", "")
            return _parse(provider, response)
        except LlmError as error:
            timed_out = error.status == 0 and now() >= deadline
            if not waits or timed_out or not _is_temporary(error):
                raise
        wait = waits.pop(0)
        if asked.replace(".", "", 1).isdecimal():
            wait = min(float(asked), _LONGEST_WAIT_S)
        effect("sleep", {"seconds": wait})


def _is_temporary(error: LlmError) -> bool:
    if isinstance(error, ContextOverflow) or "insufficient_quota" in _codes(error.body):
        return False
    return error.status in (0, 408, 429) or error.status >= 500


def _post(settings: Object, provider: "Provider", body: Object) -> "Response":
    keywords = {"json": body, "response": "text", **settings["transport"]}
    try:
        return http.post(provider.url(settings["base_url"]), headers=provider.HEADERS, **keywords)
    except EffectError as error:
        if error.type != "URLError":
            raise
        raise LlmError(0, str(error), "unreachable") from None


def _parse(provider: "Provider", response: "Response") -> Object:
    text = response.text
    if response.status != 200:
        raise _refusal(response.status, text)
    try:
        if "event-stream" in response.headers.get("content-type", ""):
            body = provider.assemble(_events(text))
        else:
            body = json.loads(text)
        if body.get("error"):
            raise _refusal(_status_of(body["error"]), json.dumps(body))
        return provider.reply(body)
    except EOFError:
        raise IncompleteReply("the stream ended before the reply did") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise IncompleteReply(f"unreadable reply ({error!r}): {text[:200]}") from None


def _status_of(error: Any) -> int:
    """The status that an error inside a 200 stands for."""
    fields: Object = error if isinstance(error, dict) else {}
    code = fields.get("code")
    return code if isinstance(code, int) else _STATUS.get(fields.get("type", ""), 500)


def _refusal(status: int, body: str) -> LlmError:
    worded = status in (400, 413, 422) and any(each in body.lower() for each in _OVERFLOW_PHRASES)
    return (ContextOverflow if _codes(body) & _OVERFLOW_CODES or worded else LlmError)(status, body)


def _codes(body: str) -> set[str]:
    """Each `code` and `type` in an error reply, also in one that a gateway quotes as JSON text."""
    return set(re.findall(r'"(?:code|type)"\s*:\s*"(\w+)"', body.replace('\\"', '"')))


def _events(text: str) -> list[Object]:
    """The JSON `data` of each server-sent event."""
    events = []
    # Not splitlines(): it also splits at U+2028, which JSON leaves unescaped.
    for frame in text.replace("\r\n", "\n").split("\n\n"):
        data = "\n".join(line[5:] for line in frame.split("\n") if line.startswith("data:")).strip()
        if data and data != "[DONE]":
            events.append(json.loads(data))
    return events
