"""The diff that a person is shown before a write. No I/O."""

import difflib
from itertools import takewhile

from anyrt.permissions import wording

_CONTEXT = 3
_MAX_COMPARED = 1000  # lines; a program can choose longer texts that take difflib minutes


def diff(old: str, new: str) -> str:
    """If the first and the last change are far apart, all between them is shown as replaced."""
    if old == new:
        return "Its content stays as it is."
    before, after = (text.split("\n") if text else [] for text in (old, new))
    for _ in ("start", "end"):
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
        before, after = (lines[max(0, same - _CONTEXT) :][::-1] for lines in (before, after))
    if max(len(before), len(after)) > _MAX_COMPARED:
        changes = [*(f"+{line}" for line in after), *(f"-{line}" for line in before)]
    else:
        unified = list(difflib.unified_diff(before, after, n=_CONTEXT, lineterm=""))[3:]
        changes = ["…" if line.startswith("@@") else line for line in unified]
    return wording.block("\n".join(changes))
