"""Logs go to stderr: readable on a terminal, JSON otherwise."""

import logging
import os
import sys
from contextlib import suppress
from typing import Any

import structlog

from anyrt.protocol.errors import AnyrtError

LEVELS = ("debug", "info", "warning", "error")


class _Forward(logging.Handler):
    """Give the warnings of libraries the same form as ours."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(
            record.levelno, record.getMessage(), logger=record.name, exc_info=record.exc_info
        )


def configure_logs(default_level: str) -> None:
    """`ANYRT_LOG` overrides the level."""
    level = os.environ.get("ANYRT_LOG", "").strip().lower() or default_level
    if level not in LEVELS:
        raise AnyrtError(f"ANYRT_LOG is {level[:40]!r}; use one of {', '.join(LEVELS)}")
    renderers: list[Any] = [
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if sys.stderr.isatty():
        renderers = [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            # The default traceback shows local variables, and one may hold a secret. Values go
            # through repr, so that a program's text cannot steer the terminal.
            structlog.dev.ConsoleRenderer(
                exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
            ),
        ]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)


class _Stderr:
    """A log that cannot be written (a full disk, a closed pipe) must not fail a run."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    debug = info = warning = error = critical = msg
