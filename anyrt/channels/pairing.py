"""One-time codes, with which a person shows that the operator has invited them.

A code has 80 random bits, so trying cannot find it. Wrong tries are therefore not counted, which
would let a stranger spoil a code.
"""

import hashlib
import hmac
import re
import secrets

from msgspec import Struct

VALID_S = 900

_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's, with no letters that look alike
_LOOK_ALIKES = str.maketrans("OIL", "011")
_CODE = re.compile(f"[{_ALPHABET}]{{16}}")


class Pairing(Struct, frozen=True):
    digest: str
    until: float

    def accepts(self, text: str, now: float) -> bool:
        code = _code_in(text)
        return bool(code) and now < self.until and hmac.compare_digest(_digest(code), self.digest)


def new_pairing(now: float) -> tuple[str, Pairing]:
    """The code as it is shown, and what is stored of it."""
    groups = ["".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(4)]
    return "-".join(groups), Pairing(_digest("".join(groups)), now + VALID_S)


def looks_like_code(text: str) -> bool:
    """As it is printed. In any other spelling it might be a message."""
    return bool(re.fullmatch("(?=.*[A-Z])" + "-".join([f"[{_ALPHABET}]{{4}}"] * 4), text.strip()))


def _code_in(text: str) -> str:
    typed = re.sub(r"[\W_]", "", text.strip().removeprefix("/start")).upper()
    return code if _CODE.fullmatch(code := typed.translate(_LOOK_ALIKES)) else ""


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()
