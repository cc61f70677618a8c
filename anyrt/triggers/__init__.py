"""Start runs by the clock and on new records."""

from anyrt.triggers.service import Triggers

__all__ = ["Triggers"]
