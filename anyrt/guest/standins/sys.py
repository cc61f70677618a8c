"""`sys`: the streams, the version and the limits, and nothing about the machine."""

import sys
from types import ModuleType

from anyrt.guest.runtime.output import STREAM

_REAL = """
    byteorder exc_info exception exit float_info get_int_max_str_digits getdefaultencoding getsizeof
    hexversion int_info intern maxsize maxunicode platform set_int_max_str_digits
    stdlib_module_names version_info
    """.split()  # noqa: SIM905
__all__ = ["__stderr__", "__stdout__", "getrecursionlimit", "path", "setrecursionlimit", "version"]

_USUAL_FRAMES = 1000
_MOST_FRAMES = 10_000  # more could overflow the C stack, which would end the whole run
_OUR_FRAMES = sys.getrecursionlimit() - _USUAL_FRAMES

__stdout__ = __stderr__ = STREAM
path: list[str] = []
version = ".".join(map(str, sys.version_info[:3]))


def getrecursionlimit() -> int:
    return sys.getrecursionlimit() - _OUR_FRAMES


def setrecursionlimit(limit: int, /) -> None:
    """Set the limit, to no less than 1,000 and no more than 10,000."""
    sys.setrecursionlimit(min(max(limit, _USUAL_FRAMES), _MOST_FRAMES) + _OUR_FRAMES)


def _shared(name: str) -> property:
    return property(lambda _: getattr(sys, name), lambda _, value: setattr(sys, name, value))


class View(ModuleType):
    """Libraries and `print` must see what a program puts here, and the other way round."""

    argv, stderr, stdout = map(_shared, ("argv", "stderr", "stdout"))

    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update({each: getattr(sys, each) for each in _REAL})
        self.__all__ = [*_REAL, *__all__, "argv", "stderr", "stdout"]

    def __dir__(self) -> list[str]:
        return [*vars(self), "argv", "stderr", "stdout"]
