"""The frames between the host and a worker, and the limits that both sides keep.

A frame is a header and a body. The worker opens with HELLO, the host gives it one task, and the
worker ends with RESULT or FAILURE. In between the worker asks and the host answers.

The worker checks each limit to give a program a clear error. The host checks it again, because it
trusts nothing from a worker.
"""

import struct
from enum import IntEnum
from typing import Final

import msgspec

from anyrt.protocol.values import Json

MAX_SOURCE_BYTES: Final = 2**20
MAX_BODY_BYTES: Final = 16 * 2**20  # of a frame from a worker: a result or an effect's payload
MAX_BLOB_BYTES: Final = 64 * 2**20
MAX_PRINTED_BYTES: Final = 2**20  # per run, frame headers included
MAX_PINNED_BYTES: Final = 2**20
MAX_NESTING: Final = 200
MAX_ITEMS: Final = 2_000_000  # in all the lists and dicts of one value

TOO_MANY_ITEMS: Final = f"the value holds more than {MAX_ITEMS:,} items"
TOO_DEEP: Final = f"the value contains itself or is nested more than {MAX_NESTING} levels deep"

_CONTAINERS = (dict, list, tuple)

HEADER: Final = struct.Struct("<IBQ")  # body length, kind, fuel used so far

# Plain integers, since they are compared on every effect. From the worker:
HELLO: Final = 1  # [pid, bytes of address space it needs itself]; sent from inside the jail
EFFECT: Final = 2  # [name, payload], answered by OUTPUT or ERROR
PIECE: Final = 3  # base64 text; the pieces make up `data` in the next EFFECT's payload
PRINT: Final = 4  # text
USE: Final = 5  # [spec, calling module's objectId], answered by MODULE or ERROR
SOURCE: Final = 6  # a module's number, answered by OUTPUT
BYTECODE: Final = 7  # opaque bytes; accepted only from a worker that has run no guest code
RESULT: Final = 8  # JSON
FAILURE: Final = 9  # Failure
NOTIFY: Final = 16  # as EFFECT, but not answered
PRINT_PART: Final = 17  # text that the next PRINT continues
IMPORT: Final = 18  # [a package's number, one of its files], answered by MODULE or ERROR
LIBRARY: Final = 19  # the name of a library module, answered by LIBRARY_CODE
# About installed packages. These are answered by LIBRARY_CODE too.
PACKAGE: Final = 30  # the name of a top-level module; gives a Package
OFFERED: Final = 31  # the same, but gives null in place of a refusal
FILE: Final = 32  # a path under PACKAGES_FOLDER; gives a `Found`, then the content or [names]
FILE_SIZE: Final = 33  # the same, with a file's size in place of its content
MOVE: Final = 34  # the run needs the data template, so this worker ends; a check gets an ERROR

# From the host:
RUN: Final = 10  # Job, followed at once by the answer to a USE of its program
COMPILE: Final = 11  # [source, file name], answered by BYTECODE or FAILURE
CHECK: Final = 12  # [source, file name, files of its package], answered by RESULT: Checked
OUTPUT: Final = 13  # JSON
ERROR: Final = 14  # [type, message]
MODULE: Final = 15  # [number, objectId, file name, is source, *files], a newline, the code if new
LIBRARY_CODE: Final = 20  # a `Found`, then bytecode; empty if there is none
# Before an OUTPUT or ERROR in a replay: [[name, output, error or null], …] of the next effects.
# The worker sends those as NOTIFY, so the host checks each, but nobody waits.
AHEAD: Final = 21

PIN: Final = "replay.pin"  # the effect behind `hostcalls/pins.py`
CONFINE: Final = "run.confine"  # the effect, never recorded, that comes before the first cell
PACKAGE_PIN: Final = "package"  # the name of a pin that holds a Package

PACKAGES_FOLDER: Final = "/packages"  # where installed packages seem to a worker to be

# What the host sends the template, with a socket for the new worker.
FORK: Final = b"f"
FORK_AND_WARM_UP: Final = b"w"


class Job(msgspec.Struct, frozen=True, array_like=True):
    """Call `use(program).main(args)` within these limits."""

    program: str
    args: Json
    seed: str
    started_at: float  # seconds since the epoch
    fuel: int
    timeout_s: float
    memory_mb: int
    timezone: str = "UTC"  # the user's; empty for a trace that was recorded without one
    python: str = ""  # the version that the run began on, such as "3.11"


class Found(IntEnum):
    """What a module's name or a path turned out to be."""

    FILE = 0
    PACKAGE = 1  # a folder with an `__init__.py`
    FOLDER = 2
    EXTENSION = 3  # a module in C


class Package(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An installed package, or why it cannot be imported."""

    versions: dict[str, str] = {}  # its own, and those of its dependencies
    is_data: bool = False  # it needs the data template
    refusal: str = ""


class Preload(msgspec.Struct, frozen=True):
    """What the data template is to load."""

    modules: set[str]  # the top-level ones that it may
    data: set[str]  # those of them that the first template cannot give
    extensions: list[str]  # their modules in C
    folders: list[str]  # where they are installed


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    type: str
    message: str
    traceback: str | None = None


class Checked(msgspec.Struct, frozen=True):
    problems: list[tuple[int, str]]  # line, message
    credentials: Json = None  # the value of `__any_credentials__`
    uses: list[tuple[int, str]] = []  # line, spec of each `use("…")` that must succeed
    hosts: Json = None  # the value of `__any_hosts__`


def frame(kind: int, body: bytes, fuel_used: int = 0) -> bytes:
    return HEADER.pack(len(body), kind, fuel_used) + body


def check_shape(value: Json) -> None:
    """Raise ValueError for a value with too many levels or items, without visiting them all."""
    if not isinstance(value, _CONTAINERS):
        return
    level, items = [value], 0
    for _ in range(MAX_NESTING):
        items += sum(map(len, level))
        if items > MAX_ITEMS:
            raise ValueError(TOO_MANY_ITEMS)
        level = [
            item
            for part in level
            for item in (part.values() if isinstance(part, dict) else part)
            if isinstance(item, _CONTAINERS)
        ]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def may_be_misshapen(text: bytes) -> bool:
    """Whether the value of this JSON text could fail `check_shape`. Small ones cannot."""
    return len(text) > 2 * MAX_NESTING and (
        len(text) > MAX_ITEMS or text.count(b"[") + text.count(b"{") > MAX_NESTING
    )
