"""A file's bytes and its format, and the errors for one that cannot be read."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, blob, use

Record = dict[str, Any]

URI = "any://f/"
MAX_BYTES = 16 * 2**20
MAX_UNZIPPED_BYTES = 128 * 2**20
NAMES = {
    "pdf": "a PDF",
    "docx": "a Word document",
    "xlsx": "an Excel workbook",
    "html": "a web page",
    "text": "plain text",
}
_ZIPPED = {"word/": "docx", "xl/": "xlsx"}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # which is also the wrapper of an encrypted one
_MARKUP = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|table|\?xml.*<html)")
_ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949", "gb18030", "big5"),
    *(f"cp{page}" for page in range(1250, 1258)),
)


class Unreadable(ValueError):
    """The file is damaged, or is not what was asked for."""


class TooLarge(Unreadable):
    pass


class PdfEncrypted(Unreadable):
    pass


@contextmanager
def reading(what: str) -> Iterator[None]:
    """A parser may raise anything for a damaged file."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Unreadable(f"the {what} is damaged ({cause})") from None


def content_of(data: Any, wanted: str | None = None) -> bytes:
    if isinstance(data, str) and data.startswith(URI):
        data = use("any@v1").file_content(None, data)
    if isinstance(data, dict):
        data = blob.of(data.get("blob", data))
    if not isinstance(data, Blob | bytes | bytearray):
        raise TypeError(f"data is an {URI} URI, a Blob or bytes, not {type(data).__name__}")
    if len(data) > MAX_BYTES:
        raise TooLarge(f"the file has {len(data):,} bytes, and the limit is {MAX_BYTES >> 20} MiB")
    content = bytes(data)
    if wanted and (found := format_of(content)) != wanted:
        raise Unreadable(f"this is {NAMES[found] if content else 'empty'}, not {NAMES[wanted]}")
    return content


def format_of(content: bytes) -> str:
    if content.startswith(b"PK\x03\x04"):
        return _zipped_format(content)
    if re.search(rb"%PDF-\d", content[:1024]):
        return "pdf"
    if content.startswith(_OLD_OFFICE):
        raise Unreadable(
            "this Office file has a password, or is in an old format such as .xls or .doc; "
            "save it as .xlsx or .docx, with no password"
        )
    return "html" if _MARKUP.match(content[:1024]) else "text"


def _zipped_format(content: bytes) -> str:
    """`zipfile` gives no more of an entry than the size that it declares."""
    with reading("file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
    if (size := sum(entry.file_size for entry in entries)) > MAX_UNZIPPED_BYTES:
        most = MAX_UNZIPPED_BYTES >> 20
        raise TooLarge(f"the file unpacks to {size:,} bytes, and the limit is {most} MiB")
    for folder, kind in _ZIPPED.items():
        if any(entry.filename.startswith(folder) for entry in entries):
            return kind
    raise Unreadable("this is a zip file, but not a .docx or an .xlsx; open it with zipfile")


def decoded(content: bytes, encoding: str | None = None) -> tuple[str, str | None]:
    """The text, and its encoding if that had to be guessed."""
    with suppress(UnicodeError):
        text = content.decode(encoding or "utf-8")
        if text.count("\0") * 5 <= len(text):  # or it is UTF-16
            return text.removeprefix("\ufeff").replace("\0", ""), None
    if encoding:
        raise Unreadable(f"the file is not text in {encoding}")
    import chardet

    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content))
    if not found["encoding"]:
        raise Unreadable("this is not text, nor a PDF, a Word document or an Excel workbook")
    text = content.decode(found["encoding"], "replace")
    return text, None if found["encoding"].upper().startswith("UTF") else found["encoding"]
