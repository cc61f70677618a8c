"""`globals`, `locals` and `vars`, which show a program's names and not the hooks that meter it."""

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

from anyrt.guest.language.fuel import STEPS

_NO_OBJECT = object()
_Dict: Any = dict  # to a type checker it is a MutableMapping already, and cannot follow that


def is_hook(name: object) -> bool:
    return isinstance(name, str) and (name == "__builtins__" or name.startswith("<"))


class Scope(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A live view of a namespace. As a dict it holds a copy, for C code that insists on one."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names
        _Dict.update(self, self.items())

    def __getitem__(self, name: str) -> Any:
        if is_hook(name):
            raise KeyError(name)
        return self._names[name]

    def __setitem__(self, name: str, value: object) -> None:
        if is_hook(name):
            raise KeyError(f"the name {name} is not allowed")
        self._names[name] = value

    def __delitem__(self, name: str) -> None:
        self[name]
        del self._names[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self._names if not is_hook(name)])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr({name: ... if isinstance(v, Scope) else v for name, v in self.items()})


def namespace_of(names: Any) -> Any:
    """What a Scope stands for. Any other mapping stands for itself."""
    return names._names if isinstance(names, Scope) else names


def caller() -> FrameType:
    """The frame that called the builtin that calls this."""
    frame = sys._getframe(2)
    if STEPS not in frame.f_builtins:
        raise RuntimeError("only a program's own code can ask for its variables")
    return frame


def locals_of(frame: FrameType) -> Mapping[str, Any]:
    if frame.f_code.co_flags & CO_OPTIMIZED:
        return {name: value for name, value in frame.f_locals.items() if not is_hook(name)}
    return Scope(frame.f_locals)


def guest_globals() -> Scope:
    return Scope(caller().f_globals)


def guest_locals() -> Mapping[str, Any]:
    return locals_of(caller())


def guest_vars(target: object = _NO_OBJECT, /) -> Mapping[str, Any]:
    if target is _NO_OBJECT:
        return locals_of(caller())
    names = vars(target)
    return Scope(names) if "__builtins__" in names else names
