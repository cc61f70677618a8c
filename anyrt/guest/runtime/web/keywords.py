"""Turn the keywords of `requests` into those of the `http.*` effects."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from anyrt.guest.hostcalls.blobs import Blob, blob
from anyrt.guest.hostcalls.ipc import effect_error
from anyrt.guest.runtime.web.cookies import CookieJar
from anyrt.guest.runtime.web.headers import Headers
from anyrt.protocol.values import Object

MAX_REDIRECTS = 20  # the host's limit

_INLINE_BYTES = 2**20  # a longer body goes as a blob
FORM = "application/x-www-form-urlencoded"
_ESCAPED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})  # as browsers do
_OPERATORS_CHOICE = {
    "verify": "certificates are always checked; the daemon's SSL_CERT_FILE can add an authority",
    "proxies": "the daemon chooses the proxy, by http.proxy in anybao.toml",
    "cert": "client certificates cannot be sent",
    "hooks": "call the function on the reply instead",
}


@dataclass
class PreparedRequest:
    """A request as it is sent. An `auth` function may change it."""

    method: str
    url: str
    headers: Headers
    body: Any


def payload(method: str, url: str, given: Object) -> Object:
    """The effect's payload. What the effect takes as it is stays as it is."""
    options = {"url": url, **given}
    for name, reason in _OPERATORS_CHOICE.items():
        value = options.pop(name, None)
        if value not in (None, True) if name == "verify" else value:
            raise effect_error("TypeError", f"{name} is not supported: {reason}. Leave it out")
    if not isinstance(options.get("params"), dict | None):
        options["url"] = with_query(url, options.pop("params"))
    if isinstance(timeout := options.get("timeout"), tuple):
        options["timeout"] = idle_timeout(timeout)
    if (follow := options.pop("allow_redirects", None)) is not None:
        options.setdefault("redirects", MAX_REDIRECTS if follow else 0)

    data, files, auth, cookies = (
        options.pop(k, None) for k in ("data", "files", "auth", "cookies")
    )
    if isinstance(options.get("body"), bytes | bytearray) and not data:
        data = options.pop("body")
    if not (data or files or auth or cookies):
        return options
    if (data or files) and options.get("body"):
        raise effect_error("TypeError", "a request takes data or body, not both")

    request = PreparedRequest(method, options["url"], Headers(options.get("headers")), None)
    if data or files:
        request.body, content_type = _multipart(data, files) if files else _body(data)
        request.headers.setdefault("content-type", content_type)
        options.pop("json", None)
    if cookies and (header := CookieJar(cookies).header_for(url)):
        request.headers.setdefault("cookie", header)
    if auth:
        request = (auth if callable(auth) else HTTPBasicAuth(*_login(auth)))(request)
    if request.body is not None:
        options["body"] = _sendable(request.body)
    return options | {"url": request.url, "headers": dict(request.headers)}


def with_query(url: str, params: Any) -> str:
    """`url` with more parameters, in the order and spelling that `requests` gives them."""
    query = _text(params) if isinstance(params, str | bytes) else urlencode(list(_pairs(params)))
    base = url.partition("#")[0]
    return f"{base}{'&' if '?' in base else '?'}{query}" if query else url


def idle_timeout(timeout: Any) -> Object | None:
    """Seconds, or (connect, read), as the host's one limit on silence."""
    limits = timeout if isinstance(timeout, tuple) else (timeout, timeout)
    if len(limits) != 2:
        raise ValueError(f"a timeout is seconds or (connect, read), not {timeout!r}")
    return None if limits[1] is None else {"idle": limits[1]}


class AuthBase:
    """Subclass it with a `__call__(request)` that changes the request and returns it."""


@dataclass
class HTTPBasicAuth(AuthBase):
    """Basic authentication (RFC 7617)."""

    username: str | bytes
    password: str | bytes

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        login = b":".join(_bytes(part, "latin-1") for part in (self.username, self.password))
        request.headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
        return request


def _login(auth: Any) -> tuple[Any, Any]:
    if not (isinstance(auth, tuple | list) and len(auth) == 2):
        raise TypeError("auth is (user, password), or a function that changes the request")
    return auth[0], auth[1]


def _pairs(fields: Any) -> Iterator[tuple[Any, Any]]:
    """A list repeats its key, and None is left out."""
    for name, given in fields.items() if isinstance(fields, Mapping) else fields or ():
        many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        yield from ((name, value) for value in (given if many else [given]) if value is not None)


def _body(data: Any) -> tuple[Any, str | None]:
    """The body that `data` stands for, and its content type."""
    if isinstance(data, Blob):
        return data, data.mime
    if isinstance(data, Mapping | list | tuple):
        return urlencode(list(_pairs(data))), FORM
    if isinstance(data, str):
        return data, None
    return b"".join(map(_bytes, data)) if isinstance(data, Iterator) else _bytes(data), None


def _multipart(data: Any, files: Any) -> tuple[bytes, str]:
    """A form with files (RFC 7578)."""
    if isinstance(data, str | bytes):
        raise ValueError("with files, data must be a dict or a list of pairs")
    parts = [_part(name, None, value) for name, value in _pairs(data)]
    for name, file in files.items() if isinstance(files, Mapping) else files:
        if not isinstance(file, tuple | list):
            file = (str(getattr(file, "name", name)).rpartition("/")[2], file)
        if file[1] is not None:
            parts.append(_part(name, *file))
    # A hash of the parts cannot occur in them, and is the same in a replay.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:32]
    line = f"--{boundary}".encode()
    body = b"".join(b"%b\r\n%b\r\n" % (line, part) for part in parts) + line + b"--\r\n"
    return body, f"multipart/form-data; boundary={boundary}"


def _part(
    name: Any, filename: Any, content: Any, mime: str | None = None, more: Object | None = None
) -> bytes:
    names = {"name": name} if filename is None else {"name": name, "filename": filename}
    quoted = "".join(f'; {key}="{_text(text).translate(_ESCAPED)}"' for key, text in names.items())
    mime = mime or (content.mime if isinstance(content, Blob) else None)
    headers = {"Content-Disposition": f"form-data{quoted}", "Content-Type": mime, **(more or {})}
    lines = [f"{key}: {value}" for key, value in headers.items() if value]
    if any("\r" in line or "\n" in line for line in lines):
        raise ValueError(f"a header of the file {name!r} holds a line break")
    return "\r\n".join([*lines, "", ""]).encode() + _bytes(content)


def _sendable(body: Any) -> str | Blob:
    if isinstance(body, str | Blob):
        return body
    return body.decode() if len(body) < _INLINE_BYTES and body.isascii() else blob.from_bytes(body)


def _bytes(value: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(value, bytes | bytearray | memoryview | Blob):
        return bytes(value)
    return _bytes(value.read()) if hasattr(value, "read") else str(value).encode(encoding)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
