"""`import requests`: that library's interface and defaults, over the `http.*` effects."""

import json
from collections.abc import Callable
from datetime import timedelta
from functools import partial, wraps
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from anyrt.guest.hostcalls.ipc import EffectError, effect
from anyrt.guest.runtime import web
from anyrt.guest.runtime.web import keywords
from anyrt.guest.runtime.web.cookies import CookieJar
from anyrt.guest.runtime.web.errors import EXCEPTIONS, JSONDecodeError
from anyrt.guest.runtime.web.headers import Headers, links
from anyrt.guest.runtime.web.keywords import AuthBase, HTTPBasicAuth, PreparedRequest
from anyrt.guest.standins.urllib3 import Retry
from anyrt.guest.stdlib import clock
from anyrt.guest.stdlib.imports import submodule
from anyrt.protocol.values import Json, Object

_TOTAL_S = 900  # a timeout limits silence only, but the host needs an end
_OWN_KEYWORDS = ("credential", "redirects")
_KEYWORDS = (
    *("params", "data", "json", "files", "headers", "cookies", "auth", "timeout"),
    *("allow_redirects", "stream", "verify", "proxies", "cert", "hooks", *_OWN_KEYWORDS),
)
# The host has one type, URLError, for all of these.
_BY_CAUSE = {"bad URL": "InvalidURL", "timed out": "ReadTimeout", "SSL": "SSLError"}
_BY_TYPE = {
    "URLError": "ConnectionError",
    "forbidden": "ConnectionError",
    "too_large": "RequestException",
}


class Response(web.Response):
    """A reply, which is true if it is `ok`. Any body can be read as `.text`."""

    request: PreparedRequest | None = None
    elapsed = timedelta()

    @property
    def text(self) -> str:
        if self._binary:
            return self.content.decode(self.encoding or "utf-8", "replace")
        return super().text

    def json(self, **options: Any) -> Json:
        """The body, parsed."""
        try:
            return super().json(**options)
        except json.JSONDecodeError as error:
            raise JSONDecodeError(error.msg, error.doc, error.pos) from None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Response [{self.status}]>"


class HTTPAdapter:
    """Mount one on a Session to retry its requests. The host decides the size of the pools."""

    def __init__(
        self,
        pool_connections: int = 10,
        pool_maxsize: int = 10,
        max_retries: Retry | int | None = 0,
        pool_block: bool = False,
    ) -> None:
        self.max_retries = (
            max_retries if isinstance(max_retries, Retry) else Retry(max_retries or 0)
        )

    def __init_subclass__(cls) -> None:
        raise TypeError("HTTPAdapter only retries; give timeout and headers with each request")


def _retrying(retry: Retry, method: str, send: Callable[[], Response]) -> Response:
    failures: list[str] = []
    while True:
        retry_after = ""
        try:
            response = send()
        except (EXCEPTIONS["ConnectionError"], EXCEPTIONS["Timeout"]) as error:
            failures.append("read" if isinstance(error, EXCEPTIONS["Timeout"]) else "connect")
            if not retry.allows(method) or retry.is_spent(failures):
                raise
        else:
            retry_after = response.headers.get("retry-after", "")
            if not retry.is_retry(method, response.status, bool(retry_after)):
                return response
            failures.append("status")
            if retry.is_spent(failures):
                if not retry.raise_on_status:
                    return response
                message = f"too many {response.status} error responses for url: {response.url}"
                raise EXCEPTIONS["RetryError"](message, request=response.request)
        if seconds := retry.wait_s(len(failures), retry_after):
            effect("sleep", {"seconds": seconds})


class Session:
    """Keeps `.cookies`, and adds its `.headers`, `.params` and `.auth` to each request."""

    def __init__(self) -> None:
        self.headers: Any = Headers()
        self.cookies: Any = CookieJar()
        self.params: Object = {}
        self.auth = self.cert = None
        self.proxies: Object = {}
        self.verify = True
        self.adapters: dict[str, HTTPAdapter] = {}

    def mount(self, prefix: str, adapter: HTTPAdapter) -> None:
        """Retry the requests whose URL starts with `prefix` as the adapter says."""
        self.adapters[prefix] = adapter

    def request(self, method: str, url: str, **kw: Any) -> Response:
        """Send a request, with the keywords of requests and with `credential`, as in `http`."""
        if unknown := kw.keys() - _KEYWORDS:
            raise TypeError(f"request() got an unexpected keyword argument {min(unknown)!r}")
        method = method.upper()
        url, options = self._merged(str(url).strip(), kw)
        send = partial(self._send, method, keywords.payload(method, url, options))
        prefixes = [each for each in self.adapters if url.lower().startswith(each.lower())]
        if not prefixes:
            return send()
        return _retrying(self.adapters[max(prefixes, key=len)].max_retries, method, send)

    def _send(self, method: str, payload: Object) -> Response:
        sent = PreparedRequest(method, payload["url"], Headers(payload["headers"]), _body(payload))
        started = clock.now()
        try:
            response = Response(web.send(method, payload))
        except EffectError as error:
            if error.type not in _BY_TYPE:
                raise
            causes = (name for words, name in _BY_CAUSE.items() if words in error.message)
            raise EXCEPTIONS[next(causes, _BY_TYPE[error.type])](
                error.message, request=sent
            ) from None
        response.request, response.elapsed = sent, timedelta(seconds=clock.now() - started)
        self.cookies = (
            self.cookies if isinstance(self.cookies, CookieJar) else CookieJar(self.cookies)
        )
        for reply in (*response.history, response):
            self.cookies.receive(reply.url, reply.headers.get("set-cookie", ""))
        if response.is_redirect and len(response.history) == keywords.MAX_REDIRECTS:
            message = f"Exceeded {keywords.MAX_REDIRECTS} redirects."
            raise EXCEPTIONS["TooManyRedirects"](message, response=response)
        return response

    def _merged(self, url: str, given: Object) -> tuple[str, Object]:
        """The whole URL, and the other keywords with the session's and the library's defaults."""
        url, login = _without_login(url)
        defaults = {name: getattr(self, name) for name in ("auth", "cert", "proxies", "verify")}
        options = defaults | {name: value for name, value in given.items() if value is not None}
        options["auth"] = options["auth"] or login
        options.setdefault("allow_redirects", "credential" not in options)
        options["cookies"] = CookieJar(self.cookies)
        options["cookies"].update(given.get("cookies") or {})
        headers = Headers(self.headers) | Headers(given.get("headers"))
        options["headers"] = {
            name: value.decode("latin-1") if isinstance(value, bytes) else value
            for name, value in headers.items()
        }
        idle = keywords.idle_timeout(given.get("timeout")) or {}
        options["timeout"] = idle | {"total": _TOTAL_S} if idle or given.get("stream") else None
        options.pop("stream", None)  # to the host that means text
        params = options.pop("params", {})
        if self.params and not isinstance(params, str | bytes):
            params = {**self.params, **params} if isinstance(params, dict) else params
        return keywords.with_query(url, params), options

    def get(self, url: str, params: Any = None, **kw: Any) -> Response:
        """Send a GET."""
        return self.request("GET", url, params=params, **kw)

    def head(self, url: str, **kw: Any) -> Response:
        """Send a HEAD, which follows no redirect unless `allow_redirects` is set."""
        return self.request("HEAD", url, **{"allow_redirects": False, **kw})

    def post(self, url: str, data: Any = None, json: Any = None, **kw: Any) -> Response:
        """Send a POST."""
        return self.request("POST", url, data=data, json=json, **kw)

    def put(self, url: str, data: Any = None, **kw: Any) -> Response:
        """Send a PUT."""
        return self.request("PUT", url, data=data, **kw)

    def patch(self, url: str, data: Any = None, **kw: Any) -> Response:
        """Send a PATCH."""
        return self.request("PATCH", url, data=data, **kw)

    def delete(self, url: str, **kw: Any) -> Response:
        """Send a DELETE."""
        return self.request("DELETE", url, **kw)

    def options(self, url: str, **kw: Any) -> Response:
        """Send an OPTIONS."""
        return self.request("OPTIONS", url, **kw)

    def close(self) -> None:
        """Do nothing: the host holds the connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


def _without_login(url: str) -> tuple[str, tuple[str, str] | None]:
    """Split off a URL's `user:password@`. Raises what requests does for a URL that is no use."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise EXCEPTIONS["InvalidURL"](f"{url[:200]!r}: {error}") from None
    if parts.scheme not in ("http", "https"):
        kind = "InvalidSchema" if parts.scheme else "MissingSchema"
        raise EXCEPTIONS[kind](f"{url[:200]!r} must start with http:// or https://")
    if parts.username is None:
        return url, None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return bare, (unquote(parts.username), unquote(parts.password or ""))


def _body(payload: Object) -> Any:
    if payload.get("json") is None:
        return payload.get("body")
    return json.dumps(payload["json"], default=str).encode()


def _in_a_new_session(name: str) -> Any:
    @wraps(getattr(Session, name))
    def send(*args: Any, **kw: Any) -> Any:
        return getattr(Session(), name)(*args, **kw)

    return send


class _Codes(dict[str, int]):
    """Status codes by name, such as `codes.ok` and `codes["not_found"]`."""

    def __getattr__(self, name: str) -> int:
        if name.lower() not in self:
            raise AttributeError(f"no status code is named {name!r}")
        return self[name.lower()]


_CODES = {name.lower(): status.value for name, status in HTTPStatus.__members__.items()}
_ALIASES = {"okay": 200, "moved": 301, "bad": 400, "too_many": 429, "server_error": 500}


_MODELS = {"Response": Response, "PreparedRequest": PreparedRequest}
_VERBS = ("request", "get", "head", "post", "put", "patch", "delete", "options")
_PUBLIC = {
    **{name: _in_a_new_session(name) for name in _VERBS},
    **EXCEPTIONS,
    **_MODELS,
    "Session": Session,
    "session": Session,
    "codes": _Codes(_CODES | _ALIASES),
    "adapters": submodule("requests.adapters", HTTPAdapter=HTTPAdapter, Retry=Retry),
    "auth": submodule("requests.auth", AuthBase=AuthBase, HTTPBasicAuth=HTTPBasicAuth),
    "cookies": submodule("requests.cookies", RequestsCookieJar=CookieJar),
    "exceptions": submodule("requests.exceptions", **EXCEPTIONS),
    "models": submodule("requests.models", **_MODELS),
    "structures": submodule("requests.structures", CaseInsensitiveDict=Headers),
    "utils": submodule(
        "requests.utils",
        quote=quote,
        unquote=unquote,
        parse_header_links=links,
        dict_from_cookiejar=CookieJar.get_dict,
    ),
}
globals().update(_PUBLIC)
__all__ = list(_PUBLIC)
