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


_savetxt = np.savetxt


@wraps(_savetxt)
def savetxt(fname: Any, *args: Any, **options: Any) -> None:
    """numpy would open a name with the `open` that it found when the template loaded it."""
    if not isinstance(fname, str | os.PathLike):
        _savetxt(fname, *args, **options)
        return
    with open(fname, "wb") as file:  # noqa: PTH123
        _savetxt(file, *args, **options)


def adapt() -> None:
    np.savetxt = savetxt
    np.random.seed()
    for name in ("load", "loadtxt", "genfromtxt"):
        setattr(np, name, _from_memory(getattr(np, name)))
