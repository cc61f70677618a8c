"""Tell systemd how the service is doing. See sd_notify(3)."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(*assignments: str) -> None:
    """Does nothing outside a `Type=notify` unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            name = "\0" + address[1:] if address.startswith("@") else address
            manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, name)


async def feed_watchdog() -> None:
    """Runs on the event loop, so that a frozen or stuck daemon falls silent and is killed."""
    while period_us := int(os.environ.get("WATCHDOG_USEC", "0")):
        notify("WATCHDOG=1")
        await asyncio.sleep(period_us / 3e6)
