"""What a pipeline may use, and its two errors."""

import math
import threading
import time
from dataclasses import dataclass

from anyrt.protocol.values import Json, encode

MAX_STAGES = 32  # with those inside a `$facet`
MAX_TERMS = 1000  # of all expressions together
MAX_NESTING = 32  # of an expression
VALUE_BYTES = 64  # about what a decoded value takes beside its text


class BadPipeline(ValueError):
    """The pipeline cannot be run on any rows."""


class LimitExceeded(ValueError):
    def __init__(self, limit: str, what: str) -> None:
        super().__init__(f"{what}; narrow them with $match, $project or $limit")
        self.limit = limit


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    groups: float = 50_000
    array_items: float = 10_000  # of a `$push` or an `$addToSet`
    memory_bytes: int = 256 * 2**20  # for the rows that are being sorted, grouped or gathered
    row_bytes: int = 16 * 2**20  # of a row, or any value in it, that a stage makes
    seconds: float = math.inf


class Budget:
    """What one run of a pipeline has left."""

    def __init__(self, limits: Limits, cancelled: threading.Event | None = None) -> None:
        self.limits = limits
        self._free = limits.memory_bytes
        self._deadline = time.monotonic() + limits.seconds
        self._cancelled = cancelled or threading.Event()

    def hold(self, size: int) -> None:
        self._free -= size
        if self._free < 0:
            most = self.limits.memory_bytes
            raise LimitExceeded("memory", f"the records need over {most:,} bytes of memory")

    def release(self, size: int) -> None:
        self._free += size

    def check_time(self) -> None:
        """Also ends a run whose caller has stopped waiting."""
        if time.monotonic() > self._deadline or self._cancelled.is_set():
            raise LimitExceeded("time", f"the records take over {self.limits.seconds:g} s")


def check_size(size: int, limits: Limits) -> None:
    if size > limits.row_bytes:
        raise LimitExceeded("memory", f"records come to over {limits.row_bytes >> 20} MiB each")


def size_of(value: Json) -> int:
    """About its length as JSON."""
    kind = type(value)
    return len(value) if kind is str else len(encode(value)) if kind in (list, dict) else 8


def weight_of(value: Json) -> int:
    """About the memory that it takes."""
    if type(value) not in (list, dict):
        return size_of(value) + VALUE_BYTES
    text = encode(value)
    return len(text) + VALUE_BYTES * (1 + sum(map(text.count, (b",", b"[", b"{"))))
