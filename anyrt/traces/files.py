"""Where a traces folder keeps what, readable by its owner alone."""

import os
import re
import secrets
from pathlib import Path

RUN_ID = re.compile(r"run_[A-Za-z0-9_-]{1,128}")


def new_run_id() -> str:
    return f"run_{secrets.token_hex(8)}"


def open_private(path: str | Path, flags: int) -> int:
    """Open or create an owner-only file, and its folder if that is missing."""
    try:
        return os.open(path, flags | os.O_CREAT, 0o600)
    except FileNotFoundError:
        Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, flags | os.O_CREAT, 0o600)
