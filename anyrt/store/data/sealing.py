"""The key that encrypts sealed fields."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anyrt.protocol.errors import AnyrtError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MIN_KEY_CHARS = 32
_NONCE_BYTES = 12


class Key:
    """AES-256-GCM. A ciphertext opens only for the record that it was made for."""

    def __init__(self, text: str) -> None:
        self._key = hashlib.sha256(b"anyrt sealing key\n" + text.encode()).digest()
        self.fingerprint = hashlib.sha256(b"anyrt fingerprint\n" + self._key).hexdigest()

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._key)

    def seal(self, clear: bytes, slot: int, record_id: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, clear, f"{slot}/{record_id}".encode())

    def unseal(self, sealed: bytes, slot: int, record_id: str) -> bytes:
        nonce, text = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        return self._cipher.decrypt(nonce, text, f"{slot}/{record_id}".encode())


def load_key(path: Path, *, create: bool = False) -> Key:
    verb = "make" if create and not path.exists() else "read"
    try:
        if verb == "make":
            _create(path)
        text = path.read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text"
        raise AnyrtError(f"cannot {verb} the store's key file {path}: {reason}") from None
    if len(text) < MIN_KEY_CHARS:
        raise AnyrtError(
            f"the key file {path} must hold {MIN_KEY_CHARS} or more random characters; "
            "move it away if it is damaged"
        )
    return Key(text)


def _create(path: Path) -> None:
    """The file appears whole, and on the disk before any store depends on it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft)
        with suppress(FileExistsError):
            os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
