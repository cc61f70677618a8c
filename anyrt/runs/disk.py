"""Whether the traces folder takes writes. The log gets one line each time that changes."""

import asyncio
import os
from pathlib import Path

import structlog

from anyrt.traces.files import LIVE, open_private

log = structlog.get_logger()

_PROBE_BYTES = 16 * 2**10  # the trace of a small run
_RETRY_S = 1


class Disk:
    def __init__(self, traces: Path) -> None:
        self._traces = traces
        self._problem: str | None = None

    def problem(self) -> str | None:
        """Why a run could not begin its trace now, if it could not."""
        problem = None
        try:
            self._probe()
        except OSError as error:
            problem = f"cannot write traces in {self._traces}: {error.strerror}"
        if problem and not self._problem:
            log.warning("traces.unwritable", error=problem)
        elif self._problem and not problem:
            log.info("traces.writable")
        self._problem = problem
        return problem

    def was_unwritable(self) -> bool:
        """Whether it still is, if it was when last tried."""
        return bool(self._problem and self.problem())

    async def writable(self) -> None:
        while self.problem():  # noqa: ASYNC110 - nothing announces free space
            await asyncio.sleep(_RETRY_S)

    def note_run(self, *, suspect: bool) -> None:
        """Look again if the way that a run ended suggests a change."""
        if suspect or self._problem:
            self.problem()

    def _probe(self) -> None:
        for folder, size in (self._traces, _PROBE_BYTES), (self._traces / LIVE, 0):
            path = folder / f".probe{os.getpid()}"
            with open(path, "wb", opener=open_private) as file:
                path.unlink()
                file.write(bytes(size))
