"""`locale`: only the C locale, which every machine has."""

import locale as _locale

__all__ = ["setlocale"]


def setlocale(category: int, locale: object = None) -> str:
    if locale not in (None, "", "C", "POSIX"):
        raise _locale.Error("unsupported locale setting: format with f'{n:,.2f}' or strftime")
    return "C"
