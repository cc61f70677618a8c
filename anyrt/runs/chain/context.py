"""What the stages of one run share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from anyrt.effects.base import Effect
from anyrt.runs.chain.playback import Playback
from anyrt.runs.chain.recorder import Recorder
from anyrt.runs.live import LiveRun
from anyrt.runs.mocks import Mocks


@dataclass(kw_only=True, slots=True)
class Context:
    run: LiveRun
    recorder: Recorder
    effects: Mapping[str, Effect]
    traces: Path
    on_cell: Callable[[LiveRun], None]
    playback: Playback | None = None
    mocks: Mocks | None = None  # of the innermost span that has some, or else of the run
    changed: bool = False  # whether the run has begun to change anything
