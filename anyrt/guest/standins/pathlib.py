"""`pathlib`: a `Path` is a pure path, and whatever would touch a file says so.

Once the run has imported an installed package, a `Path` finds the files that packages do.
"""

import os.path
from pathlib import Path, PurePath
from typing import Any

from anyrt.guest.stdlib import proxies
from anyrt.guest.stdlib.proxies import no_files


def _resolve(self: Path, strict: bool = False) -> Path:
    return no_files(self) if strict else type(self)(os.path.abspath(self))  # noqa: PTH100


def _expanduser(self: Path) -> Path:
    return no_files(self) if str(self).startswith("~") else self


def _if_there_are_files(real: Any) -> Any:
    def method(*args: object, **options: object) -> Any:
        return (real if proxies.has_files else no_files)(*args, **options)

    return method


_OURS = {"resolve": _resolve, "expanduser": _expanduser}
# Left alone, `exists` and `glob` would answer as if they had looked.
for _name in {*dir(Path)} - {*dir(PurePath), "absolute", "cwd", "from_uri"}:
    if _name[0] != "_":
        setattr(Path, _name, _OURS.get(_name) or _if_there_are_files(getattr(Path, _name)))
