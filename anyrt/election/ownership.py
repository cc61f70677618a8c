"""Which device runs a trigger or answers a chat, by the `owner` of its record. No I/O."""

import re

from anyrt.protocol.values import Object

_NO_DEVICE = re.compile(r"(anyrt-[0-9]+)?")


def pin_of(record: Object) -> str | None:
    """The device that a record is pinned to; None when it follows the active one."""
    owner = record.get("owner")
    if not isinstance(owner, str) or owner == record.get("claimedBy"):
        return None
    return None if _NO_DEVICE.fullmatch(owner.strip()) else owner.strip()


def runs_here(record: Object, me: str, *, active: bool) -> bool:
    pin = pin_of(record)
    return active if pin is None else pin == me
