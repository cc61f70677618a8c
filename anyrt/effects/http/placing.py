"""Puts a secret into a request, where its binding says. No I/O.

A request is kept without its secret, which is added to each hop as it is sent. So no URL that a
program or a trace is given has ever held one.
"""

import base64
import re
from dataclasses import replace
from urllib.parse import quote, unquote, unquote_plus

from anyrt.agent_space.places import KEY, Place
from anyrt.effects.base import EffectError
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.headers import HOST_HEADERS, header_value
from anyrt.effects.http.mask import LEAD_CHARS, MASK, KnownSecret
from anyrt.effects.http.request import Request

FORM = "application/x-www-form-urlencoded"
MAX_FORM_BYTES = 2**23
_FORM_TYPE = re.compile(rf"{FORM}(; *charset=utf-8)?", re.IGNORECASE)


def header_of(place: Place) -> str | None:
    return {"header": place.name, "basic": "authorization"}.get(place.kind)


def describe(place: Place) -> str:
    return {
        "header": f"in the header {place.name}",
        "query": f"in the query as {place.name}",
        "form": f"in the form as {place.name}",
        "path": "in the path",
        "basic": "as basic authentication",
    }[place.kind]


def check_room(request: Request, place: Place) -> None:
    """Raise unless the server will take the secret for a secret, and never for content."""
    problem = None
    if (header := header_of(place)) in HOST_HEADERS:
        problem = f"a credential cannot go in the header {header!r}"
    elif header in request.headers:
        problem = f"both headers and credential set the header {header!r}"
    elif place.kind == "query" and _without(request.url.query, place.name) != request.url.query:
        problem = f"the credential goes {describe(place)}; leave that out of the URL and params"
    elif place.kind == "path":
        steps = unquote(request.url.path).replace("\\", "/").split("/")
        if _rest_of_path(request.url.path, place) is None or ".." in steps:
            start = f"{place.before}{KEY}{place.after}"
            problem = f"the credential goes in the path, which must start with {start} as written"
    elif place.kind == "form":
        if not _is_form(request):
            problem = f"the credential goes in a form: POST one of at most {MAX_FORM_BYTES} bytes"
        elif _without(form := request.body.read().decode("latin-1"), place.name) != form:
            problem = f"the credential goes {describe(place)}; leave that out of the data"
    if problem:
        raise EffectError("TypeError", problem)


def placed(request: Request, place: Place, value: str) -> Request:
    """A redirect may lead to a hop that has no such place. That hop goes without the secret."""
    url, pair = request.url, f"{quote(place.name)}={quote(value, safe='')}"
    match place.kind:
        case "header":
            return request.with_header(place.name, header_value(place.name, place.before + value))
        case "basic":
            return request.with_header("authorization", f"Basic {_login(place, value)}")
        case "query":
            query = "&".join(filter(None, (pair, _without(url.query, place.name))))
            return replace(request, url=replace(url, query=query))
        case "path" if (rest := _rest_of_path(url.path, place)) is not None:
            path = place.before + quote(value, safe=":@") + place.after + rest
            return replace(request, url=replace(url, path=path))
        case "form" if _is_form(request):
            form = b"&".join(filter(None, (pair.encode(), request.body.read())))
            return replace(request.with_header("content-type", FORM), body=Body.of(form))
    return request


def known_forms(place: Place | None, value: str) -> set[KnownSecret]:
    """How a host that was sent the secret there may echo it."""
    if place is None:
        return {KnownSecret(value)}
    if place.kind == "basic":
        return {KnownSecret(value), KnownSecret(_login(place, value), "authorization", "Basic ")}
    name, before = place.name or place.kind, place.before.lstrip()
    return {KnownSecret(value, name[-LEAD_CHARS:], before[-LEAD_CHARS:])}


def _login(place: Place, value: str) -> str:
    return base64.b64encode(f"{place.before}{value}{place.after}".encode()).decode()


def _without(pairs: str, name: str) -> str:
    kept = (pair for pair in pairs.split("&") if unquote_plus(pair.partition("=")[0]) != name)
    return "&".join(kept)


def _rest_of_path(path: str, place: Place) -> str | None:
    """What follows the place. In a redirect, the mask stands where the secret stood."""
    for stand_in in (quote(KEY), MASK):
        start = f"{place.before}{stand_in}{place.after}"
        rest = path.removeprefix(start)
        if path.startswith(start) and (rest[:1] in ("", "/") or start.endswith("/")):
            return rest
    return None


def _is_form(request: Request) -> bool:
    content_type = request.headers.get("content-type", "" if request.body.size else FORM)
    return (
        request.method == "POST"
        and bool(_FORM_TYPE.fullmatch(content_type))
        and "content-encoding" not in request.headers
        and request.body.size <= MAX_FORM_BYTES
    )
