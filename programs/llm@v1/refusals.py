"""What a server's refusal means, and what it may teach about the server.

Few of these have a code of their own, so the words of the message have to tell.
"""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .backends import STRICTEST_ID
from .errors import ContextOverflow, IncompleteReply, LlmError
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import Response

_READ_CHARS = 4000
# The status that an error inside a 200 stands for, by its code or type.
_STATUS = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "server_error": 500,
}
_BY_CODE = {
    "context_length_exceeded": "overflow",
    "exceed_context_size_error": "overflow",
    "request_too_large": "overflow",
    "insufficient_quota": "credit",
    "exceeded_current_quota_error": "credit",
    "billing_not_active": "credit",
    "model_not_found": "model",
    "model_decommissioned": "model",
    "deploymentnotfound": "model",
    "tool_use_failed": "incomplete",  # Groq could not parse the call that its model wrote
    "output_parse_failed": "incomplete",
}
_OVERFLOW = (
    r"(context|prompt|input|sequence|model)[ _](length|size|window|limit|token limit)"
    r".{0,80}(exceed|overflow|however|but |only|not enough)"
    r"|(exceed|overflow|longer than|greater than|larger than|too large for).{0,80}"
    r"(context(?! deadline| cancel)|token limit|number of tokens|input length"
    r"|model.{0,8} length|n_ctx|max tokens)"
    r"|max(imum)? (context|prompt|input) (length|size)|context (size|limit)"
    r"|(prompt|input|request|conversation) (is |was )?too (long|large)|prompt exceeds"
    r"|reduce the length|too many (input )?tokens|tokens \+ .?max_new_tokens|range of input length"
    r"|(token count.{0,40}|(input|prompt|total) tokens )exceed|n_keep.{0,20}n_ctx"
)
_WINDOW = (
    r"(?:(?:context|prompt|model) (?:length|size)(?: is| of only| of)?|token limit:|n_ctx:"
    r"|(?:limit|max) of|tokens allowed) \(?(\d{4,})|(\d{4,}) maximum"
)
_NO_CREDIT = (
    r"credit balance|insufficient (balance|credit|funds)|available credits|spending limit"
    r"|(any|no|out of) credits|specified api usage limits"
)
_NO_TOOLS = (
    r"(not support|n't support|no endpoints found that support) (tool|function)"
    r"|(tool|function)[ _]?(s|use|call\w*)`? (is |are )?not supported"
    r"|enable-auto-tool-choice|requires --jinja"
)
_NO_MODEL = (
    r"model.{0,120}(not found|not exist|decommissioned|been retired|deprecated|not loaded)"
    r"|(unknown|invalid|no such|not a valid|unable to access) model|no models loaded|^model: "
    r"|no endpoints found|supported api model names"
)
# The first that fits decides: (kind, the statuses at which it can be, the message's words).
_BY_WORDS = (
    ("overflow", (429,), r"request too large"),  # for the tokens a minute, so waiting is no use
    ("credit", (400, 403, 429, 500), _NO_CREDIT),
    ("rate_limit", (400, 500), r"rate limit|too many requests|throttl"),
    ("overflow", (400, 403, 422, 500), _OVERFLOW),
    ("tools", (400, 404, 422, 500), _NO_TOOLS),
    ("key", (400, 403), r"api key not valid|(invalid|incorrect) api[ _]key|api key expired"),
    ("permission", (400,), r"workspace-id"),
    ("model", (400, 404, 410, 422, 500), _NO_MODEL),
    ("address", (500,), r"unexpected endpoint"),  # LM Studio says so with a 200
    ("incomplete", (500,), r"(failed to parse|error parsing) tool call"),
)
_BY_STATUS = {401: "key", 402: "credit", 403: "permission", 404: "address", 405: "address"}
_BY_STATUS |= {408: "server", 409: "server", 413: "overflow", 429: "rate_limit", 498: "server"}

# What a server says it wants, and the settings that give it that. So a gateway, a deployment with
# a name of its own and a server that the table lacks each cost one refused request a run.
_REMEDIES: tuple[tuple[str, Object], ...] = (
    (r"(use|only).{0,40}(v1/responses|responses api)", {"wire": "responses"}),
    (r"use .?max_completion_tokens", {"limit_field": "max_completion_tokens"}),
    (r"stream_options", {"no_stream_options": True}),
    (r"verified to stream|stream(ing)?\b.{0,30}not supported", {"stream": False}),
    (r"reasoning_content.{0,60}(passed back|missing)", {"reasoning_required": True}),
    (r"missing.{0,10}reasoning_content", {"reasoning_required": True}),
    (r"tool.call.id.{0,80}(length|alphanumeric|too long)", {"call_id": STRICTEST_ID}),
    (r"tool_calls\[\d+\]\.id|\.call_id.{0,20}too long", {"call_id": STRICTEST_ID}),
    (r"after role .?tool", {"user_after_tool": False}),
    (r"encrypted content is not supported", {"no_encrypted_reasoning": True}),
    (r"invalid_encrypted_content|invalid .?signature|corrupted thought", {"refuses_state": True}),
    (r"reasoning\w*.{0,40}(unsupported|not permitted)", {"refuses_state": True}),
    (r"(unsupported|not permitted).{0,60}reasoning", {"refuses_state": True}),
)
_MOST_OUTPUT = (
    r"max_\w*tokens.{0,80}?(?:at most|less than or equal to|\[1,|\d >) `?(\d{3,6})\b(?! -)"
)


def refusal(status: int, body: str) -> LlmError:
    """The error for a reply with this status and text."""
    said = _message(body)[:_READ_CHARS]
    kind = _kind(status, body[:_READ_CHARS], said.lower())
    if kind == "overflow":
        window = re.search(_WINDOW, said.lower())
        return ContextOverflow(status, body, int(window[1] or window[2]) if window else None)
    return IncompleteReply(body) if kind == "incomplete" else LlmError(status, body, kind, said)


def refusal_in_reply(event: Any) -> LlmError:
    """The error for one that came with status 200, as it must once a stream has begun."""
    body = json.dumps(event)
    number = re.search(r'"(?:code|status_code)": "?([45]\d\d)\b', body)
    named = (status for code, status in _STATUS.items() if code in _codes(body))
    is_requests_fault = any(re.search("^invalid_|policy", code) for code in _codes(body))
    return refusal(
        int(number[1]) if number else next(named, 400 if is_requests_fault else 500), body
    )


def not_a_reply(response: "Response") -> IncompleteReply:
    media_type = response.headers.get("content-type", "text").partition(";")[0]
    what = "an HTML page" if "html" in media_type else media_type
    came = " ".join(response.text[:200].split())
    fault = f"{response.url} answered 200 with {what}, so base_url may be wrong: {came}"
    return IncompleteReply(fault, "address")


def remedy(error: LlmError, settings: Object) -> Object | None:
    """The change of settings that this refusal asks for, unless that has been tried."""
    if error.status not in (400, 404, 422, 500):
        return None
    words = error.body[:_READ_CHARS].lower()
    changes = [change for pattern, change in _REMEDIES if re.search(pattern, words)]
    most = re.search(_MOST_OUTPUT, words)
    if most and error.kind != "overflow" and "most_output" not in settings:
        changes.append({"most_output": int(most[1])})
    untried = (c for c in changes if any(settings.get(k, False) != v for k, v in c.items()))
    return next(untried, None)


def _kind(status: int, body: str, words: str) -> str:
    codes = _codes(body)
    coded = (kind for code, kind in _BY_CODE.items() if code in codes)
    worded = (kind for kind, at, pattern in _BY_WORDS if status in at and re.search(pattern, words))
    usual = "server" if status >= 500 else "address" if status < 400 else "request"
    return next(coded, None) or next(worded, None) or _BY_STATUS.get(status, usual)


def _codes(body: str) -> set[str]:
    """Each `code` and `type` in an error reply, also in one that a gateway quotes as JSON text."""
    return set(re.findall(r'"(?:code|type)"\s*:\s*"(\w+)"', body.lower().replace('\\"', '"')))


def _message(value: Any) -> str:
    """The text for a person, wherever in its error a server has put it."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return _message(json.loads(value)) if value.lstrip().startswith(("{", "[")) else value
        return value
    if isinstance(value, list) and value:
        return _message(value[0])
    if isinstance(value, dict):
        keys = ("error", "metadata", "raw", "message", "detail", "msg", "base_resp", "status_msg")
        return next(filter(None, (_message(value.get(key)) for key in keys)), "")
    return ""
