"""`warnings`: once a program imports it, warnings go to its prints, by CPython's usual filters."""

import warnings

from anyrt.guest.language.tracebacks import is_guest

_format = warnings.formatwarning


def formatwarning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    line: str | None = None,
) -> str:
    if is_guest(filename):
        return _format(message, category, filename, lineno, line)
    return f"{category.__name__}: {message}\n"  # a library's path differs between machines


warnings.formatwarning = formatwarning
warnings.resetwarnings()
for _quiet in (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning):
    warnings.simplefilter("ignore", _quiet)
warnings.filterwarnings("default", category=DeprecationWarning, module="__main__")
