"""Read one trace, finished or still growing. Whatever the file holds, only `TraceError` is raised.

Reading blocks; in the daemon, call all but `follow` from a thread.
"""

import asyncio
import hashlib
import itertools
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import COPIES, RUN_ID, RunFiles, is_being_written, size_of
from anyrt.traces.records import (
    SCHEMA,
    UNREADABLE,
    CellRecord,
    Header,
    Numbered,
    Parked,
    Pin,
    Record,
    Step,
    TraceError,
    parse,
)
from anyrt.traces.totals import Summary, Totals

S = TypeVar("S", bound=Step)

PAGE_BYTES = 4 * 2**20
_POLL_S = 0.05
_RECORD_BYTES = 4 * 2**20  # more than any record takes
_PARKED_BYTES = 4096  # more than the line that parks a run


class UnknownRun(TraceError):
    """No such trace, or no such record in it."""


class NotBegun(UnknownRun):
    """The run is queued, so it has no trace yet."""


class Page(NamedTuple):
    records: list[Record]
    next: int  # the offset to go on from


class _Ref(msgspec.Struct):
    hash: str = msgspec.field(name="__blob")
    mime: str | None = None


class _Spill(msgspec.Struct):
    hash: str
    data: Raw


class Trace:
    """Offsets are bytes into the file: 0, or one that this class gave."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.parent.parent if path.parent.name == COPIES else path.parent
        self.blobs = Blobs(self.folder)
        self.known_state = ""  # set by someone who knows it better than the file does
        self._spills: dict[str, int] = {}  # hash to offset in the file of spills
        with self._open() as file:
            header = parse(line := file.readline(), 0)
        if not (isinstance(header, Header) and line.endswith(b"\n")):
            raise TraceError(f"{path} is not a trace: its first line is no header")
        if header.schema != SCHEMA:
            raise TraceError(f"{path} has trace schema {header.schema}; this anyrt reads {SCHEMA}")
        self.run = header.run
        self.start = len(line)

    @classmethod
    def of(cls, traces: Path, run_id: str) -> Self:
        if not RUN_ID.fullmatch(run_id):
            raise UnknownRun(f"{run_id[:80]!r} is not a run id, such as run_0123456789abcdef")
        return cls(Path(RunFiles(traces, run_id).trace))

    @classmethod
    def fullest(cls, traces: Path, run_id: str) -> Self:
        """This device's own trace of the run, or the copy from the database if that has more."""
        own, copy = (RunFiles(each, run_id).trace for each in (traces, traces / COPIES))
        is_copied = RUN_ID.fullmatch(run_id) and size_of(copy) > size_of(own)
        return cls.of(traces / COPIES if is_copied else traces, run_id)

    def scan(self, offset: int = 0) -> Iterator[tuple[Record, int]]:
        """Each record after the header, with the offset of the next. A torn line is not one yet."""
        offset = max(offset, self.start)
        with self._open() as file:
            file.seek(min(offset, 2**40))
            for line in file:
                if not line.endswith(b"\n"):
                    return
                yield parse(line, offset), (offset := offset + len(line))

    def records(self) -> Iterator[Record]:
        return (record for record, _ in self.scan())

    def steps(self) -> Iterator[Numbered]:
        return (record for record in self.records() if isinstance(record, Numbered))

    def page(self, offset: int = 0, limit: int = 1000) -> Page:
        """Up to `limit` records, and fewer if they pass `PAGE_BYTES`; none at the end."""
        records, end = [], offset
        for record, end in itertools.islice(self.scan(offset), limit):
            records.append(record)
            if end - offset > PAGE_BYTES:
                break
        return Page(records, end)

    async def follow(self, offset: int = 0) -> AsyncIterator[Page]:
        """Pages as they are written, until the run ends or nothing is running it any more.

        Followers are many and stay long, so `run` loses its args and source, which may be large.
        """
        self.run = replace(self.run, args=msgspec.UNSET, args_text=None, source=None)
        while True:
            # Asked first, so that what was written just before the end is still read.
            going = is_being_written(self.path)
            page = self.page(offset)
            offset = page.next
            if page.records:
                yield page
                if isinstance(page.records[-1], CellRecord):
                    return
            elif not going:
                return
            await asyncio.sleep(0 if page.records else _POLL_S)

    def step(self, seq: int) -> Numbered:
        """Record number `seq`, with its spilled values back in place."""
        with self._open() as file:
            for line in file:
                record = parse(line, 0) if b'"seq":%d' % seq in line else None
                if isinstance(record, Numbered) and record.seq == seq:
                    return self.whole(record)
        raise UnknownRun(f"{self.run.id} has no record #{seq}")

    def uses_data(self) -> bool:
        """As in the `survey`, for a small part of its cost."""
        with self._open() as file:
            pins = (parse(line, 0) for line in file if b"isData" in line)
            packages = (pin.package() for pin in pins if isinstance(pin, Pin))
            return any(package and package.is_data for package in packages)

    def whole(self, record: S) -> S:
        """`record` with its spilled values back in place."""
        if not record.spilled:
            return record
        try:
            values = {field: self._fetch(getattr(record, field)) for field in record.spilled}
        except (*UNREADABLE, AttributeError, KeyError, OSError) as error:
            where = f"record #{record.seq} of {self.run.id}"
            raise TraceError(f"a value that spilled from {where} is lost or damaged") from error
        return replace(record, **values, spilled=())

    def survey(self, keep: list[Record] | None = None) -> tuple[Totals, int]:
        """What the records add up to, and where the last whole line ends. Adds them to `keep`."""
        totals, end = Totals(), self.start
        for record, end in self.scan():  # noqa: B007 - the last `end` is returned
            totals.add(record)
            if keep is not None:
                keep.append(record)
        return totals, end

    def summary(self) -> Summary:
        state = self.state()
        return self.survey()[0].summary(self.run, ended_at=self._stat()[1], unended=state)

    def state(self) -> str:
        """What to call the run if it has no last record: in-flight, waiting or incomplete."""
        if self.known_state:
            return self.known_state
        if is_being_written(self.path):
            return "in-flight"
        return "waiting" if isinstance(self.last(_PARKED_BYTES), Parked) else "incomplete"

    def last(self, most_bytes: int = _RECORD_BYTES) -> Record | None:
        """The last record. One that is longer than `most_bytes` counts as damaged."""
        tail = deque(self.scan(self._stat()[0] - most_bytes), maxlen=1)
        return tail[0][0] if tail else None

    def has_ended(self) -> bool:
        return isinstance(self.last(), CellRecord)

    def _stat(self) -> tuple[int, float]:
        try:
            stat = self.path.stat()
        except OSError as error:
            raise UnknownRun(f"{self.path} was removed") from error
        return stat.st_size, stat.st_mtime

    def _open(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            raise UnknownRun(f"no trace {self.path.name} in {self.path.parent}") from None
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror}") from error

    def _fetch(self, raw: Raw) -> Raw:
        ref = msgspec.json.decode(raw, type=_Ref)
        text = self.blobs.read(ref.hash) if ref.mime else self._spill(ref.hash)
        if ref.hash != "sha256:" + hashlib.sha256(text).hexdigest():
            raise KeyError(ref.hash)
        return Raw(text)

    def _spill(self, hash_: str) -> bytes:
        with Path(f"{self.path}.blobs").open("rb") as file:
            if hash_ not in self._spills:
                offset = 0
                for line in file:
                    with suppress(*UNREADABLE):  # torn by a crash, and written again after it
                        self._spills[msgspec.json.decode(line, type=_Spill).hash] = offset
                    offset += len(line)
            file.seek(self._spills[hash_])
            spill = msgspec.json.decode(file.readline(), type=_Spill)
        return msgspec.json.decode(spill.data, type=str).encode()


FetchTrace = Callable[[str], Awaitable[Trace]]  # brings a run's trace from the database


def value_of(raw: Raw | bytes) -> Json:
    """A recorded value, decoded; None for a field that the record does not have."""
    try:
        return decode(raw) if raw else None
    except UNREADABLE as error:
        raise TraceError(f"a recorded value is damaged: {error}") from None


def as_object(record: Record) -> Object:
    found: Object = value_of(encode(record))
    return found
