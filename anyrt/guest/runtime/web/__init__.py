"""The `http` global and its replies. `requests` and `urlopen` are built on them."""

import io
import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from http import HTTPStatus
from typing import Any, Self

from anyrt.guest.hostcalls.blobs import Blob
from anyrt.guest.hostcalls.ipc import EffectError, effect, effect_error
from anyrt.guest.runtime.web import keywords
from anyrt.guest.runtime.web.cookies import CookieJar
from anyrt.guest.runtime.web.errors import EXCEPTIONS
from anyrt.guest.runtime.web.headers import Headers, links, parameters
from anyrt.guest.stdlib import legacy
from anyrt.protocol.values import Json, Object

_OTHER = "http.request"  # the effect for any method but these:
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class BinaryBody(Exception):
    """The reply is not text. Its bytes are in `.blob`."""

    __module__ = "builtins"


class Response:
    """A reply: `.status` (or `.status_code`), `.ok`, `.headers`, the final `.url`, and the body.

    `.text` and `.json()` read it, `.content` is its bytes, and `.blob` holds them on the host
    unless they are plain UTF-8 text. As in requests, there are also `.reason`, `.encoding`,
    `.links`, `.cookies` and `.history`.
    """

    _encoding: str | None = None  # once the program has chosen one

    def __init__(self, reply: Object) -> None:
        self.status: int = reply["status"]
        self.headers = (dict if legacy.active else Headers)(reply.get("headers") or {})
        self.url: str = reply.get("url") or ""
        self._body: Json = reply.get("body", "")
        self._hops: list[Object] = reply.get("history") or []
        self._binary = Blob.is_ref(self._body)
        ref = self._body if self._binary else reply.get("blob")
        self.blob = Blob.from_ref(ref) if ref else None

    @property
    def text(self) -> str:
        if self._encoding:
            return self.content.decode(self._encoding, "replace")
        if self._binary and self.blob is not None:
            raise BinaryBody(f"the body is {self.blob.size} bytes of {self.blob.mime}; use .blob")
        return str(self._body or "")

    @cached_property
    def content(self) -> bytes:
        """The body's bytes, as the server sent them once they are decompressed."""
        return str(self._body or "").encode() if self.blob is None else bytes(self.blob)

    def json(self, **options: Any) -> Json:
        """The body, parsed."""
        return json.loads(self.text.removeprefix("\ufeff"), **options)

    @property
    def status_code(self) -> int:
        return self.status

    @property
    def ok(self) -> bool:
        return not 400 <= self.status < 600

    @property
    def reason(self) -> str:
        return _REASONS.get(self.status, "")

    @property
    def is_redirect(self) -> bool:
        return self.status in (301, 302, 303, 307, 308) and "location" in self.headers

    @property
    def history(self) -> list[Self]:
        return list(map(type(self), self._hops))

    @property
    def links(self) -> dict[str, dict[str, str]]:
        return {each.get("rel", each["url"]): each for each in links(self.headers.get("link", ""))}

    @property
    def cookies(self) -> CookieJar:
        jar = CookieJar()
        jar.receive(self.url, self.headers.get("set-cookie", ""))
        return jar

    @property
    def encoding(self) -> str | None:
        """The charset that the server names, or else UTF-8 if it fits. Set it to decode anew."""
        named = parameters(self.headers.get("content-type", "")).get("charset")
        return self._encoding or named or self.apparent_encoding

    @encoding.setter
    def encoding(self, name: str | None) -> None:
        self._encoding = name

    @property
    def apparent_encoding(self) -> str | None:
        """None where the bytes are not plain UTF-8, which leaves the choice to the host."""
        return "utf-8" if self.blob is None else None

    @cached_property
    def raw(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    def raise_for_status(self) -> None:
        """Raise requests.HTTPError if the status is 4xx or 5xx."""
        if not self.ok:
            fault = f"{'Client' if self.status < 500 else 'Server'} Error: {self.reason}"
            raise EXCEPTIONS["HTTPError"](
                f"{self.status} {fault} for url: {self.url}", response=self
            )

    def iter_content(self, chunk_size: int | None = 1, decode_unicode: bool = False) -> Any:
        """The body in pieces. It has all arrived by then, also with `stream=True`."""
        return _pieces(self.text if decode_unicode else self.content, chunk_size)

    def iter_lines(
        self, chunk_size: int = 512, decode_unicode: bool = False, delimiter: Any = None
    ) -> Iterator[Any]:
        """The body's lines, without their ends."""
        whole = self.text if decode_unicode else self.content
        return iter(whole.split(delimiter) if delimiter else whole.splitlines())

    def close(self) -> None:
        """Do nothing: no connection is held."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __repr__(self) -> str:
        return f"<Response {self.status} {self.url}>"


def _pieces(whole: str | bytes, size: int | None) -> Iterator[str | bytes]:
    size = size or len(whole) or 1
    return (whole[start : start + size] for start in range(0, len(whole), size))


def _call(name: str, method: str, payload: Object) -> Object:
    reply: Object = effect(name, payload | {"method": method} if name == _OTHER else payload)
    return reply


def send(method: str, payload: Object) -> Object:
    name = f"http.{method.lower()}" if method in _METHODS else _OTHER
    return _followed(method, payload, _call(name, method, payload))


def _payload(method: str, url: str, options: Object) -> Object:
    return {"url": url, **options} if legacy.active else keywords.payload(method, url, options)


def _followed(method: str, payload: Object, reply: Object) -> Object:
    """The last reply. A redirect that needs permission is a call of its own, which can wait."""
    while hop := reply.get("next"):
        before = [*reply.get("history", ()), {k: reply[k] for k in ("status", "headers", "url")}]
        reply = _call(hop["effect"], method, payload := payload | hop["changes"])
        reply["history"] = [*before, *reply.get("history", ())]
    return reply


def _send(method: str, url: str, options: Object, **positional: Any) -> Response:
    given = {name: value for name, value in positional.items() if value is not ...}
    return Response(send(method, _payload(method, url, given | options)))


def _result(payload: Object, slot: Object) -> Response | EffectError:
    if error := slot.get("error"):
        return effect_error(error["type"], error["message"])
    try:
        return Response(_followed("GET", payload, slot))
    except EffectError as refusal:
        return refusal


class Http:
    """HTTP through the host. No status raises; a failure to get a reply is an EffectError.

    Keywords, as in requests: params, data, json, files, headers, auth, cookies, timeout,
    allow_redirects, stream. Also body (text, bytes or a Blob), redirects, response and
    credential. help(Response) describes the reply.
    """

    def get(self, url: str, params: Any = ..., **kw: Any) -> Response:
        """Send a GET."""
        return _send("GET", url, kw, params=params)

    def head(self, url: str, **kw: Any) -> Response:
        """Send a HEAD."""
        return _send("HEAD", url, kw)

    def post(self, url: str, data: Any = ..., json: Any = ..., **kw: Any) -> Response:
        """Send a POST."""
        return _send("POST", url, kw, data=data, json=json)

    def put(self, url: str, data: Any = ..., **kw: Any) -> Response:
        """Send a PUT."""
        return _send("PUT", url, kw, data=data)

    def patch(self, url: str, data: Any = ..., **kw: Any) -> Response:
        """Send a PATCH."""
        return _send("PATCH", url, kw, data=data)

    def delete(self, url: str, **kw: Any) -> Response:
        """Send a DELETE."""
        return _send("DELETE", url, kw)

    def options(self, url: str, **kw: Any) -> Response:
        """Send an OPTIONS."""
        return _send("OPTIONS", url, kw)

    def request(self, method: str, url: str, **kw: Any) -> Response:
        """Send a request with any method, such as PROPFIND."""
        return _send(method.upper(), url, kw)

    def get_many(
        self, items: Iterable[str | Object], **common: Any
    ) -> list[Response | EffectError]:
        """GET each URL or dict of keywords, which replace the common ones of the same name.

        A failure is returned in its place, not raised.
        """
        if isinstance(items, str | dict):
            raise TypeError("get_many() takes a list of URLs or dicts; for one, use http.get()")
        asked = [common | ({"url": item} if isinstance(item, str) else item) for item in items]
        payloads = [_payload("GET", each["url"], each) if "url" in each else each for each in asked]
        results = effect("batch", {"name": "http.get", "payloads": payloads})["results"]
        return list(map(_result, payloads, results))


http = Http()


def restore_legacy() -> None:
    """Take away what release 0.1.0 lacked: its traces hold the errors and the help that it gave."""
    for name in [name for name in vars(Response) if name[0] != "_"]:
        if name not in ("text", "json"):
            delattr(Response, name)
    del Response.__enter__, Response.__exit__, Http.options, Http.request
    Http.__doc__ = (
        "HTTP through the host. No status raises; a failure to get a reply is an EffectError.\n\n"
        "Keywords: params, headers, json, body, timeout, redirects, response, stream, credential."
    )
    for owner, names in (Http, "get post put patch"), (Response, "json"):
        for name in names.split():
            setattr(owner, name, _without_new_parameters(vars(owner)[name]))


def _without_new_parameters(method: Any) -> Any:
    def send(self: Http, url: str, **kw: Any) -> Any:
        return method(self, url, **kw)

    def read(self: Response) -> Any:
        return method(self)

    narrowed = read if method.__name__ == "json" else send
    narrowed.__name__, narrowed.__qualname__ = method.__name__, method.__qualname__
    narrowed.__doc__ = method.__doc__
    return narrowed
