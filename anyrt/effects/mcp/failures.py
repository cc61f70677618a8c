"""What went wrong with a server, in words for whoever must mend it. No I/O. Slow to import."""

from collections.abc import Iterator, Sequence

from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from anyrt.effects.base import EffectError
from anyrt.oauth.providers import parse_scopes


class _SignInNeeded(EffectError):
    def __init__(self, scopes: Sequence[str]) -> None:
        super().__init__("not_connected", "it wants the user to sign in")
        self.scopes = scopes


def scopes_in(error: EffectError) -> Sequence[str]:
    """Those that the server has asked for."""
    return parse_scopes(error.scopes) if isinstance(error, _SignInNeeded) else ()


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Outermost first, without the groups that tasks wrap them in."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from causes(each)
    elif error is not None:
        yield error
        yield from causes(error.__cause__)


def explain(*errors: BaseException | None) -> EffectError:
    """The most telling of these, or of their causes."""
    found = [cause for error in errors for cause in causes(error)]
    for cause in found:
        if isinstance(cause, EffectError):
            return cause
        if isinstance(cause, AuthorizationRequiredError):
            return _SignInNeeded(cause.challenge.scopes if cause.challenge else ())
    for cause in reversed(found):
        match cause:
            case ValidationError():  # its text quotes parts of the reply, where no mask can tell
                first = cause.errors()[0]
                where = ".".join(map(str, first["loc"]))
                return EffectError("mcp_error", f"its reply is not valid: {where}: {first['msg']}")
            case ConnectionClosedError():
                continue
            case MCPError():
                return EffectError("mcp_error", cause.message)
            case _ if str(cause):
                return EffectError("unavailable", str(cause))
    return EffectError("unavailable", "it ended the connection")
