"""What a messenger must do to be a channel. To add one, write a `Messenger` and name it below.

It deals only in private conversations between the bot and one person. Nothing that it sends may
make the service fetch an address, and no error of its may quote the token.
"""

import pkgutil
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from anyrt.channels.text import Room, Text
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

# Each is `connect(token, settings)`, and is imported when it is first used.
MESSENGERS = {"telegram": "anyrt.channels.telegram:connect"}


class MessengerError(AnyrtError):
    """The same call may work later."""

    wait_s: float = 0  # the pause that the service has asked for


class SlowDown(MessengerError):
    def __init__(self, message: str, wait_s: float) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class BadToken(MessengerError):
    """The token is wrong, or was revoked."""


class Blocked(MessengerError):
    """The person has blocked the bot."""


class Contested(MessengerError):
    """Something else is taking the bot's messages."""


class Rejected(MessengerError):
    """This call will never work."""


@dataclass(frozen=True, kw_only=True)
class Bot:
    id: str  # stays when the token is replaced
    name: str
    link: str  # opens the bot, and sends it the code that is appended


@dataclass(frozen=True, kw_only=True)
class Upload:
    handle: str  # for `download`
    name: str
    mime: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Said:
    id: str  # within this person's conversation
    person: str
    name: str  # the person's
    text: str
    file: Upload | None = None
    reply_to: str | None = None
    replied_text: str = ""


@dataclass(frozen=True, kw_only=True)
class Pressed:
    id: str
    person: str
    data: str  # the button's


@dataclass(frozen=True)
class Button:
    label: str
    data: str  # at most 64 bytes


class Messenger(Protocol):
    """Every call may raise a `MessengerError`."""

    room: Room  # of one message
    max_download_bytes: int
    max_upload_bytes: int

    async def identify(self) -> Bot: ...

    async def receive(self) -> list[Said | Pressed]:
        """Wait a while for news. What it gives comes again, on any device, until the next call."""

    async def download(self, file: Upload) -> bytes: ...

    async def send(
        self, person: str, text: Text, *, buttons: Sequence[Button] = (), quiet: bool = False
    ) -> str:
        """Send a text that fits the `room`, and give its id. A `quiet` one makes no sound."""

    async def send_file(
        self, person: str, name: str, mime: str, content: bytes, *, quiet: bool = False
    ) -> None: ...

    async def rewrite(self, person: str, message_id: str, text: Text) -> None:
        """Replace a message's text, and take away its buttons."""

    async def acknowledge(self, press: Pressed, text: str) -> None: ...

    async def show_draft(self, person: str, draft_id: int, text: str) -> None:
        """Show a message that is still being written, for a while or until the next message."""

    async def show_typing(self, person: str) -> None:
        """For about five seconds, or until the next message."""


def open_messenger(
    name: str, token: str, settings: Settings
) -> AbstractAsyncContextManager[Messenger]:
    connect = pkgutil.resolve_name(MESSENGERS[name])
    opened: AbstractAsyncContextManager[Messenger] = connect(token, settings)
    return opened
