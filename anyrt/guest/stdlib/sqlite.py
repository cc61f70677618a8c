"""`sqlite3.connect` for programs: in memory, with the run's random numbers and a recorded clock.

SQLite has no setting for its clock. So each of its date functions is replaced by one that puts the
time in place of 'now', and has the real function, on a second connection, do the rest.
"""

import sqlite3
import time
from functools import cache, lru_cache, partial
from typing import Any

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.pins import pinned
from anyrt.guest.stdlib import entropy, zones

# For each date function, where its time values are among its arguments.
_TIME_VALUES = {
    **dict.fromkeys(("date", "time", "datetime", "julianday"), (0,)),
    "strftime": (1,),
    **({"unixepoch": (0,)} if sqlite3.sqlite_version_info >= (3, 38) else {}),
    **({"timediff": (0, 1)} if sqlite3.sqlite_version_info >= (3, 43) else {}),
}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_SUBSECONDS = ("subsec", "subsecond") if sqlite3.sqlite_version_info >= (3, 42) else ()

_real_time = time.time  # `clock` freezes the module's


class Connection(sqlite3.Connection):
    __module__, __doc__ = "sqlite3", sqlite3.Connection.__doc__

    def __init__(self, database: str, *args: Any, **options: Any) -> None:
        if database != ":memory:":
            raise ipc.effect_error("not_supported", "sqlite3.connect takes only ':memory:'")
        zones.local_rules()  # for the modifiers 'localtime' and 'utc'
        super().__init__(database, *args, **options)
        self.execute("PRAGMA temp_store = MEMORY")
        self.create_function("random", 0, lambda: int.from_bytes(entropy.draw(8), signed=True))
        self.create_function("randomblob", 1, lambda size: entropy.draw(max(size, 1)))
        for name in _TIME_VALUES:  # only a deterministic function may be used in an index
            self.create_function(name, -1, partial(_evaluate, name), deterministic=True)
        for keyword, name in _KEYWORDS.items():
            self.create_function(keyword, 0, partial(_evaluate, name))


def connect(database: str, *args: Any, **options: Any) -> Any:
    return options.pop("factory", Connection)(database, *args, **options)


def _evaluate(name: str, *arguments: Any) -> Any:
    values, places = list(arguments), _TIME_VALUES[name]
    if places == (len(values),):
        values.append("now")
    for place in places:
        word = values[place].lower() if place < len(values) and type(values[place]) is str else ""
        if word == "now" or word in _SUBSECONDS:
            values[place] = _now(ipc.effects_made)
        if word in _SUBSECONDS and len(places) == 1:
            values.append(word)
    return _real().execute(f"SELECT {name}({','.join('?' * len(values))})", values).fetchone()[0]


@lru_cache(maxsize=1)
def _now(_effects_made: int) -> str:
    """The clock is read once between two effects, however many rows ask for it."""
    seconds, ms = divmod(int(_real_time() * 1000), 1000)
    text = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
    return pinned("sqlite.now", None, f"{text}.{ms:03}Z")


@cache
def _real() -> sqlite3.Connection:
    return sqlite3.connect(":memory:")
