"""`http`: importing the package hides the global of that name, so it has that one's methods too."""

from types import ModuleType

from anyrt.guest.runtime.web import http


class View(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name[0] == "_" or not hasattr(http, name):
            raise AttributeError(f"module 'http' has no attribute '{name}'")
        return getattr(http, name)
