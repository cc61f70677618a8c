"""A PDF's pages and form values."""

import io
from typing import Any

import pypdf

from .columns import markdown_of
from .pipes import pipe_table
from .sources import PdfEncrypted, Record, TooLarge, reading

_USUAL_PAGES = (1, 50)
_SCANNED_BELOW = 20  # characters a page
_MAX_STREAM_BYTES = 16 * 2**20  # pypdf needs over a second for each MiB of a page's drawing


def convert(content: bytes, pages: Any, password: str | None) -> Record:
    first, last = _range(pages)
    limits = pypdf.apply_configuration(zlib_maximum_output_length=_MAX_STREAM_BYTES)
    with reading("PDF"), limits:
        try:
            reader = pypdf.PdfReader(io.BytesIO(content))
            if reader.is_encrypted and not reader.decrypt(password or ""):
                wanted = "the password is wrong" if password else "give its password as password="
                raise PdfEncrypted(f"the PDF is encrypted; {wanted}")
            total = len(reader.pages)
            texts = [_text(page) for page in reader.pages[first - 1 : last]]
            fields = _fields(reader)
        except pypdf.errors.DependencyError:
            raise PdfEncrypted(
                "the PDF is encrypted with AES, which cannot be read here; print it to a new PDF"
            ) from None
        except pypdf.errors.LimitReachedError as error:
            raise TooLarge(f"the PDF unpacks to too much: {error}") from None
    if first > total:
        raise ValueError(f"the PDF has {total} pages, so there is no page {first}")
    sections = list(map(markdown_of, texts))
    if fields:
        sections.append(f"## Form values\n\n{pipe_table([('Field', 'Value'), *fields])}")
    last = min(last, total)
    return {
        "markdown": "\n\n".join(filter(None, sections)),
        "first": first,
        "last": last,
        "total": total,
        "next": last + 1 if last < total else None,
        "scanned": len("".join(" ".join(texts).split())) < _SCANNED_BELOW * len(texts),
        "fields": len(fields),
    }


def _range(pages: Any) -> tuple[int, int]:
    match pages:
        case None:
            return _USUAL_PAGES
        case [int(first), int(last)] if 1 <= first <= last:
            return first, last
    raise ValueError(f"pages is (first, last), counted from 1, not {pages!r:.60}")


def _text(page: Any) -> str:
    """Laid out in spaces, as on the page."""
    if page.get_contents() is None:
        return ""
    if page.rotation:  # its text may be drawn sideways, and only be shown upright
        turns = {angle: len(page.extract_text(orientations=angle)) for angle in (0, 90, 180, 270)}
        page = pypdf.PdfWriter().add_page(page)  # a reader's page cannot be changed
        page.add_transformation(pypdf.Transformation().rotate(-max(turns, key=turns.__getitem__)))
    text: str = page.extract_text(extraction_mode="layout", layout_mode_strip_rotated=False)
    return text


def _fields(reader: Any) -> list[tuple[str, str]]:
    found = []
    for name, field in (reader.get_fields() or {}).items():
        value = field.get("/V")
        if field.get("/FT") != "/Sig" and value not in (None, "", "/Off"):
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            found.append((name, text.removeprefix("/") if field.get("/FT") == "/Btn" else text))
    return found
