"""The policy's rule on attributes, for names that are known only at run time."""

from types import ModuleType
from typing import Any

from anyrt.guest.language.policy import REFUSED_ATTRIBUTES, refusal

_WATCHED = REFUSED_ATTRIBUTES | {"__self__"}
_NO_DEFAULT = object()


def check_attribute(name: str) -> None:
    if name in REFUSED_ATTRIBUTES:
        raise AttributeError(refusal(name))


def guest_getattr(target: object, name: str, default: object = _NO_DEFAULT, /) -> Any:
    if name in _WATCHED:
        check_attribute(name)
        if isinstance(getattr(target, name, None), ModuleType):
            raise AttributeError(refusal(name))
    return getattr(target, name) if default is _NO_DEFAULT else getattr(target, name, default)


def guest_setattr(target: object, name: str, value: object, /) -> None:
    if name in REFUSED_ATTRIBUTES:
        raise AttributeError(refusal(name))
    setattr(target, name, value)
