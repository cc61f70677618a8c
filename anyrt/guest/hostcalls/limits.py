"""The limits that end a run at once, whatever the program catches."""

from typing import NoReturn

from anyrt.guest.hostcalls import ipc
from anyrt.protocol.frames import Job

_job: Job
_reserve = b""
_RESERVE_BYTES = 128 * 1024


def begin(job: Job) -> None:
    global _job, _reserve
    _job = job
    # Made once, in the template. Giving it up leaves room to send the report.
    _reserve = _reserve or bytes(_RESERVE_BYTES)


def out_of_fuel() -> NoReturn:
    ipc.fail("FuelExhausted", f"the run used all of its {_job.fuel:,} fuel (limits.fuelPerRun)")


def out_of_memory() -> NoReturn:
    global _reserve
    _reserve = b""
    ipc.fail("MemoryLimit", f"the run needed more than {_job.memory_mb} MiB (limits.memoryMb)")
