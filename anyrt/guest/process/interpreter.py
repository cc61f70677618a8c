"""Turns the template's interpreter into the one that programs see."""

import builtins
import io
import itertools
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from anyrt.guest import api
from anyrt.guest.hostcalls import limits
from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.language import fuel, policy, scopes, tracebacks
from anyrt.guest.runtime import conversion, output
from anyrt.guest.stdlib import clock, entropy, identity, imports, library, proxies
from anyrt.guest.stdlib.patching import named

_PLAIN_BUILTINS = """
    abs all any bin bool bytearray bytes callable chr classmethod complex dict dir divmod enumerate
    filter float format frozenset hasattr hash hex int isinstance issubclass iter len list map max
    memoryview min next object oct ord pow property range repr reversed round set slice sorted
    staticmethod str sum super tuple type zip Ellipsis NotImplemented __build_class__
    aiter anext ascii frozendict sentinel
    """.split()  # noqa: SIM905
_OUR_BUILTINS = {
    "getattr": policy.guest_getattr,
    "setattr": policy.guest_setattr,
    "delattr": policy.guest_delattr,
    "globals": scopes.guest_globals,
    "locals": scopes.guest_locals,
    "vars": scopes.guest_vars,
    "id": identity.guest_id,  # a count, where an address would not replay
    "exit": sys.exit,
    "quit": sys.exit,
}


class _NoInput(io.TextIOBase):
    """The real standard input is the socket to the host, which a library would wait on."""

    def read(self, size: int | None = -1, /) -> NoReturn:
        raise OSError("there is no standard input; a program's input is the `args` of main(args)")

    readline = read


def _guest_builtins() -> dict[str, object]:
    return {
        **{
            name: value
            for name, value in vars(builtins).items()
            if name in _PLAIN_BUILTINS
            or (isinstance(value, type) and issubclass(value, BaseException))
        },
        **{name: getattr(api, name) for name in api.__all__},
        "datetime": imports.view("datetime"),
        "tempfile": imports.view("tempfile"),
        **named(_OUR_BUILTINS),
        "__import__": imports.guest_import,
        "__lazy_import__": imports.guest_import,
        policy.NEXT: next,
        policy.COMPRESS: itertools.compress,
        policy.GETATTR: policy.guest_getattr,
        policy.STOP_ITERATION: StopIteration,
        policy.MEMORY_ERROR: MemoryError,
        policy.OUT_OF_MEMORY: limits.out_of_memory,
    }


def _name_classes_by_file() -> None:
    """Show a class as `anyrt.guest.<file>.<name>`, whichever folder its file is in.

    A program can print a class, and must print the same when it is replayed.
    """
    for name, module in sys.modules.items():
        for value in vars(module).values() if name.startswith("anyrt.guest.") else ():
            if isinstance(value, type) and value.__module__ == name:
                value.__module__ = f"anyrt.guest.{name.rpartition('.')[2]}"


def install(preload: Callable[[], None]) -> None:
    """`preload` may import from the disk, and finds the library as a program does."""
    _name_classes_by_file()
    warnings.simplefilter("ignore")
    # The views copy names out of the modules, so they come after whatever changes those.
    for part in (library, clock, entropy, proxies, tracebacks, imports, identity, fuel):
        part.install()
    BUILTINS.update(_guest_builtins())
    conversion.install()
    preload()
    del sys.modules["__main__"]  # the cells' namespace takes the name
    vars(sys).update(stdin=_NoInput(), stdout=output.STREAM, stderr=output.STREAM, argv=[""])
    sys.unraisablehook = lambda _: None
    library.import_from_host()
