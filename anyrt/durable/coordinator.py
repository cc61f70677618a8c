"""Named values that devices change only by compare-and-swap."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from anyrt.protocol.values import Json, canonical, decode
from anyrt.protocol.wire import WireError

MAX_BATCH = 250

Swap = tuple[str, str | None, str | None, bool]  # name, old, new, fenced


class Cursors(Protocol):
    """Values are JSON text; None is no value. Calls raise `WireError` in an outage."""

    async def read(self, name: str) -> str | None: ...

    async def read_all(self, prefix: str) -> dict[str, str]: ...

    async def swap(self, swaps: Sequence[Swap], *, durable: bool = True) -> list[bool]: ...


class Coordinator:
    """Calls raise `WireError` in an outage, and a swap that raised may still have happened."""

    def __init__(self, cursors: Cursors, space: str) -> None:
        self._cursors = cursors
        self._scope = f"{space}/"
        self._waiting: list[tuple[Swap, asyncio.Future[bool]]] = []
        self._turn = asyncio.Lock()

    async def cursor(self, name: str) -> Json:
        text = await self._cursors.read(self._scope + name)
        return None if text is None else decode(text)

    async def cursors(self, prefix: str) -> dict[str, Json]:
        """Those whose name starts with `prefix`, by the rest of the name."""
        prefix = self._scope + prefix
        found = await self._cursors.read_all(prefix)
        return {name.removeprefix(prefix): decode(text) for name, text in found.items()}

    async def advance(
        self, name: str, old: Json, new: Json, *, fenced: bool = False, durable: bool = True
    ) -> bool:
        """Set the cursor if it still holds `old`; None is no cursor.

        If `fenced`, it also fails once another device has taken the active role. Calls that wait
        together share one commit. Unless `durable`, it does not wait for the disk, so a power cut
        can undo it.
        """
        swap = self._scope + name, _text(old), _text(new), fenced
        if not durable:
            async with self._turn:
                return (await self._cursors.swap([swap], durable=False))[0]
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((swap, outcome))
        try:
            async with self._turn:
                while not outcome.done():
                    await self._commit()
        finally:
            outcome.cancel()
        return outcome.result()

    async def _commit(self) -> None:
        batch = [item for item in self._waiting[:MAX_BATCH] if not item[1].done()]
        del self._waiting[:MAX_BATCH]
        # Stands if the caller who carries the batch is cancelled.
        failure = WireError(503, "server.unavailable", "the write was cut short")
        try:
            results = await self._cursors.swap([swap for swap, _ in batch])
            for (_, outcome), swapped in zip(batch, results, strict=True):
                if not outcome.done():
                    outcome.set_result(swapped)
        except WireError as error:
            failure = error
        finally:
            for _, outcome in batch:
                if not outcome.done():
                    outcome.set_exception(failure)


def _text(value: Json) -> str | None:
    return None if value is None else canonical(value).decode()
