"""`logging`: records go to the run's prints, and each reads the recorded clock."""

import logging
import time
from typing import Any

from anyrt.guest.stdlib.imports import view

_format = logging.Formatter.formatTime


def _format_time(self: logging.Formatter, record: Any, datefmt: str | None = None) -> str:
    # These two are written in Python here, so as attributes of a class they would take `self`.
    if (converter := getattr(self.converter, "__func__", None)) in (time.gmtime, time.localtime):
        self.converter = converter
    return _format(self, record, datefmt)


def _record(*args: Any, **options: Any) -> logging.LogRecord:
    record = logging.LogRecord(*args, **options)
    record.thread = 1  # not an address
    return record


# From Python 3.13 it counts nanoseconds.
_started = time.time_ns() if isinstance(vars(logging)["_startTime"], int) else time.time()
vars(logging).update(time=view("time"), _startTime=_started)
logging.Formatter.converter = time.localtime
logging.Formatter.formatTime = _format_time  # type: ignore[method-assign]
logging.setLogRecordFactory(_record)
