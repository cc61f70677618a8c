"""A server's reply, and the form in which a program gets it."""

import codecs
import re
from dataclasses import dataclass

from anyrt.effects.blobs import put_blob
from anyrt.effects.http.mask import Mask
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Json, Object
from anyrt.traces.blobs import Blobs

TEXT_IF_UTF8 = frozenset(
    {
        "",
        "application/javascript",
        "application/json",
        "application/x-ndjson",
        "application/x-www-form-urlencoded",
        "application/xml",
    }
)
CHARSET = re.compile(r'charset="?([\w.-]{1,40})', re.ASCII | re.IGNORECASE)
# Python's codecs include some that are no character set, and take quadratic time (punycode).
CHARSETS = ("big5", "cp", "euc", "gb", "iso", "koi8", "mac", "shift_jis", "tis", "utf-16", "utf-32")


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]  # by lower-case name, already masked
    url: Url
    body: bytes  # decompressed


def to_output(response: Response, mask: Mask, blobs: Blobs, *, force_text: bool) -> Object:
    """`{status, headers, url, body}`; a body that is not text is written to disk as a blob."""
    return {
        "status": response.status,
        "headers": response.headers,
        "url": mask.text(str(response.url)),
        "body": _body(response, mask, blobs, force_text),
    }


def _body(response: Response, mask: Mask, blobs: Blobs, force_text: bool) -> Json:
    content_type = response.headers.get("content-type", "")
    mime = content_type.partition(";")[0].strip().lower()
    # Masked as bytes and again as text, so that no choice of charset can disguise an echo.
    data = mask.data(response.body)
    if force_text or mime.startswith("text/") or not data:
        codec = _codec(content_type)
        text = data.decode(codec, "replace")
        return text if codec == "utf-8-sig" else mask.text(text)
    if mime in TEXT_IF_UTF8 or mime.endswith(("+json", "+xml")):
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            pass
    return put_blob(blobs, data, mime or "application/octet-stream")


def _codec(content_type: str) -> str:
    named = CHARSET.search(content_type)
    try:
        name = codecs.lookup(named[1] if named else "utf-8").name
    except LookupError:
        return "utf-8-sig"
    return name if name.startswith(CHARSETS) else "utf-8-sig"
