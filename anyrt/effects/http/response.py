"""A server's reply, and the form in which a program gets it. Imported on first use."""

import re
from dataclasses import dataclass

from frostwork.encoding import autodetect_encoding
from w3lib.encoding import html_encoding, html_to_unicode, read_bom

from anyrt.effects.blobs import put_blob
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.mask import Mask
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object
from anyrt.traces.blobs import Blobs

ALWAYS_UTF8 = ("json", "event-stream", "x-www-form-urlencoded")
TEXT_TYPES = re.compile(
    r"text/.*|.*\+(json|xml)|application/(javascript|json|x-ndjson|x-www-form-urlencoded|xml)"
)
# https://mimesniff.spec.whatwg.org/#binary-data-byte
BINARY_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
SNIFFED_BYTES = 1445


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]  # by lower-case name, already masked
    url: Url
    body: Body  # decompressed, and still to be masked
    mask: Mask


def to_output(response: Response, blobs: Blobs, *, force_text: bool) -> Object:
    """`{status, headers, url, body}`, where a body that is not text is a blob's ref.

    A text whose bytes are not simply its UTF-8 has those bytes in `blob` as well.
    """
    output: Object = {
        "status": response.status,
        "headers": response.headers,
        "url": str(response.url),
    }
    data = response.mask.data(response.body.read(), about_request=response.status >= 400)
    content_type = response.headers.get("content-type", "")
    mime = content_type.partition(";")[0].strip().lower()
    if data and not force_text and not _is_text(mime, data):
        return output | {"body": put_blob(blobs, data, mime or "application/octet-stream")}
    if "charset=" not in content_type.lower() and (label := _unlabelled(mime, data, output["url"])):
        content_type = f"{mime}; charset={label}"
    _, text = html_to_unicode(content_type, data, url=output["url"])
    if not _is_utf8_of(text, data):
        output["blob"] = put_blob(blobs, data, mime or "text/plain")
    return output | {"body": text}


def _is_utf8_of(text: str, data: bytes) -> bool:
    if text.isascii() and data.isascii():
        return len(text) == len(data)  # which spares a copy
    return text.encode() == data


def _is_text(mime: str, data: bytes) -> bool:
    if mime:
        return bool(TEXT_TYPES.fullmatch(mime))
    return bool(read_bom(data)[0]) or not BINARY_BYTE.search(data, 0, SNIFFED_BYTES)


def _unlabelled(mime: str, data: bytes, url: str) -> str | None:
    """The charset of what is not HTML, in which a `<meta>` is only text that it quotes."""
    if mime == "text/html" or (not mime and data[:SNIFFED_BYTES].lstrip().startswith(b"<")):
        return None
    if mime.endswith("xml"):
        return html_encoding(None, data[: data.find(b">") + 1])  # the declaration alone
    return "utf-8" if mime.endswith(ALWAYS_UTF8) else autodetect_encoding(data, url=url)
