"""How many tokens a text takes, without the model's own tokenizer."""

from typing import Any

_PART_TOKENS = 12  # a part's framing
_CUT = "\n[... cut ...]\n"
_DIGITS = b"0123456789"
_SIGNS = rb"""!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"""
_NOT_ASCII = bytes(range(128, 256))
_ASIAN = bytes(range(0xE0, 0xF0))  # the first of a character's three bytes
_EMOJI = bytes(range(0xF0, 0xF8))  # the first of four
# Twelfths of a token that a byte takes beyond the three of a letter. Many models give each digit a
# token of its own. A Chinese character takes from half a token to two, and mostly at most one.
_EXTRA = ((_DIGITS, 9), (_SIGNS, 3), (_NOT_ASCII, 1), (_ASIAN, 3), (_EMOJI, 14))
# Letters that change case at random, as in base64, are almost a token each.
_CASES = bytes.maketrans(bytes([*range(65, 91), *range(97, 123)]), b"A" * 26 + b"a" * 26)
_RANDOM_CASES, _RANDOM_EXTRA = (b"aAA", b"AaA"), 36


def tokens(content: str | list[dict[str, Any]]) -> int:
    """Estimate the tokens of a text, or of a list of messages."""
    if isinstance(content, str):
        data = content.encode("utf-8", "replace")
        extra = sum((len(data) - len(data.translate(None, kind))) * n for kind, n in _EXTRA)
        extra += _RANDOM_EXTRA * sum(map(data.translate(_CASES).count, _RANDOM_CASES))
        return -(-(3 * len(data) + extra) // 12)
    parts = [part for message in content for part in message["parts"]]
    texts = [part.get("text") or part.get("content") or part.get("args") or "" for part in parts]
    return sum(tokens(str(text)) + _PART_TOKENS for text in texts)


def clip(text: str, limit: int) -> str:
    """Cut the middle out of a text that is over `limit` tokens."""
    clipped, half = text, len(text) // 2
    while half and (size := tokens(clipped)) > limit:
        half = max(0, min(half - 1, half * (limit - tokens(_CUT)) // size))
        clipped = text[:half] + _CUT + text[len(text) - half :]
    return clipped
