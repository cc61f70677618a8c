"""One HTTP request to a tier's server, and the JSON in its reply."""

import json
import re
from typing import TYPE_CHECKING, Any

from .errors import LlmError
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, Response, http

_ANTHROPIC_HEADERS = {"anthropic-version": "2023-06-01"}
_ENDPOINTS = ("/chat/completions", "/responses", "/messages")  # often pasted along with a base_url
_FILLER = r"(?i)\s+|(null|ping|keep-?alive|heartbeat)\n"  # between the events of a stream


def api_url(settings: Object, path: str) -> str:
    base: str = settings["base_url"]
    for endpoint in _ENDPOINTS:
        base = base.removesuffix(endpoint)
    if settings["wire"] == "anthropic":
        base = base.removesuffix("/v1") + "/v1"
    return base + path + (f"?{settings['query']}" if settings["query"] else "")


def send(settings: Object, method: str, url: str, key_header: str = "", **more: Any) -> "Response":
    """Send with the tier's headers and key. Raises LlmError unless the status is 200."""
    usual = _ANTHROPIC_HEADERS if settings["wire"] == "anthropic" else {}
    more.update(headers={**usual, **settings["headers"]}, response="text")
    if ref := settings["api_key_ref"]:
        header = key_header or _key_header(settings)
        prefix = "Bearer " if header == "Authorization" else ""
        about = {"label": f"API key for {settings['server']}", "hosts": [settings["server"]]}
        more["credential"] = {"ref": ref, "header": header, "prefix": prefix, "about": about}
    try:
        response = (http.post if method == "POST" else http.get)(url, **more)
    except EffectError as error:
        if error.type != "URLError":
            raise
        raise LlmError(0, str(error), "unreachable") from None
    if response.status != 200:
        from .refusals import refusal

        failure = refusal(response.status, response.text)
        failure.headers = response.headers
        raise failure
    return response


def _key_header(settings: Object) -> str:
    if settings["wire"] == "anthropic":
        return "x-api-key"
    # Azure's older API, which has an address for each deployment, takes no key as a bearer token.
    return "api-key" if "/openai/deployments/" in settings["base_url"] else "Authorization"


def events(text: str) -> tuple[list[Any], bool]:
    """The JSON values of a reply, and whether it marks its own end. A whole reply is one value.

    The text decides, since servers stream or not whatever they were asked, under any content type.
    """
    text = text.lstrip("\ufeff \t\r\n")
    if text.startswith(("{", "[")):
        values = _values(text.rstrip().removesuffix("data: [DONE]"))
        return values, len(values) == 1
    data: list[str] = []
    event = ""
    # Not splitlines(): it also splits at U+2028, which JSON leaves unescaped.
    for line in text.split("\n"):
        field, _, value = line.partition(":")
        value = value.strip()
        if field == "data" and value == "[DONE]":
            return _values("\n".join(data)), True
        # llama.cpp has had a field of its own for an error, and gateways append theirs as it is.
        if field == "error" or (field == "data" and value and event == "error"):
            return [{"error": _json_or_text(value)}], True
        if field == '{"error"':
            return [{"error": _json_or_text(line)}], True
        if field == "data":
            data.append(value)
        elif field == "event":
            event = value
    return _values("\n".join(data)), False


def _values(text: str) -> list[Any]:
    """JSON values that follow one another. One may take several lines."""
    text += "\n"
    values, at, decoder, filler = [], 0, json.JSONDecoder(), re.compile(_FILLER)
    while at < len(text):
        if skipped := filler.match(text, at):
            at = skipped.end()
        else:
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    return values


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text or "the server gave no reason"


def about(settings: Object) -> dict[str, str]:
    """What an error's advice names."""
    named = {"key": f"llm.tier.{settings['tier']}", "ref": settings["api_key_ref"]}
    return {"server": settings["server"], "model": settings["model"], **named}
