"""`__future__`: with `annotations`, a dataclass still knows `typing.ClassVar` and its like."""

import dataclasses
import sys
from types import ModuleType
from typing import Any

from anyrt.guest.stdlib.imports import view

_is_type: Any = vars(dataclasses).get("_is_type")


def _is_type_in_view(text: str, cls: type, module: ModuleType, kind: object, test: Any) -> object:
    """It asks whether the name before the dot is the module itself, and a program has a view."""
    shown = view(module.__name__)
    return _is_type(text, cls, module, kind, test) or _is_type(
        text, cls, shown, kind, lambda found, _: test(found, module)
    )


if sys.version_info < (3, 15):  # which follows the name wherever it leads
    vars(dataclasses).update(_is_type=_is_type_in_view)
