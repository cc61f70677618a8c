"""Where in a request a secret goes, as a person writes it after `--in`. No I/O."""

import re
from dataclasses import dataclass
from typing import Literal, cast

from anyrt.protocol.errors import AnyrtError

KEY = "{key}"  # stands for the value

Kind = Literal["header", "query", "form", "path", "basic"]

_FORMS = (
    "header, header:NAME, header:NAME:PREFIX{key}, query:NAME, form:NAME, "
    "path:/START{key}, basic:USER or basic:{key}:PASSWORD"
)
_SHAPES = {
    "header": r"(?P<name>[\w.-]+)(?:: *(?P<before>[ -~]*)\{key\})?",
    "query": r"(?P<name>[\w.\[\]-]+)",
    "form": r"(?P<name>[\w.\[\]-]+)",
    "path": r"(?P<before>/[\w./:@=+~-]*)\{key\}(?P<after>[\w./:@=+~-]*)",
    "basic": r"(?P<before>[ -~]*)\{key\}(?P<after>[ -~]*)",
}


@dataclass(frozen=True, slots=True)
class Place:
    kind: Kind
    name: str = ""  # of the header, in lower case, or of the key in the query or form
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        around = f"{self.before}{KEY}{self.after}" if self.before or not self.name else ""
        return ":".join(filter(None, (self.kind, self.name, around)))


def parse_place(text: str) -> Place | None:
    """None for "header": whichever header the program names. The error quotes nothing."""
    kind, _, rest = text.strip().partition(":")
    if (kind := kind.lower()) == "header" and not rest:
        return None
    if kind == "basic" and KEY not in rest and ":" not in rest:
        rest = f"{rest}:{KEY}" if rest else KEY
    shape = _SHAPES.get(kind) if len(rest) <= 300 and rest.count(KEY) <= 1 else None
    if not (shape and (found := re.fullmatch(shape, rest, re.ASCII))):
        raise AnyrtError(f"a secret's place is written as {_FORMS}")
    parts = found.groupdict("")
    if kind == "header":
        parts["name"] = parts["name"].lower()
    return Place(cast(Kind, kind), **parts)
