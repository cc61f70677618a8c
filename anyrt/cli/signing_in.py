"""Take the person at the terminal through one sign-in."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import click

from anyrt.cli.columns import shown
from anyrt.cli.responder import background
from anyrt.cli.sign_ins import SignIns
from anyrt.client.replies import OAuthStatus
from anyrt.protocol.errors import AnyrtError

_POLL_S = 0.25


async def sign_in(
    sign_ins: SignIns, name: str, scopes: Sequence[str] = (), *, browser: bool = True
) -> OAuthStatus:
    """Raises `AnyrtError` unless the person consents."""
    begun = await sign_ins.begin(name, scopes)
    if begun.address:
        click.echo(f"To sign in to {name}, open this address:\n", err=True)
        click.echo(shown(begun.address), err=True)
        click.echo(
            "\nIf the browser is on another machine, it ends on a page that does not load, at\n"
            f"{begun.redirect_uri}. Copy that page's whole address, and paste it here.",
            err=True,
        )
        if browser and sys.stdin.isatty() and _has_screen():
            _open_browser(begun.address)
        async with background(_ended(sign_ins, name), _pasted(sign_ins, name)) as tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
    status = await sign_ins.status(name)
    if status.problem or not status.connected:
        raise AnyrtError(f"{name}: {status.problem or 'the sign-in was called off'}")
    return status


def _has_screen() -> bool:
    """Without one, a browser for text terminals would take this one over."""
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME")))


def _open_browser(address: str) -> None:
    with suppress(OSError):  # the address is on the screen
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            ["xdg-open", address], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        )


async def _ended(sign_ins: SignIns, name: str) -> None:
    while (await sign_ins.status(name)).pending:  # noqa: ASYNC110 - it may be in the daemon
        await asyncio.sleep(_POLL_S)


async def _pasted(sign_ins: SignIns, name: str) -> None:
    while (address := await _read_line()) is not None:
        try:
            if address.strip():
                return await sign_ins.finish(name, address)
        except AnyrtError as error:
            if not (await sign_ins.status(name)).pending:
                raise
            click.secho(shown(str(error)), err=True, fg="red")
    return await _ended(sign_ins, name)


async def _read_line() -> str | None:
    """None at the end of piped input. A terminal's own line would be cut at 4,096 characters."""
    if sys.stdin.isatty():
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        prompt = PromptSession[str]("address › ", output=create_output(sys.stderr))
        try:
            return await prompt.prompt_async()
        except (KeyboardInterrupt, EOFError):
            raise AnyrtError("the sign-in was left unfinished") from None
    loop = asyncio.get_running_loop()
    line: asyncio.Future[bytes] = loop.create_future()

    def read() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
            found = pipe.readline(2**15)
        with suppress(RuntimeError):  # the command has ended
            loop.call_soon_threadsafe(lambda: None if line.done() else line.set_result(found))

    threading.Thread(target=read, daemon=True).start()  # so that it need not be waited for
    return (await line).decode(errors="replace") or None
