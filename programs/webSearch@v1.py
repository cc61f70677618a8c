"""Search the web: a short answer with its sources for each query.

Pass several queries in one call: they run at once. To read a source, fetch it
with http.get. Needs a Gemini key (config key search.provider.websearch)."""

import json
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, effect, span

__any_tool__ = True

Object = dict[str, Any]

_CONFIG_KEY = "search.provider.websearch"
_FIELDS = ("provider", "model", "base_url", "api_key_ref")
_MOST_QUERIES = 20
_INSTRUCTION = "Search the web and answer in a few sentences, with names, numbers and dates."


@span(kind="getter", label="Searching the web for “{arg0}”")
def search(*queries: Any) -> list[str]:
    """One text for each query (at most 20, or one list of them); a failed one starts [ERROR]."""
    asked = queries[0] if len(queries) == 1 and isinstance(queries[0], list | tuple) else queries
    if len(asked) > _MOST_QUERIES:
        raise ValueError(f"at most {_MOST_QUERIES} queries in one call, not {len(asked)}")
    if not all(isinstance(query, str) and query.strip() for query in asked):
        raise ValueError("each query must be text, and not blank")
    if not asked:
        return []
    common = _request(effect("config.get", {"key": _CONFIG_KEY})["value"])
    payloads = [{**common, "json": _body(query)} for query in asked]
    results = effect("batch", {"name": "http.post", "payloads": payloads})["results"]
    return [_result_text(n, *pair) for n, pair in enumerate(zip(asked, results, strict=True), 1)]


def _request(row: Any) -> Object:
    if not (isinstance(row, dict) and row.get("provider") == "gemini"):
        raise ValueError(f'{_CONFIG_KEY}: provider must be "gemini"')
    if not all(isinstance(row.get(field), str) for field in ("model", "base_url")):
        raise ValueError(f"{_CONFIG_KEY} needs a model and a base_url")
    check_keys(row, _FIELDS, _CONFIG_KEY)
    url = f"{row['base_url'].rstrip('/')}/v1beta/models/{quote(row['model'])}:generateContent"
    request: Object = {"url": url, "response": "text", "timeout": 120}
    if ref := row.get("api_key_ref"):
        about = {"label": "Gemini API key, for web search", "hosts": [urlsplit(url).netloc]}
        request["credential"] = {"ref": ref, "header": "x-goog-api-key", "about": about}
    return request


def _body(query: str) -> Object:
    return {
        "systemInstruction": {"parts": [{"text": _INSTRUCTION}]},
        "contents": [{"role": "user", "parts": [{"text": query}]}],
        "tools": [{"google_search": {}}],
    }


def _result_text(number: int, query: str, result: Object) -> str:
    heading = f"[{number}] {query}"
    if error := result.get("error"):
        return f"[ERROR] {heading}: {error['type']}: {error['message']}"
    if result["status"] != 200:
        return f"[ERROR] {heading}: status {result['status']}: {result['body'][:300]}"
    try:
        answer, sources = _answer(json.loads(result["body"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        answer = ""
    if not answer:
        return f"[ERROR] {heading}: no answer in the reply: {result['body'][:300]}"
    listed = [f"- {title} {url}" for url, title in sources.items()] or ["(none given)"]
    return "\n".join([heading, *list(sources)[:1], "", answer, "", "Sources:", *listed])


def _answer(body: Object) -> tuple[str, dict[str, str]]:
    """The text, and the title of each source by its URL."""
    candidate = body["candidates"][0]
    parts = [part for part in candidate["content"]["parts"] if not part.get("thought")]
    chunks = candidate.get("groundingMetadata", {}).get("groundingChunks", ())
    pages = [chunk["web"] for chunk in chunks if "web" in chunk]
    text = "".join(part.get("text", "") for part in parts).strip()
    return text, {page["uri"]: page.get("title", "") for page in pages}
