"""The limits that whoever opens a store may choose. Those that the wire fixes are constants."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from anyrt.protocol.wire import MAX_FILE_BYTES

MIB = 2**20


class Quota(NamedTuple):
    """The most that the live records of one dataset on one object may come to."""

    noun: str  # what a refusal calls them
    records: int
    chars: int
    advice: str  # how to make room when they are too large


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    quotas: Mapping[str, Quota] = field(default_factory=dict)  # by the dataset's key
    # By the dataset's key, fields whose versions get compared with those in other datasets. A
    # write that sets one, or makes a record there, overlaps no other write.
    dated_fields: Mapping[str, Collection[str]] = field(default_factory=dict)
    reply_bytes: int = 64 * MIB
    small_reply_bytes: int = 4 * MIB  # larger replies are made one at a time
    file_bytes: int = MAX_FILE_BYTES
    purge_page: int = 10_000  # records that a purge looks up at once
    kept_chars: int = 1024 * MIB  # of the records that are kept for undo
    kept_run_chars: int = 256 * MIB  # of those, for one run and its children
    written_run_chars: int = 256 * MIB  # of the records that they leave, which an undo reads too

    aggregations: int = 2  # at once; others wait
    aggregation_s: float = 100

    streams: int = 16384
    queued_bytes: int = 24 * MIB  # of the frames in all mailboxes together
    backed_up_bytes: int = 64 * 2**10  # a reader that is this far behind gets no more for now
    window_bytes: int = 32 * MIB  # held by all live queries together
    change_bytes: int = 256 * 2**10  # in one frame, roughly
    change_records: int = 500

    index_from_records: int = 200  # a smaller dataset is scanned
    indexes_per_dataset: int = 12
    index_step_records: int = 1000

    lock_timeout_s: float = 10
    # A writer that dies between its commit and its notification delays listeners by this much.
    recheck_s: float = 2
    stall_s: float = 5  # PostgreSQL counts as down when it has been silent for this long
    inline_s: float = 0.002  # SQLite may work for this long on the event loop's thread
    checkpoint_s: float = 0.02
    wal_bytes: int = 16 * MIB
