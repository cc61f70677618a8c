"""One run from start to summary; replay and resume."""

from anyrt.runs.live import LiveRun
from anyrt.runs.request import Busy, Draining, RunRequest, RunResult, Suspended, Unfinished
from anyrt.runs.runner import Runner
from anyrt.traces.files import new_run_id

__all__ = [
    "Busy",
    "Draining",
    "LiveRun",
    "RunRequest",
    "RunResult",
    "Runner",
    "Suspended",
    "Unfinished",
    "new_run_id",
]
