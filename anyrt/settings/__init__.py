"""`anybao.toml`, as frozen values."""

from anyrt.settings.model import Limits, Overlay, Settings

__all__ = ["Limits", "Overlay", "Settings"]
