"""`logging.config`: a configuration can name only what the program could import."""

import logging.config
from typing import Any

from anyrt.guest.standins import lookup
from anyrt.guest.stdlib.proxies import no_files

__all__ = ["fileConfig"]

fileConfig = no_files


def _resolve(name: str) -> Any:
    found = lookup.resolve(name)
    lookup.check_callable(found, name, ["logging"])
    return found


logging.config.BaseConfigurator.resolve = staticmethod(_resolve)  # type: ignore[method-assign,assignment]
vars(logging.config).update(_resolve=_resolve)
