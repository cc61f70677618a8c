"""How large notifications may be, and how frequent. No I/O."""

from collections import deque

MAX_TEXT_BYTES = 4000  # ntfy shows 4,096 as a message
MAX_TITLE_CHARS = 200
PER_HOUR = 60
HOUR_S = 3600


class Allowance:
    """`PER_HOUR` in any hour."""

    def __init__(self) -> None:
        self._taken: deque[float] = deque(maxlen=PER_HOUR)

    def wait_s(self, now: float) -> float:
        """How long it is until one is left."""
        return max(0, self._taken[0] + HOUR_S - now) if len(self._taken) == PER_HOUR else 0

    def take(self, now: float) -> bool:
        if self.wait_s(now):
            return False
        self._taken.append(now)
        return True


def shortened(text: str) -> str:
    data, rest = text.encode(), "… (the rest is in the chat)"
    if len(data) <= MAX_TEXT_BYTES:
        return text
    return data[: MAX_TEXT_BYTES - len(rest.encode())].decode(errors="ignore") + rest
