"""Vectors in memory, and the search for the nearest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Of more vectors than this, those whose signs agree best with the query's are compared exactly.
_SHORTLIST = 1000


class Matrix:
    def __init__(self, width: int) -> None:
        self.width, self._count = width, 0
        self._ids = np.zeros(0, np.int64)
        self._live = np.zeros(0, bool)
        self._numbers = np.zeros((0, width), np.int8)
        self._signs = _signs(self._numbers)

    def change(self, added: Sequence[tuple[int, bytes]], dropped: Sequence[int]) -> None:
        """Vectors that it has already are passed over."""
        self._live[self._places(dropped)] = False
        last = self._ids[self._count - 1] if self._count else -1
        if not (added := [each for each in added if each[0] > last]):
            return
        start, end = self._count, self._count + len(added)
        if end > len(self._ids):
            self._grow(end * 3 // 2)
        numbers = np.frombuffer(b"".join(each[1] for each in added), np.int8)
        self._numbers[start:end] = numbers.reshape(-1, self.width)
        self._signs[:, start:end] = _signs(self._numbers[start:end])
        self._ids[start:end], self._live[start:end] = [each[0] for each in added], True
        self._count = end

    def search(self, query: bytes, count: int, also: Sequence[int]) -> dict[int, float]:
        wanted = np.frombuffer(query, np.int8)
        if len(wanted) != self.width:
            return {}
        places = self._places(also)
        found = dict(zip(self._ids[places].tolist(), self._cosines(places, wanted), strict=True))
        if count:
            places = self._shortlist(wanted)
            pairs = zip(self._cosines(places, wanted), self._ids[places].tolist(), strict=True)
            found |= {id_: cosine for cosine, id_ in sorted(pairs, reverse=True)[:count]}
        return found

    def _shortlist(self, wanted: Any) -> Any:
        live = self._live[: self._count]
        if self._count <= _SHORTLIST:
            return np.flatnonzero(live)
        distances = ~live * np.int32(self.width + 1)
        for column, bits in zip(self._signs, _signs(wanted[None]), strict=True):
            distances += np.bitwise_count(column[: self._count] ^ bits)
        places = np.argpartition(distances, _SHORTLIST)[:_SHORTLIST]
        return places[live[places]]

    def _cosines(self, places: Any, wanted: Any) -> list[float]:
        rows, query = self._numbers[places].astype(np.float32), wanted.astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) * (query @ query))
        return list((rows @ query / np.maximum(lengths, 1)).tolist())

    def _places(self, ids: Sequence[int]) -> Any:
        known, wanted = self._ids[: self._count], np.array(ids, np.int64)
        places = np.searchsorted(known, wanted)
        inside = places < len(known)
        return places[inside][known[places[inside]] == wanted[inside]]

    def _grow(self, size: int) -> None:
        more = size - len(self._ids)
        self._ids, self._live = np.pad(self._ids, (0, more)), np.pad(self._live, (0, more))
        self._numbers = np.pad(self._numbers, ((0, more), (0, 0)))
        self._signs = np.pad(self._signs, ((0, 0), (0, more)))


def _signs(numbers: Any) -> Any:
    """A row for each 64 dimensions, and a column for each vector."""
    bits = np.packbits(np.pad(numbers > 0, ((0, 0), (0, -numbers.shape[1] % 64))), axis=1)
    return np.ascontiguousarray(bits.view(np.uint64).T)
