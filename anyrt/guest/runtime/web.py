"""The `http` global."""

import json
from collections.abc import Iterable
from typing import Any

from anyrt.guest.hostcalls.blobs import Blob
from anyrt.guest.hostcalls.ipc import EffectError, effect, effect_error
from anyrt.protocol.values import Json, Object


class BinaryBody(Exception):
    """The reply is not text. Its bytes are in `.blob`."""

    __module__ = "builtins"


class Response:
    """A reply: `.status`, `.headers` (lower-case names), the final `.url`, and the body.

    `.text` and `.json()` read it, `.content` is its bytes, and `.blob` holds them on the host
    unless they are plain UTF-8 text.
    """

    def __init__(self, reply: Object) -> None:
        self.status: int = reply["status"]
        self.headers: dict[str, str] = reply.get("headers") or {}
        self.url: str = reply.get("url") or ""
        self._body: Json = reply.get("body", "")
        self._binary = Blob.is_ref(self._body)
        ref = self._body if self._binary else reply.get("blob")
        self.blob = Blob.from_ref(ref) if ref else None

    @property
    def text(self) -> str:
        if self._binary and self.blob is not None:
            raise BinaryBody(f"the body is {self.blob.size} bytes of {self.blob.mime}; use .blob")
        return str(self._body or "")

    @property
    def content(self) -> bytes:
        """The body's bytes, as the server sent them once they are decompressed."""
        return self.text.encode() if self.blob is None else bytes(self.blob)

    def json(self) -> Json:
        """The body, parsed."""
        return json.loads(self.text.removeprefix("\ufeff"))

    def __repr__(self) -> str:
        return f"<Response {self.status} {self.url}>"


class Http:
    """HTTP through the host. No status raises; a failure to get a reply is an EffectError.

    Keywords: params, headers, json, body, timeout, redirects, response, stream, credential.
    """

    def _send(self, verb: str, url: str, options: Object) -> Response:
        return Response(effect(f"http.{verb}", {"url": url, **options}))

    def get(self, url: str, **kw: Any) -> Response:
        """Send a GET."""
        return self._send("get", url, kw)

    def head(self, url: str, **kw: Any) -> Response:
        """Send a HEAD."""
        return self._send("head", url, kw)

    def post(self, url: str, **kw: Any) -> Response:
        """Send a POST."""
        return self._send("post", url, kw)

    def put(self, url: str, **kw: Any) -> Response:
        """Send a PUT."""
        return self._send("put", url, kw)

    def patch(self, url: str, **kw: Any) -> Response:
        """Send a PATCH."""
        return self._send("patch", url, kw)

    def delete(self, url: str, **kw: Any) -> Response:
        """Send a DELETE."""
        return self._send("delete", url, kw)

    def get_many(
        self, items: Iterable[str | Object], **common: Any
    ) -> list[Response | EffectError]:
        """GET each URL or dict of keywords, which replace the common ones of the same name.

        A failure is returned in its place, not raised.
        """
        if isinstance(items, str | dict):
            raise TypeError("get_many() takes a list of URLs or dicts; for one, use http.get()")
        payloads = [common | ({"url": item} if isinstance(item, str) else item) for item in items]
        results = effect("batch", {"name": "http.get", "payloads": payloads})["results"]
        return [
            effect_error(slot["error"]["type"], slot["error"]["message"])
            if "error" in slot
            else Response(slot)
            for slot in results
        ]


http = Http()
