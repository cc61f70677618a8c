"""Takes verbatim echoes of secrets out of what a server sent back."""

from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from anyrt.protocol.values import encode

MASK = b"[secret]"
# Local servers take dummy keys such as "x" or "none"; masking those would only garble replies.
MIN_MASKED_CHARS = 6


class Mask:
    """Knows each value as it is, and as JSON and URLs quote it."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {
            form for value in values if len(value) >= MIN_MASKED_CHARS for form in _forms(value)
        }
        # Longest first, so that a secret that contains another goes whole.
        self._forms = sorted(forms, key=len, reverse=True)

    def data(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, MASK)
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode()


def _forms(value: str) -> set[bytes]:
    in_json = encode(value)[1:-1]
    return {
        value.encode(),
        in_json,
        in_json.replace(b"/", b"\\/"),
        repr(value.encode())[2:-1].encode(),  # as a protocol error quotes it
        quote(value).encode(),
        quote(value, safe="").encode(),
        quote_plus(value).encode(),
    }
