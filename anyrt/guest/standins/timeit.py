"""`timeit`: it reads the recorded clock. Only a cell may give it text, which is metered."""

import timeit
from typing import Any

from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import evaluation
from anyrt.guest.runtime.cells import require_cell
from anyrt.guest.stdlib.clock import now

_frozen: object = timeit.default_timer
_initialize = timeit.Timer.__init__


def _timer(self: Any, stmt: Any = "pass", setup: Any = "pass", *more: Any, **options: Any) -> None:
    if any(isinstance(code, str) and code != "pass" for code in (stmt, setup)):
        require_cell("time text, rather than a function")
    _initialize(self, stmt, setup, *more, **options)


def _exec(source: object, outer: Any, inner: Any) -> None:
    evaluation.run(source, "exec", BUILTINS, outer, inner)


for _function in (_initialize, timeit.timeit, timeit.repeat):
    _defaults = _function.__defaults__ or ()
    _function.__defaults__ = tuple(now if each is _frozen else each for each in _defaults)
timeit.Timer.__init__ = _timer  # type: ignore[method-assign]
vars(timeit).update(default_timer=now, compile=evaluation.guest_compile, exec=_exec, _globals=dict)
