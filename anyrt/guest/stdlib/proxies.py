"""Where a program's view of a module differs from the module."""

import errno
import inspect
import mimetypes
import operator
import os
import posixpath
import traceback
import zoneinfo
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from anyrt.guest.hostcalls import blobs
from anyrt.guest.hostcalls.ipc import effect
from anyrt.guest.hostcalls.pins import pinned
from anyrt.guest.language.advice import NO_FILES
from anyrt.guest.language.policy import REFUSED_ATTRIBUTES, check_attribute
from anyrt.guest.stdlib import clock, entropy, legacy, sqlite, zones

# Of these a program sees only what `REPLACED` lists.
EMPTIED = frozenset({"os", "tempfile", "zoneinfo"})
# Where a temporary file lies, and for how long: a Blob meets any such wish.
_FILE_SYSTEM_OPTIONS = {"buffering", "delete", "delete_on_close", "dir", "max_size", "prefix"}

has_files = False  # whether `installed.files` has given the packages of this run something to open


def env(name: str, default: Any = None) -> Any:
    """A variable of the run's own environment, which is never the daemon's."""
    found = effect("env.get", {"name": name})
    return found["value"] if found["present"] else default


class _Environ:
    get = staticmethod(env)

    def __contains__(self, name: str) -> bool:
        return env(name, self) is not self

    def __getitem__(self, name: str) -> Any:
        value = env(name, self)
        if value is self:
            raise KeyError(name)
        return value

    def __iter__(self) -> NoReturn:
        raise TypeError("os.environ cannot be listed; ask for a variable by name")


def no_files(path: object = None, *args: object, **options: object) -> NoReturn:
    raise PermissionError(errno.EPERM, NO_FILES, *([] if path is None else [str(path)]))


def _temporary_file(
    mode: str = "w+b",
    mime: str | None = None,
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    suffix: str | None = None,
    **options: object,
) -> Any:
    if legacy.active:
        errors = newline = suffix = None
    elif unknown := options.keys() - _FILE_SYSTEM_OPTIONS:
        raise TypeError(f"TemporaryFile() got an unexpected keyword argument {min(unknown)!r}")
    mime = mime or (mimetypes.types_map.get(suffix.lower()) if suffix else None)
    if "b" not in mode:
        return blobs.TextWriter(mime or "text/plain", encoding, errors, newline)
    if (encoding or errors or newline) and not legacy.active:
        raise ValueError("binary mode takes no encoding, errors or newline")
    return blobs.blob.open(mime or blobs.DEFAULT_MIME)


def _no_directories(*args: object, **options: object) -> NoReturn:
    raise ImportError("there is no file system; tempfile.TemporaryFile() writes a Blob")


def _attrgetter(*paths: str) -> Callable[[Any], Any]:
    getter = operator.attrgetter(*paths)
    for name in ".".join(paths).split("."):
        check_attribute(name)
    return getter


def _getmembers(value: object, predicate: Callable[[Any], bool] | None = None) -> list[Any]:
    members = inspect.getmembers(value, predicate)
    return [member for member in members if member[0] not in REFUSED_ATTRIBUTES]


@wraps(mimetypes.guess_type)
def _guess_type(url: str, strict: bool = True) -> tuple[str | None, ...]:
    """Each version of Python knows more types."""
    return tuple(pinned("guess_type", (str(url), bool(strict)), mimetypes.guess_type(url, strict)))


def _worded(formatter: Callable[..., object]) -> Callable[..., object]:
    """Each version of Python words a traceback differently."""

    @wraps(formatter)
    def worded(*args: object, **options: object) -> object:
        return pinned(formatter.__name__, None, formatter(*args, **options))

    return worded


HIDDEN: dict[str, list[str]] = {
    module: names.split()
    for module, names in {
        "datetime": "datetime_CAPI",
        "doctest": "debug debug_script debug_src",
        "inspect": """
            currentframe stack trace getouterframes getinnerframes getclosurevars getmodule
            getattr_static getmembers_static getgeneratorlocals
        """,
        "io": "open open_code FileIO",
        "mimetypes": "init read_mime_types",
        "time": "clock_settime clock_settime_ns tzset timezone altzone daylight tzname",
        "traceback": "walk_stack walk_tb",
        "types": "CodeType",
    }.items()
}

_PURE_OF_OS = """
    PathLike SEEK_CUR SEEK_END SEEK_SET altsep curdir error extsep fsdecode fsencode fspath linesep
    name pardir pathsep sep strerror
    """.split()  # noqa: SIM905
# Left alone, these would answer as if they had looked at a file or at the environment.
_OF_PATHS: dict[str, object] = {
    **dict.fromkeys(("exists", "lexists", "isdir", "isfile", "islink", "ismount"), no_files),
    "expandvars": os.fspath,
    "expanduser": lambda path: no_files(path) if str(path).startswith("~") else os.fspath(path),
    "realpath": posixpath.abspath,
}

REPLACED: dict[str, dict[str, object]] = {
    "inspect": {"getmembers": _getmembers},
    "mimetypes": {"guess_type": _guess_type},
    "operator": {"attrgetter": _attrgetter},
    "os": {
        **{name: getattr(os, name) for name in _PURE_OF_OS},
        "cpu_count": lambda: 1,
        "environ": _Environ(),
        "getcwd": lambda: "/",
        "getenv": env,
        "getpid": lambda: 1,
        "urandom": entropy.draw,
    },
    **dict.fromkeys(("os.path", "posixpath", "ntpath"), _OF_PATHS),
    "sqlite3": {"connect": sqlite.connect, "Connection": sqlite.Connection},
    "tempfile": {
        **dict.fromkeys(
            ("TemporaryFile", "NamedTemporaryFile", "SpooledTemporaryFile"), _temporary_file
        ),
        **dict.fromkeys(
            ("TemporaryDirectory", "mkdtemp", "mkstemp", "gettempdir"), _no_directories
        ),
    },
    "time": clock.RECORDED,
    "traceback": {
        name: _worded(getattr(traceback, name))
        for name in ("format_exc", "format_exception", "format_exception_only", "format_tb")
    },
    "zoneinfo": {
        "ZoneInfo": zones.ZoneInfo,
        "ZoneInfoNotFoundError": zoneinfo.ZoneInfoNotFoundError,
        "available_timezones": zones.available_timezones,
        "TZPATH": (),
    },
}


def install() -> None:
    vars(os).update(getcwd=lambda: "/")  # for `abspath` and `relpath`; the jail has no such call
    # Only the built-in table is the same on every machine.
    mimetypes.knownfiles.clear()
    mimetypes.init()
