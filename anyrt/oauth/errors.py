"""Why a sign-in or a token failed."""

from anyrt.protocol.errors import AnyrtError


class OAuthError(AnyrtError):
    """A program gets it as an `EffectError`. The message holds no token, code or address."""

    def __init__(self, type_: str, message: str) -> None:
        super().__init__(message)
        self.type = type_
        self.message = message


def connect_command(name: str) -> str:
    return f"`anyrt oauth connect {name}`"
