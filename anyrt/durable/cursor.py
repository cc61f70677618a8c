"""A typed handle on one of the coordinator's values."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from anyrt.durable.coordinator import Coordinator
from anyrt.protocol.values import Json

T = TypeVar("T")


class Moved(Exception):
    """The cursor did not hold what this device thought, or another device has the active role."""


class Cursor(Generic[T]):
    """`value` is what was last read or written here. An absent cursor reads as `empty`."""

    def __init__(self, coordinator: Coordinator, name: str, kind: type[T]) -> None:
        self.name = name
        self.value = self.empty = kind()
        self._coordinator = coordinator
        self._kind = kind
        self._stored: Json = None  # as it is in the store, whichever release wrote it

    def assume(self, stored: Json) -> None:
        """Take a value that was read together with others."""
        if stored != self._stored:
            self.value, self._stored = self._decode(stored), stored

    async def load(self) -> T:
        self.assume(await self._coordinator.cursor(self.name))
        return self.value

    async def peek(self) -> T:
        """Read it, and leave `value` as it is."""
        return self._decode(await self._coordinator.cursor(self.name))

    async def save(self, value: T, *, fenced: bool = False) -> None:
        """Replace `value`, or raise `Moved`. See `Coordinator.advance` for `fenced`."""
        if value != self.value and not await self._swap(self._stored, value, fenced=fenced):
            raise Moved

    async def update(self, change: Callable[[T], T], *, durable: bool = True) -> T:
        """Apply `change` to what the store holds, again if another writer got in between."""
        # A handle that has a value tries that first, which usually saves the read.
        stored = self._stored or await self._coordinator.cursor(self.name)
        while (new := change(old := self._decode(stored))) != old:
            if await self._swap(stored, new, durable=durable):
                return new
            stored = await self._coordinator.cursor(self.name)
        return old

    async def _swap(self, old: Json, value: T, **options: bool) -> bool:
        new = None if value == self.empty else msgspec.to_builtins(value)
        if swapped := await self._coordinator.advance(self.name, old, new, **options):
            self.value, self._stored = value, new
        return swapped

    def _decode(self, stored: Json) -> T:
        return self.empty if stored is None else msgspec.convert(stored, self._kind)
