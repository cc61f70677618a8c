"""A file's name and media type. No I/O."""

import codecs
import re
from functools import cache
from pathlib import PurePosixPath

from anyrt.protocol.wire import NO_TYPE
from anyrt.store.bodies import check_size, invalid

HEAD_BYTES = 8192  # all that `filetype` looks at
MAX_NAME_BYTES = 1024

_TYPE = re.compile(r"[a-z0-9][\w!#$&^.+-]{0,126}/[a-z0-9][\w!#$&^.+-]{0,126}", re.ASCII)
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x19\x1c-\x1f]")  # WHATWG's "binary data bytes"
_TEXT = re.compile(r"text/.*|.*[/+](json|xml|x-ndjson|yaml|toml)|message/rfc822")
# These may begin as text does. Other magic numbers are so short that text has them by chance.
_LIKE_TEXT = ("application/pdf", "application/rtf", "application/postscript")
_OFFICE = "application/vnd.openxmlformats-officedocument."
# A zip file shows what it is only in its entries, whose order is up to the program that saved it.
_ZIPPED = {
    ".docx": _OFFICE + "wordprocessingml.document",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".pptx": _OFFICE + "presentationml.presentation",
}
_NEWER = {  # than Python 3.11's table
    ".md": "text/markdown",
    ".ics": "text/calendar",
    ".jsonl": "application/x-ndjson",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".toml": "application/toml",
}


def check_name(name: str) -> None:
    check_size("name", name, MAX_NAME_BYTES)
    if re.search(r"[\x00-\x1f\x7f]", name):
        raise invalid("name holds a control character")


def stated_type(content_type: str) -> str:
    """What a `Content-Type` says; "" if it says nothing."""
    mime = content_type.partition(";")[0].strip().lower()
    if mime and not _TYPE.fullmatch(mime):
        raise invalid(f"{mime[:80]!r} is not a media type, such as text/csv")
    return "" if mime == NO_TYPE else mime


def guessed_type(name: str, head: bytes) -> str:
    """From the magic numbers in a file's first bytes, or for text from its name."""
    import filetype

    magic: str | None = filetype.guess_mime(head) if head else None
    suffix = PurePosixPath(name.strip()).suffix.lower()
    is_text = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if (is_text or not _BINARY.search(head)) and magic not in _LIKE_TEXT:
        named = _by_suffix().get(suffix, "")
        return named if _TEXT.fullmatch(named) else "text/plain"
    return _ZIPPED.get(suffix, magic) if magic == "application/zip" else magic or NO_TYPE


@cache
def _by_suffix() -> dict[str, str]:
    """Python's own table. The machine's would make devices differ."""
    import mimetypes

    return mimetypes.MimeTypes().types_map[True] | _NEWER
