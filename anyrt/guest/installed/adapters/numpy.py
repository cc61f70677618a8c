"""numpy draws from the run's seed, and takes a Blob or an attachment for a path."""

import io
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from anyrt.guest.hostcalls.blobs import Blob
from anyrt.guest.installed import files


def _from_memory(read: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read)
    def reading(source: Any, *args: Any, **options: Any) -> Any:
        is_path = isinstance(source, str | os.PathLike | Blob)
        return read(io.BytesIO(files.read(source)) if is_path else source, *args, **options)

    return reading


def adapt() -> None:
    np.random.seed()
    for name in ("load", "loadtxt", "genfromtxt"):
        setattr(np, name, _from_memory(getattr(np, name)))
