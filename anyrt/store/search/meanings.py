"""Keeping the vectors up with the texts, and finding those nearest to a query."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

import structlog

from anyrt.protocol.embedding import Embedder, EmbedderDown, Nearest, Refused
from anyrt.store.data.records import Session
from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.queries import texts
from anyrt.store.search import centring, pgvector, vectors
from anyrt.store.search.vectors import Model, Place

STEP_PASSAGES = 16
WORTH_LOADING = 32  # texts; fewer wait until a search loads the model
CATCH_UP_S = 1
RETRY_S = 5
NEAREST = 100  # passages of each area
QUERY_CHARS = 2000
_LOADED_AT_ONCE = 4000
_QUERIES_KEPT = 8
_TAKEN_OVER = (
    "another device has given the store another model; give all devices the same [search] settings"
)

log = structlog.get_logger()


class Meanings:
    def __init__(self, db: Database, session: Callable[[Tx], Session], embedder: Embedder) -> None:
        self._db, self._session, self._embedder = db, session, embedder
        self._model: Model | None = None
        self._start = -1  # the embedder's, when its model was last looked at
        self._adopting, self._loading = asyncio.Lock(), asyncio.Lock()
        self._loaded: dict[int, int] = {}  # for each area, the last id that the embedder has
        self._queries: dict[str, bytes] = {}
        self._wanted = False  # a search has found the embedder asleep
        self.problem = ""

    async def serve(self) -> NoReturn:
        async def build_or_pause() -> None:
            try:
                await self._build()
            except Exception as error:
                if not isinstance(error, EmbedderDown | Refused | Unavailable):
                    log.exception("store.vectors_failed")
                await asyncio.sleep(RETRY_S)

        await self._db.follow(texts.UNEMBEDDED, build_or_pause)

    def prepare(self) -> None:
        """Have the model fetched and loaded, with nobody waiting for it."""
        self._wanted = True
        self._db.wake([texts.UNEMBEDDED])

    async def waiting(self) -> int:
        """How many texts have no vectors yet."""
        return await self._db.read(partial(vectors.waiting, most=10**9))

    async def query(self, text: str) -> bytes:
        """Raises `EmbedderDown` or `Refused`."""
        self.prepare()
        model, text = await self._current(urgent=True), text[:QUERY_CHARS]
        if text not in self._queries:
            (vector,) = await self._packed([text], model, urgent=True)
            self._queries = dict([*self._queries.items(), (text, vector)][-_QUERIES_KEPT:])
        return self._queries[text]

    async def catch_up(self, bases: Sequence[int]) -> None:
        """Let a search see what was written just before it. A long backlog is not waited for."""
        deadline = time.monotonic() + CATCH_UP_S
        with suppress(Unavailable):  # a full disk can still be searched
            for base in bases:
                count = partial(vectors.waiting, most=STEP_PASSAGES + 1, base=base)
                few = 0 < await self._db.read(count, quick=True) <= STEP_PASSAGES
                if few and time.monotonic() < deadline:
                    await self._step(base, urgent=True)

    async def nearest(
        self, base: int, query: bytes, rows: list[int], *, others: bool
    ) -> dict[Place, float]:
        """The query's cosine with each passage of `rows`, and with the area's nearest `others`."""
        model = self._model

        def of_rows(tx: Tx) -> dict[int, Place]:
            if vectors.model(tx) != model:
                self.problem = _TAKEN_OVER
                raise EmbedderDown(_TAKEN_OVER)
            return vectors.places(tx, "text_row", rows)

        places = await self._db.read(of_rows, quick=True)
        asked = Nearest(query, NEAREST if others else 0, list(places))
        while True:
            if model and model.pgvector:
                found = await self._db.read(partial(pgvector.search, base=base, asked=asked))
            else:
                await self._load(base)
                found = await self._embedder.search_matrix(base, asked)
            unknown = partial(vectors.places, column="id", values=[*found.keys() - places.keys()])
            places |= await self._db.read(unknown, quick=True)
            if gone := [*found.keys() - places.keys()]:
                await self._embedder.change_matrix(base, (), gone)
            if len(gone) <= NEAREST // 4:
                return {places[id_]: cosine for id_, cosine in found.items() if id_ in places}

    async def _load(self, base: int) -> None:
        async with self._loading:
            while True:
                last = self._loaded.get(base, base)
                page = partial(vectors.after, base=base, last_id=last, most=_LOADED_AT_ONCE)
                if not (added := await self._db.read(page, quick=True)):
                    return
                await self._embedder.change_matrix(base, added, ())
                self._loaded[base] = added[-1][0]

    async def _current(self, *, urgent: bool) -> Model:
        """The store's model. A process makes its own the store's once, so no two take turns."""
        embedder = self._embedder
        if self._model and embedder.awake and self._start == embedder.start:
            return self._model
        await embedder.embed((), urgent=urgent)
        async with self._adopting:
            if not self._model or self._start != embedder.start:
                start = embedder.start
                centre = centring.centre_of(await embedder.embed(centring.PROBES, urgent=True))
                if not self._model or not centring.same_model(self._model.centre, centre):
                    adopt = partial(vectors.adopt, centre=centre)
                    self._model = await self._db.write_shared(adopt, texts.UNEMBEDDED)
                self._start, self._loaded, self._queries = start, {}, {}
            return self._model

    async def _build(self) -> None:
        count = partial(vectors.waiting, most=WORTH_LOADING)
        if self.problem:
            if await self._db.read(vectors.model, quick=True) != self._model:
                return
            self.problem = ""
        if self._wanted:
            self._wanted = False
            await self._current(urgent=False)
        if await self._db.read(count, quick=True) >= (1 if self._embedder.awake else WORTH_LOADING):
            # The areas take turns, so that a long history does not hold up the memories.
            while bases := await self._db.read(vectors.behind, quick=True):
                for base in bases:
                    await self._step(base, urgent=False)

    async def _step(self, base: int, *, urgent: bool) -> None:
        model, db = await self._current(urgent=urgent), self._db
        work = await db.read(lambda tx: vectors.next_work(self._session(tx), base, STEP_PASSAGES))
        numbers = await self._packed(work.passages, model, urgent=urgent)
        made = dict(zip(work.passages, numbers, strict=True))

        def save(tx: Tx) -> bool:
            return vectors.save(self._session(tx), model, work, made)

        if not await db.write_shared(save, texts.UNEMBEDDED, durable=False):
            self.problem = _TAKEN_OVER
            raise EmbedderDown(_TAKEN_OVER)

    async def _packed(self, passages: list[str], model: Model, *, urgent: bool) -> list[bytes]:
        """A text that is refused gets a vector that is near nothing, and holds up no other."""
        try:
            made = await self._embedder.embed(passages, urgent=urgent)
        except Refused:
            if len(passages) > 1:
                return [(await self._packed([one], model, urgent=urgent))[0] for one in passages]
            await self._embedder.embed(centring.PROBES[:1], urgent=urgent)  # unless all are
            return [bytes(len(model.centre))]
        if any(len(vector) != len(model.centre) for vector in made):
            self._start = -1
            raise EmbedderDown("the model has changed")
        return [centring.packed(vector, model.centre) for vector in made]
