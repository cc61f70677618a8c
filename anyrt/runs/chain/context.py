"""What the stages of one run share, and what all the runs of a runner share."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from anyrt.effects.base import Effect
from anyrt.permissions.grants import Grants
from anyrt.runs.admission import Admission
from anyrt.runs.chain.playback import Playback
from anyrt.runs.chain.recorder import Recorder
from anyrt.runs.disk import Disk
from anyrt.runs.live import LiveRun
from anyrt.runs.mocks import Mocks
from anyrt.runs.request import Caps
from anyrt.sandbox import Sandbox
from anyrt.spend.meter import Meter
from anyrt.traces.reader import FetchTrace


@dataclass(frozen=True, kw_only=True, slots=True)
class Services:
    """What all the runs of a runner use."""

    sandbox: Sandbox
    effects: Mapping[str, Effect]
    traces: Path
    fetch_trace: FetchTrace | None
    disk: Disk
    admission: Admission
    caps: Caps
    meter: Meter | None  # None where no request can be sent
    on_cell: Callable[[LiveRun], None]
    grants: Grants


@dataclass(slots=True)
class Context:
    services: Services
    run: LiveRun
    recorder: Recorder
    playback: Playback | None = None
    mocks: Mocks | None = None  # of the innermost span that has some, or else of the run
    changed: bool = False  # whether the run has begun to change anything
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while the host asks
    began_at: float = field(default_factory=time.monotonic)  # of this attempt
