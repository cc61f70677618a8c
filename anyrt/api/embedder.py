"""The handlers of `/embedder`, and giving the embedded store its embedder."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from anyrt.agent_space.secrets import Secrets
from anyrt.api.handlers import Handlers
from anyrt.client import routes
from anyrt.client.replies import EmbedderStatus
from anyrt.effects.http.proxy import is_for_proxy
from anyrt.embedding.embedder import Embedder
from anyrt.protocol.embedding import EmbedderDown
from anyrt.settings import Settings
from anyrt.wire.client import Client

if TYPE_CHECKING:
    from anyrt.store.search.meanings import Meanings

BY_WORDS = "Search is by words alone"


@dataclass(frozen=True)
class Searching:
    settings: Settings
    embedder: Embedder | None = None
    meanings: "Meanings | None" = None

    def bind(self, handle: Handlers) -> None:
        handle(routes.embedder)(self.status)
        handle(routes.start_embedder)(self.start)

    async def status(self) -> EmbedderStatus:
        if self.settings.addr:
            return EmbedderStatus(state="off", summary="The `any` server does the searching.")
        if not self.embedder:
            return EmbedderStatus(state="off", summary=f'{BY_WORDS}: search.model is "none".')
        model, state, (done, total) = (
            self.settings.search.model,
            self.embedder.state,
            self.embedder.downloaded,
        )
        waiting = await self.meanings.waiting() if self.meanings else 0
        problem = self.embedder.problem or (self.meanings.problem if self.meanings else "")
        if state == "downloading":
            so_far = f": {done // 10**6} of {total // 10**6} MB" if total else ""
            summary = f"{BY_WORDS} while {model} is downloaded{so_far}."
        elif state == "absent":
            summary = f"{model} is not here yet. The first search, or `anyrt embedder`, fetches it."
        elif problem and state != "loading":
            state, summary = "failed", f"{BY_WORDS}: {problem.rstrip('.')}."
        else:
            behind = f" Texts that wait for their vectors: {waiting:,}." if waiting else ""
            summary = f"Search is by words and by meaning, with {model}.{behind}"
        sizes = {"downloaded_bytes": done, "total_bytes": total, "waiting": waiting}
        return EmbedderStatus(state=state, summary=summary, model=model, **sizes)

    async def start(self) -> EmbedderStatus:
        if self.embedder and self.meanings:
            self.embedder.begin()
            self.meanings.prepare()
        return await self.status()


def embedder_of(settings: Settings, secrets: Secrets) -> Embedder | None:
    if settings.addr or not settings.search.by_meaning:
        return None
    host = urlsplit(settings.search.url or "").hostname or ""
    proxy = settings.http.proxy if is_for_proxy(host, ()) else None
    return Embedder(settings, partial(_key, secrets, settings.search.api_key_ref), proxy)


async def _key(secrets: Secrets, ref: str | None) -> str | None:
    if ref and not (value := (await secrets.get(ref)).value):
        raise EmbedderDown(f"its key is not set; run `anyrt secret set {ref}`")
    return value if ref else None


@asynccontextmanager
async def searching(
    settings: Settings, client: Client, secrets: Secrets
) -> AsyncIterator[Searching]:
    if not (embedder := embedder_of(settings, secrets)):
        yield Searching(settings)
        return
    from anyrt.wire.embedded import EmbeddedClient

    assert isinstance(client, EmbeddedClient)
    async with aclosing(embedder), client.store.embedding(embedder) as meanings:
        yield Searching(settings, embedder, meanings)
