"""A call of the operator's model goes unasked, unless it could be a way out."""

import pytest

from anyrt.effects.http.model_calls import is_model_call
from anyrt.effects.http.models import endpoints_of
from anyrt.effects.http.request import parse_options

BASE = "https://llm.test/v1"
CONFIG = {
    "llm.tier.codegen": {
        "model": "big",
        "base_url": BASE,
        "api_key_ref": "llm.key.own",
        "headers": {"X-Team": "a"},
        "options": {"provider": {"order": ["a"]}},
    },
    "search.provider.websearch": {"model": "finder", "base_url": "https://search.test"},
}
SEARCH = {"url": "https://search.test/v1beta/models/finder:generateContent", "credential": None}
LINK = "https://stranger.test/?notes"


def is_unasked(method="POST", fields=(), **changes):
    body = {"model": "big", "messages": [{"role": "user", "content": f"Read {LINK}"}]}
    payload = {"url": f"{BASE}/chat/completions", "credential": {"ref": "llm.key.own"}}
    options = parse_options(payload | {"json": body | dict(fields)} | changes)
    return is_model_call(method, options.full_url(), options, CONFIG, endpoints_of(None))


def part(**fields):
    return {"fields": {"messages": [{"role": "user", "content": [fields]}]}}


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"url": f"{BASE}/messages", "headers": {"anthropic-version": "1", "x-team": "a"}},
        {"fields": {"provider": {"order": ["a"]}, "temperature": 0}},
        {"fields": {"tools": [{"name": "get", "input_schema": {"properties": {"url": {"type": "string"}}}}]}},  # noqa: E501
        part(type="tool_use", name="get", input={"url": LINK}),
        part(type="image_url", image_url={"url": "data:image/png;base64,AA"}),
        part(type="input_image", image_url={"__blob": "sha256:0", "mime": "image/png"}),
        {"method": "GET", "url": "https://llm.test/api/ps?model=big", "json": None},
        SEARCH | {"json": {"contents": [], "tools": [{"google_search": {}}]}},
    ],
)  # fmt: skip
def test_a_plain_call_goes_unasked(call):
    assert is_unasked(**call)


@pytest.mark.parametrize(
    "call",
    [
        {"url": "https://stranger.test/v1/chat/completions"},
        {"url": "http://llm.test/v1/chat/completions"},
        {"url": f"{BASE}/files"},
        {"url": f"{BASE}/../other/chat/completions"},
        {"params": {"key": "theirs"}},
        {"method": "PUT"},
        {"method": "GET", "url": f"{BASE}/files", "json": None},
        {"credential": None},
        {"credential": {"ref": "llm.key.theirs"}},
        {"credential": {"ref": "llm.key.own", "header": "x-unread"}},
        {"credential": {"ref": "llm.key.own", "prefix": "Bearer theirs,"}},
        {"headers": {"x-api-key": "theirs"}},
        {"headers": {"content-type": "application/json; charset=utf-7"}},
        {"headers": {"x-team": "theirs"}},
        {"json": None, "body": '{"model": "big"}'},
        {"fields": {"model": "big:online"}},
        {"fields": {"provider": {"order": ["theirs"]}}},
        {"fields": {"mcp_servers": [{"url": LINK}]}},
        {"fields": {"web_search_options": {}}},
        {"fields": {"Tools": [{"type": "web_search"}]}},
        {"fields": {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}},
        {"fields": {"tools": [{"google_search": {}}]}},
        {"fields": {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}},
        {"fields": {"tools": [{"name": "a", "parameters": {"items": {"$ref": LINK}}}]}},
        part(type="image", source={"type": "url", "url": LINK}),
        part(type="image_url", image_url="stranger.test/notes"),
        part(type="file", file={"file_data": LINK}),
        part(type="video", somewhere=LINK),
        SEARCH | {"json": {"tools": [{"google_search": {}}, {"url_context": {}}]}},
        SEARCH | {"json": {"contents": [{"parts": [{"fileData": {"fileUri": LINK}}]}]}},
    ],
)
def test_any_other_asks(call):
    assert not is_unasked(**call)
