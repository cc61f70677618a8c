"""What each kind of trigger provides: a reader, which finds the trigger's next input."""

from dataclasses import dataclass
from typing import Protocol

from anyrt.protocol.values import Object
from anyrt.triggers.model import BadTrigger, When
from anyrt.triggers.progress import Progress
from anyrt.wire.dataset import Dataset


@dataclass(frozen=True, slots=True)
class Input:
    progress: Progress  # past this input
    slot: float | None = None  # a due time
    event: tuple[Dataset, Object] | None = None  # a new record, and where it is
    retry: str | None = None  # the id of a record whose run had failed


class Reader(Protocol):
    """It lasts while this device owns the trigger, it is enabled, and its `when` stays the same."""

    problem: BadTrigger | None  # why the trigger cannot fire

    @property
    def when(self) -> When: ...

    async def place(self, fresh: Progress, old: Progress, record: Object) -> Progress | None:
        """Where a trigger that is being armed starts; None if that cannot be known yet."""

    async def next(
        self, progress: Progress, record: Object, *, busy_until: float, blocked_since: float
    ) -> Input | Progress:
        """The next input, or else how far it has got. It wakes the trigger when there is more."""

    def close(self) -> None: ...
