"""A server's reply, and the form in which a program gets it. Imported on first use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from w3lib.encoding import html_to_unicode

from anyrt.effects.blobs import put_blob
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.mask import Mask
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object
from anyrt.traces.blobs import Blobs

# The standards of these say UTF-8, and a `<meta>` inside one is only text that it quotes.
UTF8_TYPES = ("json", "javascript", "event-stream", "x-www-form-urlencoded")
TEXT_TYPES = re.compile(
    r"text/.*|.*\+(json|xml)|application/(javascript|json|x-ndjson|x-www-form-urlencoded|xml)"
)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]  # by lower-case name, already masked
    url: Url
    body: Body  # decompressed, and still to be masked
    mask: Mask
    history: Sequence[Object] = ()  # {status, headers, url} of each redirect that led here
    next: Object | None = None  # the call that would follow this redirect, which needs permission


def to_output(response: Response, blobs: Blobs, *, force_text: bool) -> Object:
    """`{status, headers, url, body}`, where a body that is not text is a blob's ref.

    A text whose bytes are not simply its UTF-8 has those bytes in `blob` as well.
    """
    output: Object = {
        "status": response.status,
        "headers": response.headers,
        "url": str(response.url),
    }
    if response.history:
        output["history"] = response.history
    if response.next:
        output["next"] = response.next
    data = response.mask.data(response.body.read(), about_request=response.status >= 400)
    content_type = response.headers.get("content-type", "")
    mime = content_type.partition(";")[0].strip().lower()
    if force_text or not (data and mime) or TEXT_TYPES.fullmatch(mime):
        # The first `charset` counts, so the server's own wins.
        content_type += "; charset=utf-8" * mime.endswith(UTF8_TYPES)
        _, text = html_to_unicode(content_type, data, url=output["url"])
        if force_text or mime or "\0" not in text:
            if not _is_utf8_of(text, data):
                output["blob"] = put_blob(blobs, data, mime or "text/plain")
            return output | {"body": text}
    return output | {"body": put_blob(blobs, data, mime or "application/octet-stream")}


def _is_utf8_of(text: str, data: bytes) -> bool:
    if text.isascii() and data.isascii():
        return len(text) == len(data)  # which spares a copy
    return text.encode() == data
