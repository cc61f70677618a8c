"""A worker's one task: run a program, compile a source or check one."""

import importlib

import msgspec

from anyrt.guest.checker.check import check
from anyrt.guest.hostcalls import ipc, limits, modules
from anyrt.guest.hostcalls.encoding import to_json
from anyrt.guest.language import compiler, fuel, tracebacks
from anyrt.guest.runtime import conversion, output
from anyrt.guest.stdlib import clock, entropy, legacy, versions
from anyrt.protocol import frames
from anyrt.protocol.frames import Job
from anyrt.protocol.values import decode, encode

_decode_job = msgspec.json.Decoder(Job).decode


def _run(job: Job) -> bytes:
    modules.BUILTINS.update(fuel.begin(job.fuel, limits.out_of_fuel))
    limits.begin(job)
    answer = ipc.answer()  # it follows the job, so it comes before anything that is asked for
    versions.begin(job.python)
    legacy.active = not job.timezone
    if legacy.active:
        importlib.import_module("anyrt.guest.process.legacy_rules").begin()
    clock.begin(job.started_at, job.timezone)
    entropy.begin(job.seed)
    modules.begin()
    output.begin()
    try:
        main = getattr(modules.load(job.program, answer, first=True), "main", None)
        if main is None:
            raise AttributeError(f"{job.program} does not define main(args)")
        result = main(job.args)
    except SystemExit as leaving:
        if leaving.code not in (None, 0) or legacy.active:
            raise
        result = None
    return conversion.result_to_json(result)


def work() -> tuple[int, bytes]:
    """Do the task that the host sends, and return the last frame's kind and body."""
    kind, body = ipc.receive()
    try:
        if kind == frames.RUN:
            return frames.RESULT, _run(_decode_job(body))
        if kind == frames.COMPILE:
            return frames.BYTECODE, compiler.bytecode(*decode(body))
        return frames.RESULT, encode(check(*decode(body)))
    except BaseException as error:
        if isinstance(error, MemoryError) and kind == frames.RUN:
            limits.out_of_memory()
        return frames.FAILURE, to_json(tracebacks.report(error))
