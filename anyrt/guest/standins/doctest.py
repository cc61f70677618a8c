"""`doctest`: only a cell may run examples, and they are checked and metered like its own code."""

import doctest
from typing import Any

from anyrt.guest.hostcalls import limits
from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import evaluation
from anyrt.guest.runtime.cells import require_cell

_run = doctest.DocTestRunner.run


def run(self: doctest.DocTestRunner, *args: Any, **options: Any) -> doctest.TestResults:
    require_cell("run doctest's examples")
    return _run(self, *args, **options)


def _compile(source: str, filename: str, mode: str, *flags: object) -> evaluation.Compiled:
    return evaluation.guest_compile(source, filename, mode)


def _exec(source: object, names: dict[str, Any]) -> None:
    names.pop("__builtins__", None)
    try:
        evaluation.run(source, "exec", BUILTINS, names, None)
    except MemoryError:  # the runner would report it and go on
        limits.out_of_memory()


doctest.DocTestRunner.run = run  # type: ignore[method-assign]
vars(doctest).update(compile=_compile, exec=_exec)
