"""A worker's one task: run a program, compile a source or check one."""

import io

import msgspec

from anyrt.guest import clock, compiler, ending, entropy, fuel, link, modules, output, tracebacks
from anyrt.guest.check import check
from anyrt.guest.encoding import to_json
from anyrt.protocol import frames
from anyrt.protocol.frames import Job, frame
from anyrt.protocol.values import decode, encode

_decode_job = msgspec.json.Decoder(Job).decode


def _run(job: Job) -> bytes:
    modules.BUILTINS.update(fuel.fill(job.fuel, ending.out_of_fuel))
    ending.begin(job)
    clock.begin(job.started_at)
    entropy.begin(job.seed)
    modules.begin()
    output.begin()
    main = getattr(modules.load(job.program, first=True), "main", None)
    if main is None:
        raise AttributeError(f"{job.program} does not define main(args)")
    return to_json(main(job.args))


def work() -> tuple[int, bytes]:
    """Do the task that the host sends, and return the last frame's kind and body."""
    kind, body = link.receive()
    try:
        if kind == frames.RUN:
            return frames.RESULT, _run(_decode_job(body))
        if kind == frames.COMPILE:
            return frames.BYTECODE, compiler.bytecode(*decode(body))
        return frames.RESULT, encode(check(*decode(body)))
    except BaseException as error:
        if isinstance(error, MemoryError) and kind == frames.RUN:
            ending.out_of_memory()
        return frames.FAILURE, to_json(tracebacks.report(error))


_REHEARSED = b'''"""A typical small program."""
import json

LIMIT = 2

@span(kind="getter")
def fetch(key: str, limit=LIMIT):
    return effect("rehearsal", {"key": key})["value"][:limit]

def main(args):
    if args.get("key") is not None:
        return {"items": [f"{item + 1}" for item in fetch(args["key"])], "ok": True}
'''
_REHEARSAL = b"".join(
    [
        frame(frames.RUN, encode(Job("rehearsal@v0", {"key": "k"}, "0" * 64, 0.5, 10**6, 1, 16))),
        frame(frames.MODULE, b'[0,"id",true]\n' + _REHEARSED),
        *[frame(frames.OUTPUT, b'{"value":[1,2.5,3]}')] * 3,
    ]
)


def rehearse() -> None:
    """Go through a run with no host, which leaves `link` to be connected again.

    A forked process copies each page when it first writes to it, and that is most of the cost of
    a small run. After this the copying is done.
    """
    link.connect(io.BufferedReader(io.BytesIO(_REHEARSAL)).read, write=len, await_answer=bool)
    link.send(*work())
