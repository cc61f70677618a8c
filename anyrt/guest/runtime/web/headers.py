"""Headers by any spelling of their names, and what some of them hold."""

import re
from typing import Any, Self

_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[^;,="]+(?:=\s*(?:"[^"]*"|[^;,]*))?)*)')
_PARAMETER = re.compile(r';\s*([^;,="\s]+)\s*=\s*(?:"([^"]*)"|([^;,]*))')


class Headers(dict[str, Any]):
    """A dict whose keys are kept, and looked up, in lower case."""

    def __init__(self, given: Any = None, **more: Any) -> None:
        self.update(given or (), **more)

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name.lower(), value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name.lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(name.lower(), *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        return super().setdefault(name.lower(), default)

    def update(self, given: Any = (), **more: Any) -> None:  # type: ignore[override]
        super().update({name.lower(): value for name, value in dict(given, **more).items()})

    def copy(self) -> Self:
        return type(self)(self)


def parameters(value: str) -> dict[str, str]:
    """The `; name=value` pairs of a header."""
    return {name.lower(): text or bare.strip() for name, text, bare in _PARAMETER.findall(value)}


def links(value: str) -> list[dict[str, str]]:
    """The entries of a `Link` header (RFC 8288), each as {url, rel, …}."""
    return [{"url": url.strip(), **parameters(rest)} for url, rest in _LINK.findall(value)]
