"""The few pieces of SQL that differ between engines.

Filters, sorts and indexes are all built on one idea: the *key* of a JSON value, an SQL scalar
that orders as the wire does (null < numbers < strings < false < true < arrays < objects <
instants). All arrays share one key, and so do all objects. The current record is always `r`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from anyrt.protocol.values import Json
from anyrt.query.values import Path

Phrase: TypeAlias = tuple[tuple[str, ...], bool]  # words in a row; whether the last is a prefix
Bind: TypeAlias = Callable[[object], str]  # adds a parameter, and gives its placeholder
Read: TypeAlias = Callable[[str, Sequence[object], int], Iterable[list[Any]]]  # as `Tx.batches`

# Index entries must stay small, so they hold this many leading characters of a string.
SORTED_CHARS = 256


def in_slot(by: str, slot: str = "?") -> str:
    """That `r` is in a slot, in the form that only the index on the column `by` can serve.

    Neither engine's planner knows how large a slot is, so neither is left a choice.
    """
    sign = {"id": "", "ver": "-", "seq": "~"}[by]
    return f"({sign}r.slot) = ({sign}CAST({slot} AS BIGINT))"


class Node(NamedTuple):
    """SQL for a JSON value and for its type's name, which is '' where there is no value."""

    kind: str
    value: str


class Terms(NamedTuple):
    wanted: list[Phrase]  # any of these
    required: list[Phrase]
    banned: list[Phrase]


class Dialect(ABC):
    ddl: ClassVar[Mapping[str, str]]  # fills the blanks in the common tables
    schema: Sequence[str]  # statements that follow the common tables
    migrations: ClassVar[Mapping[int, Sequence[str]]] = {}  # its own, by the version they leave
    tables: str  # a query for the names of all tables
    doc_bytes: str  # the size of `r.doc`
    parallel = False  # whether one statement can use several cores
    extensions = False  # whether it may have pgvector
    array_length: str  # the name of that function
    total: str  # the name of the sum that no numbers overflow
    unlimited: str  # what LIMIT takes for "all"
    # These end a query, to lock its rows. An engine with one writer at a time needs neither.
    for_update = skip_locked = ""

    @abstractmethod
    def join(self, table: str, alias: str, column: str, value: str) -> str:
        """A join that looks up one row of `table` for each row before it, and in no other way."""

    @abstractmethod
    def at(self, path: Path, bind: Bind) -> Node:
        """The value at `path`, provided that `reachable(path)` holds."""

    def addressable(self, path: Path) -> bool:
        """Whether `at` is to be used for `path`. The SQL for that grows with the path's square."""
        return len(path) <= 5

    def direct(self, path: Path, bind: Bind) -> str:
        """Whether `at` can be trusted along `path`, and no array lies on it, its end included."""
        if not self.addressable(path):
            return "FALSE"
        steps = (self.at(path[: end + 1], bind).kind for end in range(len(path)))
        return "(" + (" AND ".join(f"{kind} <> 'array'" for kind in steps) or "TRUE") + ")"

    def reachable(self, path: Path, bind: Bind) -> str:
        """Whether `at(path)` is the only value that `path` leads to."""
        return self.direct(path[:-1], bind) if self.addressable(path) else "FALSE"

    @abstractmethod
    def each(self, path: Path, bind: Bind, *, spread: bool) -> tuple[str, Node]:
        """A table of the values that `path` leads to through arrays, and its row's value.

        With `spread`, a value that is an array gives its elements instead. Rows may repeat.
        """

    @abstractmethod
    def key(self, node: Node, *, clipped: bool = False) -> str:
        """The node's key, with `clipped` to SORTED_CHARS; a missing value has null's."""

    @abstractmethod
    def boxed(self, path: Path, bind: Bind) -> str:
        """JSON text of an array that begins with the value `at` a path; NULL if there is none."""

    @abstractmethod
    def number(self, node: Node) -> str:
        """The node as an SQL number that `total` adds up, or NULL if it is of another kind."""

    @abstractmethod
    def string(self, node: Node) -> str:
        """The node as SQL text that orders by its bytes, or NULL if it is of another kind."""

    @abstractmethod
    def literal(self, value: Json, bind: Bind) -> str:
        """The key of a given value."""

    @abstractmethod
    def elements(self, values: Sequence[Json], bind: Bind) -> tuple[str, Node]:
        """A table of any number of given values, and its row's value."""

    @abstractmethod
    def among(self, column: str, values: Sequence[str] | Sequence[int], bind: Bind) -> str:
        """Whether a plain column holds one of any number of values."""

    @abstractmethod
    def same(self, node: Node, containers: Sequence[Json], bind: Bind) -> str:
        """Whether an array or object equals one of `containers`."""

    @abstractmethod
    def matches(self, read: Read, slot: int, seq: int, path: Path, pattern: str, bind: Bind) -> str:
        """Whether RE2 finds `pattern` in a string that `path` leads to.

        The answer need only be right for the records of `slot` that were written after `seq`.
        """

    @abstractmethod
    def text_search(self, terms: Terms, bind: Bind) -> tuple[str, str]:
        """A condition on the table `texts`, and a score that is higher for better rows."""
