"""`feedparser.parse(url)` fetches the feed with an `http.get` effect."""

from functools import wraps
from typing import Any

import feedparser

from anyrt.guest.installed.files import as_file
from anyrt.guest.runtime.web import http

_parse = feedparser.parse


@wraps(_parse)
def parse(
    url_file_stream_or_string: Any,
    etag: str | None = None,
    modified: str | None = None,
    agent: str | None = None,
    referrer: str | None = None,
    *,
    request_headers: dict[str, str] | None = None,
    response_headers: dict[str, str] | None = None,
    **options: Any,
) -> Any:
    source = url_file_stream_or_string
    if not (isinstance(source, str) and source.lower().startswith(("http://", "https://"))):
        return _parse(as_file(source), response_headers=response_headers, **options)
    asked = {"If-None-Match": etag, "If-Modified-Since": modified, "Referer": referrer}
    asked |= {"User-Agent": agent, **(request_headers or {})}
    reply = http.get(source, headers={name: value for name, value in asked.items() if value})
    headers = {"content-location": reply.url, **reply.headers, **(response_headers or {})}
    feed = _parse(reply.raw, response_headers=headers, **options)
    feed.update(status=reply.status, href=reply.url)
    for key, header in {"etag": "etag", "modified": "last-modified"}.items():
        if header in headers:
            feed[key] = headers[header]
    return feed


def adapt() -> None:
    feedparser.parse = parse
