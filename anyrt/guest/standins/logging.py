"""`logging`: records go to the run's prints, and each reads the recorded clock."""

import logging
import time
from typing import Any

from anyrt.guest.stdlib.imports import view


def _record(*args: Any, **options: Any) -> logging.LogRecord:
    record = logging.LogRecord(*args, **options)
    record.thread = 1  # not an address
    return record


# From Python 3.13 it counts nanoseconds.
_started = time.time_ns() if isinstance(vars(logging)["_startTime"], int) else time.time()
vars(logging).update(time=view("time"), _startTime=_started)
logging.Formatter.converter = staticmethod(time.localtime)
logging.setLogRecordFactory(_record)
