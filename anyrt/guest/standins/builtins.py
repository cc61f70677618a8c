"""`builtins`: a program's own, with the runtime's globals however they have been rebound."""

from types import ModuleType

from anyrt.guest.hostcalls.modules import BUILTINS


class View(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update({key: value for key, value in BUILTINS.items() if key.isidentifier()})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"builtins cannot be changed; bind {name} in your own code instead")
