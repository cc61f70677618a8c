"""`pathlib`: a `Path` is a pure path, and whatever would touch a file says so."""

import os.path
from pathlib import Path, PurePath

from anyrt.guest.stdlib.proxies import no_files


def _resolve(self: Path, strict: bool = False) -> Path:
    return no_files(self) if strict else type(self)(os.path.abspath(self))  # noqa: PTH100


def _expanduser(self: Path) -> Path:
    return no_files(self) if str(self).startswith("~") else self


# Left alone, `exists` and `glob` would answer as if they had looked.
for _name in {*dir(Path)} - {*dir(PurePath), "absolute", "cwd", "from_uri"}:
    if _name[0] != "_":
        setattr(Path, _name, {"resolve": _resolve, "expanduser": _expanduser}.get(_name, no_files))
