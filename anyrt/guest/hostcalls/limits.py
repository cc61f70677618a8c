"""The limits that end a run at once, whatever the program catches."""

import sys
from typing import NoReturn

from anyrt.guest.hostcalls import ipc
from anyrt.protocol.frames import FAILURE, Failure, Job
from anyrt.protocol.values import encode

_job: Job
_reserve = b""
_RESERVE_BYTES = 128 * 1024


def begin(job: Job) -> None:
    global _job, _reserve
    _job = job
    # Made once, in the template. Giving it up leaves room to send the report.
    _reserve = _reserve or bytes(_RESERVE_BYTES)


def _fail(type_: str, message: str) -> NoReturn:
    sys.setrecursionlimit(sys.getrecursionlimit() + 50)
    ipc.finish(FAILURE, encode(Failure(type_, message)))


def out_of_fuel() -> NoReturn:
    _fail("FuelExhausted", f"the run used all of its {_job.fuel:,} fuel (limits.fuelPerRun)")


def out_of_memory() -> NoReturn:
    global _reserve
    _reserve = b""
    _fail("MemoryLimit", f"the run needed more than {_job.memory_mb} MiB (limits.memoryMb)")
