"""One HTTP request to a tier's server, and the JSON in its reply."""

import json
from typing import TYPE_CHECKING, Any

from .errors import LlmError
from .tiers import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, Response, http

_ANTHROPIC_HEADERS = {"anthropic-version": "2023-06-01"}
_ENDPOINTS = ("/chat/completions", "/responses", "/messages")  # often pasted along with a base_url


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
        return [json.loads(text)], True
    # Not splitlines(): it also splits at U+2028, which JSON leaves unescaped.
    lines = (line[5:].strip() for line in text.split("\n") if line.startswith("data:"))
    data, done, _ = "\n".join([*filter(None, lines), ""]).partition("[DONE]\n")
    values, at, decoder = [], 0, json.JSONDecoder()
    while at < len(data):  # by value, since one may take several lines
        value, end = decoder.raw_decode(data, at)
        values.append(value)
        at = end + 1
    return values, bool(done)


def about(settings: Object) -> dict[str, str]:
    """What an error's advice names."""
    named = {"key": f"llm.tier.{settings['tier']}", "ref": settings["api_key_ref"]}
    return {"server": settings["server"], "model": settings["model"], **named}
