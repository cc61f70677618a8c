"""Tell the user's devices, in one line, what the agent is doing."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import effect, span

__any_tool__ = True


@span(kind="mutator", label="Setting the status")
def set(line: str) -> Any:
    """Show `line` for the next 90 s; "" clears it. Returns {ok, line, at}."""
    return effect("bao.status", {"line": line})
