"""When a run may start, and the check on the memory that the runs take.

- Each origin has a lane with so many slots, and the first run of a lane always starts.
- Any other starts once there is memory for what its program took the last time.
- Runs grow after they start, so memory is watched while any is under way. Large ones are
  paused or stopped as `pressure` says, before the kernel would have to choose.
"""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from anyrt.runs.machine import Machine
from anyrt.runs.pressure import SMALL_BYTES, Usage, to_pause, to_stop
from anyrt.runs.request import Busy, Stop
from anyrt.sandbox import Worker
from anyrt.settings import Limits
from anyrt.traces.records import Origin

MIN_JOB_SLOTS = 64  # triggers and children mostly wait, and a slow one must not delay another
MAX_QUEUED_BYTES = 64 * 2**20  # of the `POST /run` calls that wait

_FASTEST_GROWTH = 4 * 2**30 * (os.cpu_count() or 1)  # bytes a second
_SHORTEST_WATCH_S = 0.02
_LONGEST_WATCH_S = 0.5
_FREEING_S = 1.0  # within which a stopped run's memory is back
_REMEMBERED_PROGRAMS = 1024


@dataclass(eq=False, kw_only=True, slots=True)
class Slot(Usage):
    """One run's place in its lane."""

    program: int  # the same for runs of the same code
    request_bytes: int  # that it holds while it waits
    stop: Callable[[Stop], None] | None  # ends the run; None once it has left
    waiting: bool = True
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    worker: Worker | None = None
    batch_bytes: int = 0  # the results of the batch under way, which the host holds
    promised: int = 0  # bytes that it is expected to take yet
    oom_kills: int = 0  # the machine's count when it started


def out_of_memory(what_happened: str) -> Stop:
    message = f"the machine ran short of memory, and {what_happened}"
    return Stop("OutOfMemory", message, machine_fault=True)


@dataclass(slots=True)
class _Lane:
    width: int
    running: int = 0
    waiting: dict[Slot, None] = field(default_factory=dict)  # oldest first


class Admission:
    def __init__(self, limits: Limits, machine: Machine) -> None:
        self._machine, slots = machine, limits.concurrent_runs
        self._most_calls = slots + limits.queued_runs
        self._lanes: dict[Origin, _Lane] = {  # in the order in which free memory is offered
            "chat": _Lane(slots),
            "cli": _Lane(slots),
            "api": _Lane(slots),
            "trigger": _Lane(max(slots, MIN_JOB_SLOTS)),
            "child": _Lane(max(slots, MIN_JOB_SLOTS)),
            "background": _Lane(slots),
        }
        self._running: set[Slot] = set()
        self._needs: dict[int, int] = {}  # bytes, by program; only of those that are not small
        self._room = 0  # spare bytes, less those promised
        self._any_large = self._any_paused = False
        self._read_at = -_LONGEST_WATCH_S
        self._oom_kills = machine.oom_kills()
        self._last_stop = -_FREEING_S, 0  # when, and the spare bytes then
        self._watch: asyncio.TimerHandle | None = None

    def check_queue(self, request_bytes: int) -> None:
        """Raise `Busy` if one more call of `POST /run` may not even wait."""
        lane, most = self._lanes["api"], self._most_calls
        if lane.running + len(lane.waiting) >= most:
            raise Busy(f"{most} runs are under way or waiting (see [limits]); try again shortly")
        held = sum(slot.request_bytes for slot in lane.waiting)
        if held and held + request_bytes > MAX_QUEUED_BYTES:
            most = MAX_QUEUED_BYTES >> 20
            raise Busy(f"the runs that wait may hold {most} MiB together; try again shortly")

    def width(self, origin: Origin) -> int:
        return self._lanes[origin].width

    def is_crowded(self, origin: Origin) -> bool:
        """Whether more than half of the lane is taken."""
        lane = self._lanes[origin]
        return lane.running > lane.width / 2

    def enter(self, slot: Slot) -> None:
        """Grant the slot now or later. The caller must `leave` in either case."""
        lane = self._lanes[slot.origin]
        lane.waiting[slot] = None
        if lane.running and time.monotonic() > self._read_at + _LONGEST_WATCH_S:
            self._read()
        if self._may_start(slot, lane):
            self._grant(slot, lane)

    def leave(self, slot: Slot) -> None:
        lane = self._lanes[slot.origin]
        slot.stop = slot.worker = None  # the run refers back to its slot
        if slot.waiting:
            del lane.waiting[slot]
            return
        self._running.remove(slot)
        lane.running -= 1
        self._room += slot.promised
        self._remember(slot.program, slot.peak)
        self._admit()

    def was_killed_for_memory(self, slot: Slot) -> bool:
        """Ask when a run's worker has died: the kernel may have been quicker than the watch."""
        killed = self._machine.oom_kills() > slot.oom_kills
        if killed:
            slot.peak = slot.limit
        return killed

    def _need(self, slot: Slot) -> int:
        return min(self._needs.get(slot.program, SMALL_BYTES), slot.limit)

    def _remember(self, program: int, size: int) -> None:
        self._needs.pop(program, None)
        if size > SMALL_BYTES:
            self._needs[program] = size
            if len(self._needs) > _REMEMBERED_PROGRAMS:
                del self._needs[next(iter(self._needs))]

    def _may_start(self, slot: Slot, lane: _Lane) -> bool:
        if not lane.running:
            return True
        # With no large run under way, waiting would bring no more room.
        need = self._need(slot) if self._any_large else SMALL_BYTES
        if self._any_paused and need > SMALL_BYTES:
            return False
        return lane.running < lane.width and need <= self._room

    def _admit(self) -> None:
        for lane in self._lanes.values():
            while lane.waiting and lane.running < lane.width:
                if lane.running and self._room < SMALL_BYTES:
                    break
                slot = next((each for each in lane.waiting if self._may_start(each, lane)), None)
                if slot is None:
                    break
                self._grant(slot, lane)

    def _grant(self, slot: Slot, lane: _Lane) -> None:
        del lane.waiting[slot]
        slot.waiting = False
        self._running.add(slot)
        lane.running += 1
        slot.promised, slot.oom_kills = self._need(slot), self._oom_kills
        self._room -= slot.promised
        self._any_large |= slot.promised > SMALL_BYTES
        slot.granted.set()
        self._watch_in(_SHORTEST_WATCH_S)

    def _watch_in(self, delay_s: float) -> None:
        self._watch = self._watch or asyncio.get_running_loop().call_later(delay_s, self._check)

    def _check(self) -> None:
        self._watch = None
        if not self._running:
            return
        spare = self._read()
        self._watch_in(min(max(spare / _FASTEST_GROWTH, _SHORTEST_WATCH_S), _LONGEST_WATCH_S))
        slots = list(self._running)
        paused = set(to_pause(slots, spare))
        for slot in slots:
            if slot.worker and slot.paused != (slot in paused):
                slot.paused, slot.was_paused = not slot.paused, True
                slot.worker.set_paused(slot.paused)
        self._any_paused = bool(paused)
        stopped_at, spare_then = self._last_stop
        if spare < 0 and (spare < spare_then or self._read_at > stopped_at + _FREEING_S):
            for slot in to_stop(slots, -spare):
                assert slot.stop
                self._last_stop = self._read_at, spare
                slot.peak = slot.limit  # for all that is known of what it would have taken
                slot.stop(out_of_memory(f"this run was stopped at {slot.size >> 20} MiB"))
        self._admit()

    def _read(self) -> int:
        """Measure the runs and the machine, and return the spare bytes."""
        self._read_at = time.monotonic()
        for slot in self._running:
            if slot.worker:
                slot.observe(slot.worker.own_bytes() + slot.batch_bytes, self._read_at)
                need = self._need(slot)
                expected = need > SMALL_BYTES and not slot.paused
                slot.promised = max(need - slot.peak, 0) if expected else 0
                if slot.size > need:
                    self._remember(slot.program, slot.size)
        spare = self._machine.spare_bytes()
        self._room = spare - sum(slot.promised for slot in self._running)
        self._any_large = any(slot.size + slot.promised > SMALL_BYTES for slot in self._running)
        self._oom_kills = self._machine.oom_kills()
        return spare
