"""Where a program's view of a module differs from the module."""

import inspect
import mimetypes
import operator
import os
import sqlite3
import zoneinfo
from collections.abc import Callable
from typing import Any, NoReturn

from anyrt.guest.hostcalls import blobs
from anyrt.guest.hostcalls.ipc import effect, effect_error
from anyrt.guest.language.policy import REFUSED_ATTRIBUTES, check_attribute
from anyrt.guest.stdlib import clock, entropy, legacy, zones

# Allowed without their submodules.
PROXIED = frozenset(
    {"datetime", "io", "mimetypes", "os", "sqlite3", "tempfile", "time", "zoneinfo"}
)
# Of these a program sees only what `REPLACED` lists.
EMPTIED = frozenset({"os", "tempfile", "zoneinfo"})
# Where a temporary file lies, and for how long: a Blob meets any such wish.
_FILE_SYSTEM_OPTIONS = {"buffering", "delete", "delete_on_close", "dir", "max_size", "prefix"}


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


def _connect(database: str, *args: Any, **options: Any) -> sqlite3.Connection:
    if database != ":memory:":
        raise effect_error("not_supported", "sqlite3.connect takes only ':memory:'")
    zones.local_rules()  # for the modifiers 'localtime' and 'utc'
    connection: sqlite3.Connection = sqlite3.connect(database, *args, **options)
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.create_function("random", 0, lambda: int.from_bytes(entropy.draw(8), signed=True))
    connection.create_function("randomblob", 1, lambda size: entropy.draw(max(size, 1)))
    return connection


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


HIDDEN: dict[str, list[str]] = {
    module: names.split()
    for module, names in {
        "datetime": "datetime_CAPI",
        "inspect": """
            currentframe stack trace getouterframes getinnerframes getclosurevars getmodule
            getattr_static getmembers_static getgeneratorlocals
        """,
        "io": "open open_code FileIO",
        "mimetypes": "init read_mime_types",
        "sqlite3": "Connection",
        "time": "clock_settime clock_settime_ns tzset timezone altzone daylight tzname",
        "traceback": "walk_stack walk_tb",
    }.items()
}

REPLACED: dict[str, dict[str, object]] = {
    "inspect": {"getmembers": _getmembers},
    "operator": {"attrgetter": _attrgetter},
    "os": {"environ": _Environ(), "getenv": env, "fspath": os.fspath, "PathLike": os.PathLike},
    "sqlite3": {"connect": _connect},
    "tempfile": {
        **dict.fromkeys(
            ("TemporaryFile", "NamedTemporaryFile", "SpooledTemporaryFile"), _temporary_file
        ),
        **dict.fromkeys(
            ("TemporaryDirectory", "mkdtemp", "mkstemp", "gettempdir"), _no_directories
        ),
    },
    "time": clock.RECORDED,
    "zoneinfo": {
        "ZoneInfo": zones.ZoneInfo,
        "ZoneInfoNotFoundError": zoneinfo.ZoneInfoNotFoundError,
        "available_timezones": zones.available_timezones,
        "TZPATH": (),
    },
}


def install() -> None:
    """Keep `mimetypes` to its built-in table, which is the same on every machine."""
    mimetypes.knownfiles.clear()
    mimetypes.init()
