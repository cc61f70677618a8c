"""Cursors: named values that devices change only by compare-and-swap."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import msgspec

from anyrt.protocol.values import canonical
from anyrt.protocol.wire import WireError

MAX_BATCH = 250

T = TypeVar("T")
Stored = str | None  # JSON text, or None for no value
Swap = tuple[str, Stored, Stored, bool]  # name, old, new, fenced


class Storage(Protocol):
    async def read(self, name: str) -> Stored: ...

    async def read_all(self, prefix: str) -> dict[str, str]: ...

    async def swap(self, swaps: Sequence[Swap], *, durable: bool = True) -> list[bool]: ...


class Coordinator:
    """Calls raise `WireError` in an outage, and a swap that raised may still have happened."""

    def __init__(self, storage: Storage, space: str) -> None:
        self._storage = storage
        self._scope = f"{space}/"
        self._waiting: list[tuple[Swap, asyncio.Future[bool]]] = []
        self._turn = asyncio.Lock()

    async def read(self, name: str) -> Stored:
        return await self._storage.read(self._scope + name)

    async def read_all(self, prefix: str) -> dict[str, str]:
        """Those whose name starts with `prefix`, by the rest of the name."""
        prefix = self._scope + prefix
        found = await self._storage.read_all(prefix)
        return {name.removeprefix(prefix): text for name, text in found.items()}

    async def advance(
        self, name: str, old: Stored, new: Stored, *, fenced: bool = False, durable: bool = True
    ) -> bool:
        """Set the cursor if it still holds `old`.

        If `fenced`, it also fails once another device has taken the active role. Calls that wait
        together share one commit. Unless `durable`, it does not wait for the disk, so a power cut
        can undo it.
        """
        swap = self._scope + name, old, new, fenced
        if not durable:
            async with self._turn:
                return (await self._storage.swap([swap], durable=False))[0]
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
            results = await self._storage.swap([swap for swap, _ in batch])
            for (_, outcome), swapped in zip(batch, results, strict=True):
                if not outcome.done():
                    outcome.set_result(swapped)
        except WireError as error:
            failure = error
        finally:
            for _, outcome in batch:
                if not outcome.done():
                    outcome.set_exception(failure)


class Moved(Exception):
    """The cursor did not hold what this device thought, or another device has the active role."""


class Cursor(Generic[T]):
    """A typed handle. `value` is what it last read or wrote; an absent cursor reads as `empty`."""

    def __init__(self, coordinator: Coordinator, name: str, kind: type[T]) -> None:
        self.name = name
        self.value = self.empty = kind()
        self._coordinator = coordinator
        self._kind = kind
        self._stored: Stored = None  # as it is in the store, whichever release wrote it

    def assume(self, stored: Stored) -> None:
        """Take a value that was read together with others."""
        if stored != self._stored:
            self.value, self._stored = self._decode(stored), stored

    async def load(self) -> T:
        self.assume(await self._coordinator.read(self.name))
        return self.value

    async def peek(self) -> T:
        """Read it, and leave `value` as it is."""
        return self._decode(await self._coordinator.read(self.name))

    async def save(self, value: T, *, fenced: bool = False) -> None:
        """Replace `value`, or raise `Moved`. See `Coordinator.advance` for `fenced`."""
        if value != self.value and not await self._swap(self._stored, value, fenced=fenced):
            raise Moved

    async def update(self, change: Callable[[T], T], *, durable: bool = True) -> T:
        """Apply `change` to what the store holds, again if another writer got in between."""
        # A handle that has a value tries that first, which usually saves the read.
        stored = self._stored or await self._coordinator.read(self.name)
        while (new := change(old := self._decode(stored))) != old:
            if await self._swap(stored, new, durable=durable):
                return new
            stored = await self._coordinator.read(self.name)
        return old

    async def _swap(self, old: Stored, value: T, **options: bool) -> bool:
        new = None if value == self.empty else canonical(msgspec.to_builtins(value)).decode()
        if swapped := await self._coordinator.advance(self.name, old, new, **options):
            self.value, self._stored = value, new
        return swapped

    def _decode(self, stored: Stored) -> T:
        return self.empty if stored is None else msgspec.json.decode(stored, type=self._kind)
