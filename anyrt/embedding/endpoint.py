"""An OpenAI-compatible `POST /embeddings`."""

from collections.abc import Awaitable, Callable, Sequence

import httpx2
import msgspec

from anyrt.protocol.embedding import EmbedderDown, Refused, Vector

Key = Callable[[], Awaitable[str | None]]

_TIMEOUT_S = 60
_FAULT_OF_INPUT = (400, 413, 422)


class _Item(msgspec.Struct):
    embedding: Vector
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Item]


class Endpoint:
    def __init__(self, base_url: str, model: str, key: Key, proxy: str | None) -> None:
        self._url = base_url.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._model, self._key = model, key
        self._client = httpx2.AsyncClient(timeout=_TIMEOUT_S, proxy=proxy, trust_env=False)

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        key = await self._key()
        headers = {"authorization": f"Bearer {key}"} if key else {}
        body = {"model": self._model, "input": list(texts), "encoding_format": "float"}
        try:
            response = await self._client.post(self._url, json=body, headers=headers)
        except (httpx2.HTTPError, UnicodeError) as error:  # its text may quote a header
            raise EmbedderDown(f"cannot reach {self._url}: {type(error).__name__}") from None
        if not response.is_success:
            # The reply's text is left out, since providers quote the key in it.
            kind = Refused if response.status_code in _FAULT_OF_INPUT else EmbedderDown
            raise kind(f"{self._url} answered {response.status_code} {response.reason_phrase}")
        try:
            items = msgspec.json.decode(response.content, type=_Reply).data
        except msgspec.DecodeError as error:
            raise EmbedderDown(f"{self._url} sent no embeddings: {error}") from None
        sizes = {len(item.embedding) for item in items}
        if len(items) != len(texts) or len(sizes) != 1 or 0 in sizes:
            raise EmbedderDown(f"{self._url} did not send one vector for each text")
        return [item.embedding for item in sorted(items, key=lambda item: item.index)]

    async def aclose(self) -> None:
        await self._client.aclose()
