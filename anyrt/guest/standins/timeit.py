"""`timeit`: it reads the recorded clock, and a statement that is given as text is metered."""

import timeit
from typing import Any

from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import evaluation
from anyrt.guest.stdlib.clock import now

_frozen: object = timeit.default_timer


def _exec(source: object, outer: Any, inner: Any) -> None:
    evaluation.run(source, "exec", BUILTINS, outer, inner)


for _function in (timeit.Timer.__init__, timeit.timeit, timeit.repeat):
    _defaults = _function.__defaults__ or ()
    _function.__defaults__ = tuple(now if each is _frozen else each for each in _defaults)
vars(timeit).update(default_timer=now, compile=evaluation.guest_compile, exec=_exec, _globals=dict)
