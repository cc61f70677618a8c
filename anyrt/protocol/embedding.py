"""What the store asks of whatever turns texts into vectors and compares them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from anyrt.protocol.errors import AnyrtError

Vector: TypeAlias = list[float]
State: TypeAlias = Literal["off", "absent", "downloading", "loading", "ready", "asleep", "failed"]


class EmbedderDown(AnyrtError):
    """There are no vectors to be had for now. Search goes on by words."""


class Refused(AnyrtError):
    """The embedder works, and will not take one of the texts."""


class Nearest(NamedTuple):
    """Asks for the cosine of `query` with the `most` nearest vectors, and with each of `also`."""

    query: bytes
    most: int
    also: list[int]


class Embedder(Protocol):
    @property
    def awake(self) -> bool:
        """Whether it can be used without loading a model."""

    @property
    def start(self) -> int:
        """Moves whenever the model may have changed, or the matrices have been lost."""

    async def embed(self, texts: Sequence[str], *, urgent: bool) -> list[Vector]:
        """An urgent call goes ahead of the others, and does not wait for a download."""

    async def change_matrix(
        self, name: int, added: Sequence[tuple[int, bytes]], dropped: Sequence[int]
    ) -> None:
        """Keep vectors in memory, by their ids, which rise."""

    async def search_matrix(self, name: int, asked: Nearest) -> dict[int, float]: ...
