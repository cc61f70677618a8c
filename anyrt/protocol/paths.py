"""Match the paths of the wire's routes."""

from collections.abc import Sequence


def match_path(template: Sequence[str], segments: Sequence[str]) -> dict[str, str] | None:
    """The segments at the template's `:names`, in order, or None if the path does not fit it."""
    if len(template) != len(segments):
        return None
    found = {}
    for wanted, segment in zip(template, segments, strict=True):
        if segment and wanted[:1] == ":":
            found[wanted[1:]] = segment
        elif wanted != segment:
            return None
    return found
