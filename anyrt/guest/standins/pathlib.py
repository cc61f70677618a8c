"""`pathlib`: a `Path` is a pure path, and whatever would touch a file says so."""

import os.path
from pathlib import Path, PurePath

from anyrt.guest.stdlib.proxies import no_files

_PURE = {*dir(PurePath), "absolute", "cwd", "from_uri"}


def _resolve(self: Path, strict: bool = False) -> Path:
    return no_files(self) if strict else type(self)(os.path.abspath(self))  # noqa: PTH100


# Left alone, `exists` and `glob` would answer as if they had looked.
for _name in dir(Path):
    if _name[0] != "_" and _name not in _PURE:
        setattr(Path, _name, _resolve if _name == "resolve" else no_files)
