"""Who should be active: pure functions of what this device has seen.

The devices registry names a winner and never notices that it died, so a standby that finds the
winner silent claims the role. A wrong verdict costs a needless hand-over, not a doubled run:
claims are guarded by the coordinator.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Heartbeats:
    """Signs of life, all on one clock."""

    now: float = 0
    since: float = 0  # this device has watched without a break from then on
    silence_s: float
    heard: Mapping[str, float] = field(default_factory=dict)
    gone: frozenset[str] = frozenset()  # known to have stopped

    def alive(self, device: str) -> bool:
        """Silence counts only while we listened: our own outage or freeze is not their death."""
        heard = self.heard.get(device, self.since)
        last = heard if self.since < heard <= self.now + self.silence_s else self.since
        return device not in self.gone and self.now - last <= self.silence_s

    def present(self) -> frozenset[str]:
        """The devices that have lately shown themselves, with no benefit of the doubt."""
        recent = (
            device for device, at in self.heard.items() if abs(self.now - at) <= self.silence_s
        )
        return frozenset(recent) - self.gone

    def unknown(self) -> "Heartbeats":
        """After a look that failed: everyone has the benefit of the doubt again."""
        return replace(self, now=-math.inf)

    def watching_since(self, now: float) -> float:
        """`since` for the next look. A long gap or a step back of the clock is a break."""
        return self.since if 0 <= now - self.now <= self.silence_s else now


def should_claim(me: str, winner: str | None, staying: frozenset[str], seen: Heartbeats) -> bool:
    """`staying` are the devices that have the app in the registry and are not shutting down."""
    if winner == me or (winner in staying and seen.alive(winner)):
        return False
    # Were every standby to claim, the role would pass through each of them.
    return me == min((seen.present() & staying) | {me})
