"""A search, once its request has been checked."""

from dataclasses import dataclass

from anyrt.query.filters import Filter
from anyrt.store.engines.dialect import Phrase, Terms
from anyrt.store.queries.words import tokens


@dataclass(frozen=True, kw_only=True, slots=True)
class Search:
    space: str
    query: str
    mode: str  # hybrid, fts or vector
    scopes: tuple[str, ...]  # none means all
    wanted: list[Phrase]
    required: list[Phrase]
    banned: list[Phrase]
    conditions: tuple[Filter, ...]  # on the row of a hit's object
    limit: int
    excerpt_chars: int  # -1 for the whole text
    passages: int  # how many to show besides the best

    def terms(self) -> Terms:
        return Terms(tokens(self.wanted), tokens(self.required), tokens(self.banned))
