"""The embedder that the settings describe. It starts when it is needed and stops when idle."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog

from anyrt.embedding import files
from anyrt.embedding.process import Helper, Overdue
from anyrt.protocol.embedding import EmbedderDown, Nearest, State, Vector
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

if TYPE_CHECKING:
    from anyrt.embedding.endpoint import Endpoint

FIRST_PAUSE_S, LONGEST_PAUSE_S = 2, 900  # after a failure; each one in a row doubles it
_TRIAL = ["Hello"]

log = structlog.get_logger()


def models_folder(settings: Settings) -> Path:
    return settings.paths.data / "models"


class Embedder:
    """`key` gives the value of `search.api_key_ref`. A `proxy` is for the endpoint."""

    def __init__(
        self, settings: Settings, key: Callable[[], Awaitable[str | None]], proxy: str | None = None
    ) -> None:
        self._settings, self._search = settings, settings.search
        self._key, self._proxy = key, proxy
        self._endpoint: Endpoint | None = None
        self._helper: Helper | None = None
        self._session: asyncio.Task[None] | None = None
        self._moved = asyncio.Event()  # set, and replaced, whenever `state` changes
        self._used = self._retry_at = 0.0
        self._pause_s = FIRST_PAUSE_S
        folder = files.folder_of(self._search.model, models_folder(settings))
        self.state: State = "asleep" if self._search.url or files.weights_in(folder) else "absent"
        self.problem = ""
        self.downloaded = (0, 0)  # bytes, of how many
        self.start = 0

    @property
    def awake(self) -> bool:
        return self.state == "ready"

    async def embed(self, texts: Sequence[str], *, urgent: bool) -> list[Vector]:
        await self._wake(urgent=urgent)
        if not texts:
            return []
        if not self._search.url:
            return list(await self._call("embed", list(texts), urgent=urgent))
        try:
            made = await self._ask_endpoint(texts)
        except EmbedderDown as error:
            self._fail(error)
            raise
        self._pause_s = FIRST_PAUSE_S
        return made

    async def change_matrix(
        self, name: int, added: Sequence[tuple[int, bytes]], dropped: Sequence[int]
    ) -> None:
        await self._call("change", name, added, dropped)

    async def search_matrix(self, name: int, asked: Nearest) -> dict[int, float]:
        return dict(await self._call("search", name, *asked))

    def begin(self) -> None:
        """Have the model fetched and loaded, unless it is."""
        if self.state in ("absent", "asleep", "failed"):
            self._move("loading")
            self._session = asyncio.create_task(self._serve(), name="embedder")

    async def aclose(self) -> None:
        if self._session:
            self._session.cancel()
            await asyncio.wait([self._session])
        if self._endpoint:
            await self._endpoint.aclose()

    async def _wake(self, *, urgent: bool) -> None:
        self._used = time.monotonic()
        while not self.awake:
            if self.state == "failed" and time.monotonic() < self._retry_at:
                raise EmbedderDown(self.problem)
            if self.state == "downloading" and urgent:
                raise EmbedderDown(f"{self._search.model} is being downloaded")
            self.begin()
            await self._moved.wait()

    async def _ask_endpoint(self, texts: Sequence[str]) -> list[Vector]:
        if not self._endpoint:
            from anyrt.embedding.endpoint import Endpoint

            url, model = self._search.url or "", self._search.model
            self._endpoint = Endpoint(url, model, self._key, self._proxy)
        return await self._endpoint.embed(texts)

    async def _call(self, method: str, *args: object, urgent: bool = True) -> Any:
        if not (self.awake and self._helper):
            raise EmbedderDown(self.problem or "the embedder has stopped")
        self._used = time.monotonic()
        try:
            value = await self._helper.call(method, *args, urgent=urgent)
        except Overdue:
            raise
        except EmbedderDown as error:
            self._fail(error)
            raise
        if method == "embed" and not urgent:
            self._pause_s = FIRST_PAUSE_S
        return value

    async def _serve(self) -> None:
        """One stay in memory."""
        cache, proxy = models_folder(self._settings), self._settings.http.proxy
        # The hub's client keeps its own files there too: under systemd there is no home folder.
        env = {"HF_HOME": str(cache / "hub")} | ({"HTTPS_PROXY": proxy.strip()} if proxy else {})
        helper = self._helper = Helper(env, self._progress)
        try:
            if self._search.url:
                await self._ask_endpoint(_TRIAL)
            else:
                await helper.call("load", self._search.model, str(cache))
                await helper.call("embed", _TRIAL)
            self.start, self.problem, self._used = self.start + 1, "", time.monotonic()
            self._move("ready")
            idle_s = self._search.unload_after
            while (left := self._used + idle_s - time.monotonic()) > 0 or helper.busy:
                if (await asyncio.wait([helper.task], timeout=min(max(left, 1), 3600)))[0]:
                    raise EmbedderDown(f"the embedder's process {helper.task.result()}")
            self._move("asleep")
        except AnyrtError as error:
            self._fail(error)
        finally:
            helper.task.cancel()
            await asyncio.wait([helper.task])

    def _progress(self, done: int, total: int) -> None:
        tenths = [10 * size // (whole or 1) for size, whole in (self.downloaded, (done, total))]
        if self.state != "downloading" or tenths[0] != tenths[1]:
            sizes = {"mb": done // 10**6, "of_mb": total // 10**6} if total else {}
            log.info("embedder.downloading", model=self._search.model, **sizes)
        self.downloaded = done, total
        self._move("downloading")

    def _fail(self, error: AnyrtError) -> None:
        if self.state != "failed":
            if str(error) != self.problem:
                log.warning("embedder.failed", reason=str(error), meanwhile="search is by words")
            self.problem, self._retry_at = str(error), time.monotonic() + self._pause_s
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
            self._move("failed")
        if self._session and self._session is not asyncio.current_task():
            self._session.cancel()

    def _move(self, state: State) -> None:
        self.state = state
        moved, self._moved = self._moved, asyncio.Event()
        moved.set()
