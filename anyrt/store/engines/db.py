"""What the store needs from a database engine: transactions, a clock and wake-ups."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import (
    Awaitable,
    Callable,
    Container,
    Generator,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

from anyrt.protocol.wire import WireError
from anyrt.store.engines.dialect import Dialect
from anyrt.store.limits import Limits

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]
Batches: TypeAlias = Generator[list[Row], None, None]
Params: TypeAlias = Sequence[object] | Mapping[str, object]

READERS = 8
BATCH_ROWS = 500
INSERT_ROWS = 100


class Unavailable(WireError):
    """The database is down, locked or full. Trying again later may work."""

    def __init__(self, message: str) -> None:
        super().__init__(503, "server.unavailable", message)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Tx(ABC):
    """One transaction. Statements take `?` or `:name` parameters on either engine."""

    dialect: Dialect

    def __init__(self) -> None:
        self.topics: set[str] = set()

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> Cursor: ...

    def send(self, sql: str, params: Params = ()) -> None:
        """Execute a statement whose result is not needed. A later call may raise its error."""
        self.execute(sql, params)

    def expect(self, sql: str, params: tuple[object, ...]) -> None:  # noqa: B027
        """Hint that this query will come, so that it can share a round trip with an earlier one.

        The answer that was fetched early is dropped at the next `send`, `insert` or `lock`.
        """

    def expect_draw(self) -> None:  # noqa: B027
        """The same, for drawing one number."""

    def expect_now(self) -> None:  # noqa: B027
        """The same, for the clock."""

    @abstractmethod
    def batches(self, sql: str, params: Params, size: int) -> Batches:
        """Read a result of any length, `size` rows at a time. Close it to stop early."""

    @abstractmethod
    def now(self) -> float:
        """The database's clock, in seconds since the epoch."""

    @abstractmethod
    def draw_numbers(self, count: int) -> list[int]:
        """Rising numbers for changes to records, above all that any committed write drew."""

    @abstractmethod
    def last_number(self) -> int:
        """At least the highest number that this transaction can see in use."""

    @abstractmethod
    def set_last_number(self, number: int) -> None: ...

    def lock(self, name: str, *, shared: bool = False) -> None:  # noqa: B027
        """Keep other writers that lock `name` waiting until the end. A reader locks nothing."""

    def require_exclusive(self) -> None:  # noqa: B027
        """Unless this transaction is exclusive, roll it back and run it again as one."""

    def insert(self, into: str, rows: Iterable[Row], on_conflict: str = "") -> None:
        """Insert any number of rows into "table (columns)", many to a statement."""
        rows = iter(rows)
        while batch := list(islice(rows, INSERT_ROWS)):
            marks = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
            self.send(f"INSERT INTO {into} VALUES {marks} {on_conflict}", [*chain(*batch)])

    def lift_timeouts(self) -> None:  # noqa: B027
        """Lift any limit on how long this transaction may last."""

    def rows(self, sql: str, params: Params = ()) -> list[Any]:
        return self.execute(sql, params).fetchall()

    def row(self, sql: str, params: Params = ()) -> Any:
        """The first row; None if there is none."""
        return self.execute(sql, params).fetchone()

    def value(self, sql: str, params: Params = ()) -> Any:
        """The first column of the first row; None if there is no row."""
        row = self.row(sql, params)
        return None if row is None else row[0]

    def bulk(self, sql: str, params: tuple[str | int | bytes, ...]) -> bytes | None:
        """Like `value`, and quicker where a parameter or the result is many bytes."""
        found: bytes | None = self.value(sql, params)
        return found

    def notify(self, topic: str) -> None:
        """On commit, wake whoever follows `topic` (a word), in every process.

        "word.part" wakes only a follower that cares for that part, of which there may be few.
        """
        self.topics.add(topic)


class Database(ABC):
    """Runs functions in transactions, without holding up the event loop.

    A function may be run again after a rollback, so it must change nothing but the database.
    `quick` says that it is probably short, and may be tried on the loop's own thread first.
    """

    name: str  # for messages; holds no password
    error: type[Exception]  # the root of the driver's own errors
    default_key_file: Path | None = None
    files_folder: Path | None = None  # for the bytes of files, unless the database holds them

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._readers = ThreadPoolExecutor(READERS, "store-read")
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._followers: dict[str, asyncio.Event] = {}  # by topic
        self._parts: dict[str, Container[str]] = {}

    @abstractmethod
    async def read(self, fn: Callable[[Tx], T], *, quick: bool = False) -> T:
        """Run `fn` on one snapshot."""

    @abstractmethod
    async def write(
        self,
        fn: Callable[[Tx], T],
        *,
        quick: bool = False,
        durable: bool = True,
        exclusive: bool = True,
    ) -> T:
        """Run `fn`, commit, and if `durable` wait for the disk, which earlier commits reach first.

        No two `exclusive` writers run at once. Any other must lock the rows that it relies on.
        """

    async def write_shared(
        self, fn: Callable[[Tx], T], lane: Hashable, *, quick: bool = False, durable: bool = True
    ) -> T:
        """Like `write`, beside others of its kind but beside no exclusive one.

        This process's writes in one `lane` take turns.
        """
        return await self.write(fn, quick=quick, durable=durable)

    def peek(self, sql: str, params: Params) -> Row | None:
        """The first row, at once; None where that would mean waiting."""
        return None

    async def follow(
        self, topic: str, look: Callable[[], Awaitable[object]], parts: Container[str] = ()
    ) -> NoReturn:
        """Await `look()` whenever `topic` may have been notified. A topic has one follower."""
        woken = self._followers[topic] = asyncio.Event()
        self._parts[topic] = parts
        while True:
            await woken.wait()
            woken.clear()
            with suppress(Unavailable):  # the next wake-up tries again
                await look()

    def wake(self, topics: Iterable[str]) -> None:
        for topic in topics:
            word, _, part = topic.partition(".")
            if (woken := self._followers.get(word)) and (not part or part in self._parts[word]):
                woken.set()

    async def recheck(self) -> NoReturn:
        """Wake every follower now and then, since a notification can be lost."""
        while True:
            await asyncio.sleep(self.limits.recheck_s)
            self.wake(self._followers)

    @abstractmethod
    async def serve(self) -> NoReturn:
        """The engine's own work in the background."""

    @abstractmethod
    async def aclose(self) -> None: ...
