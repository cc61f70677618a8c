"""The steps of one search. It goes on by words when there are no vectors to be had."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from anyrt.protocol.embedding import EmbedderDown, Refused
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.store.data.records import Session
from anyrt.store.engines.db import T, Unavailable
from anyrt.store.queries import texts
from anyrt.store.search import hits, ranking, vectors
from anyrt.store.search.meanings import Meanings
from anyrt.store.search.request import Search
from anyrt.store.search.vectors import Place

EMBEDDER_S = 5  # the wire's limit on the wait for vectors


class Read(Protocol):
    async def __call__(self, fn: Callable[[Session], T], *, quick: bool = True) -> T: ...


async def answer(search: Search, read: Read, meanings: Meanings | None) -> Object:
    if search.mode == "vector" and not meanings:
        raise WireError(400, "index.no_embedder", "this store has no embedder: see search.model")
    using = None if search.mode == "fts" else meanings
    by_words = partial(hits.by_words, search=search, with_allowed=bool(using))
    finding = asyncio.ensure_future(read(by_words, quick=False))
    status = "skipped" if search.mode == "fts" else "used" if using else "disabled"
    cosines: dict[Place, float] = {}
    try:
        if using:
            async with asyncio.timeout(EMBEDDER_S):
                cosines = await _by_meaning(search, read, using, finding)
    except (EmbedderDown, Refused, TimeoutError, Unavailable) as error:
        status = "unavailable"
        if search.mode == "vector":
            reason = str(error) or f"the embedder did not answer within {EMBEDDER_S} s"
            raise WireError(503, "index.embedder_unavailable", reason) from None
    finally:
        found = await finding

    def reply(session: Session) -> Object:
        tx, used = session.tx, status == "used"
        unembedded = used and any(vectors.waiting(tx, 1, base) for base in found.scopes)
        return {
            "hits": hits.best(session, search, found, cosines),
            "mode": search.mode if used else "fts",
            "vectorStatus": status,
            **({"truncated": True} if unembedded or texts.unfinished(tx, search.space) else {}),
        }

    return await read(reply, quick=False)


async def _by_meaning(
    search: Search, read: Read, meanings: Meanings, finding: asyncio.Future[hits.Candidates]
) -> dict[Place, float]:
    areas = await read(lambda session: texts.areas(session.tx, search.space))
    bases = [base for scope, base in areas.items() if scope in search.scopes or not search.scopes]
    if not bases:  # so a new agent's first answer does not wait for the model
        meanings.prepare()
        return {}
    query = await meanings.query(search.query)
    # The latest of a conversation is found by its words, and is not worth a wait at each message.
    spoken = {areas.get(scope) for scope in ranking.CONVERSATIONS if search.mode != "vector"}
    await meanings.catch_up([base for base in bases if base not in spoken])
    found = await asyncio.shield(finding)
    cosines: dict[Place, float] = {}
    for base in found.scopes:
        others = found.allowed is None
        cosines |= await meanings.nearest(base, query, found.compared(base), others=others)
    return cosines
