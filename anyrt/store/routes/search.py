"""The request of a search. `anyrt.store.search` answers it."""

from typing import Annotated, Any

from msgspec import Meta

from anyrt.query.filters import parse_filter
from anyrt.store.bodies import Body, invalid, parse, refusal, require
from anyrt.store.data.declarations import SCOPE
from anyrt.store.engines.dialect import Phrase
from anyrt.store.queries import words
from anyrt.store.router import SPACE, Call, route
from anyrt.store.search.request import Search

MAX_HITS = 100
MAX_PASSAGES = 10


class SearchBody(Body, frozen=True):
    query: str = ""
    scopes: tuple[str, ...] = ()
    limit: Annotated[int, Meta(ge=0)] = 0
    mode: str = ""
    require: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_data: Annotated[int, Meta(ge=-1)] = 0
    passages: Annotated[int, Meta(ge=0)] = 0
    filter: Any = None


@route(f"POST {SPACE}/search", reads=True)
def search(call: Call, space: str) -> Search:
    body = parse(call.body, SearchBody, bad_date="filter.invalid")
    require(query=body.query.strip())
    if body.mode not in ("", "hybrid", "fts", "vector"):
        raise refusal("search.bad_mode", "mode must be hybrid, fts or vector")
    if not all(map(SCOPE.fullmatch, body.scopes)):
        raise refusal("search.bad_scope", f"a scope must match {SCOPE.pattern}")
    return Search(
        space=space,
        query=body.query,
        mode=body.mode or "hybrid",
        scopes=body.scopes,
        wanted=words.phrases(body.query),
        required=_terms("require", body.require),
        banned=_terms("exclude", body.exclude),
        conditions=parse_filter(body.filter),
        limit=min(body.limit or 10, MAX_HITS),
        excerpt_chars=body.max_data or 512,
        passages=min(body.passages, MAX_PASSAGES),
    )


def _terms(name: str, terms: tuple[str, ...]) -> list[Phrase]:
    found = [(tuple(words.words(term)), term.endswith("*")) for term in terms]
    if sum(len(phrase) for phrase, _ in found) > words.MAX_WORDS:
        raise invalid(f"{name} holds at most {words.MAX_WORDS} words")
    return [term for term in found if term[0]]
