"""`doctest`: the examples are checked and metered like any other code."""

import doctest
from typing import Any

from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import evaluation


def _compile(source: str, filename: str, mode: str, *flags: object) -> evaluation.Compiled:
    return evaluation.guest_compile(source, filename, mode)


def _exec(source: object, names: dict[str, Any]) -> None:
    names.pop("__builtins__", None)
    evaluation.run(source, "exec", BUILTINS, names, None)


vars(doctest).update(compile=_compile, exec=_exec)
