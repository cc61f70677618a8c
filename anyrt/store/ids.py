"""The ids that the store gives out."""

import base64
import hashlib
import secrets

from anyrt.protocol.values import encode

# An object's derived id is told by its first letter, which no other id has.
DERIVED = "0"


def derived_id(*parts: str) -> str:
    """An id that follows from `parts`: lowercase letters and digits, too long for a link's kind."""
    return (
        base64.b32encode(hashlib.blake2b(encode(parts), digest_size=15).digest()).decode().lower()
    )


def new_id() -> str:
    return derived_id(secrets.token_hex())


def new_record_id() -> str:
    return new_id()[:13]
