"""Compiled modules, as bytes that only workers look into."""

import sys
from collections import OrderedDict

MAX_CACHE_BYTES = 16 * 2**20
_ENTRY_OVERHEAD_BYTES = 512

Key = tuple[str, str]  # source, file name


def _weight(key: Key, bytecode: bytes) -> int:
    return sum(map(sys.getsizeof, key)) + len(bytecode) + _ENTRY_OVERHEAD_BYTES


class BytecodeCache:
    """Forgets the least recently used. Put in only what came from a worker with no guest code."""

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._entries: OrderedDict[Key, bytes] = OrderedDict()
        self._room = max_bytes

    def get(self, key: Key) -> bytes | None:
        bytecode = self._entries.get(key)
        if bytecode is not None:
            self._entries.move_to_end(key)
        return bytecode

    def put(self, key: Key, bytecode: bytes) -> None:
        if key not in self._entries:
            self._entries[key] = bytecode
            self._room -= _weight(key, bytecode)
        while self._room < 0:
            self._room += _weight(*self._entries.popitem(last=False))
