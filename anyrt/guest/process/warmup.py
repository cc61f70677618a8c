"""The warm-up: run a small program against canned answers, with no host.

A forked process copies each page when it first writes to it, and that is much of the cost of a
small run. A spare worker that warms up while it is idle does the copying ahead of time.
"""

from functools import cache

from anyrt.guest.hostcalls import ipc
from anyrt.guest.language import compiler
from anyrt.guest.process import worker
from anyrt.protocol import frames
from anyrt.protocol.frames import Job, frame
from anyrt.protocol.values import encode

# Compiled each time, as a new inline source is.
_PROGRAM = b"""
def main(args):
    if args.get("key") is not None:
        return {"items": [f"{n + 1}" for n in use("library@v0").fetch(args["key"])], "ok": True}
"""

# Loaded as bytecode. It does what a client of the store does.
_LIBRARY = """
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

from .part import Record

_NAMES = {name: n for n, name in enumerate("a b".split())}

class Refused(Exception):
    def __init__(self, code: str | None) -> None:
        super().__init__(code)

@span(kind="getter")
def fetch(key: str, *, options: Record | None = None) -> list[Record]:
    check_keys({key: 1}, [key], "the keys")
    if isinstance(options or {}, Mapping) and key.isalnum():
        reply = effect("warmup", {"url": "/".join(map(quote, sorted([key, *_NAMES])))})
        return json.loads(reply["body"])["records"][:2]
"""


@cache
def _script() -> bytes:
    """All that the host would send."""
    job = Job("warmup@v0", {"key": "k"}, "0" * 64, 0.5, 10**6, 1, 16)
    library = compiler.bytecode(_LIBRARY, "<library@v0>")
    part = compiler.bytecode("Record = dict[str, object]", "<library@v0/part.py>")
    reply = encode({"status": 200, "body": '{"records":[1,2.5,{"a":"b"}]}'})
    return (
        frame(frames.RUN, encode(job))
        + frame(frames.MODULE, b'[0,"program","<warmup@v0>",true]\n' + _PROGRAM)
        + frame(frames.MODULE, b'[1,"library","<library@v0>",false,"part.py"]\n' + library)
        + frame(frames.MODULE, b'[2,"part","<library@v0/part.py>",false]\n' + part)
        + frame(frames.OUTPUT, reply)
    )


def run() -> None:
    with ipc.scripted(_script()):
        kind, body = worker.work()
        ipc.send(kind, body)
    if kind != frames.RESULT:
        raise RuntimeError(f"the warm-up program failed: {body.decode()}")
