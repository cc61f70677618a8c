"""Read a PDF, Word, Excel, CSV or HTML file as Markdown, or a table as rows.

`data` is an any://f/ URI, a Blob or bytes. `read(data)` takes any of these formats.
A file that cannot be read raises `Unreadable`, `TooLarge` or `PdfEncrypted`, with the cause.
"""

from typing import TYPE_CHECKING, Any

from . import sources
from .sources import PdfEncrypted, Record, TooLarge, Unreadable

if TYPE_CHECKING:
    from anyrt.guest.api import span

__any_tool__ = True
__all__ = ["PdfEncrypted", "TooLarge", "Unreadable", "docx", "html", "pdf", "read", "table", "xlsx"]


@span(kind="getter", label="Reading a document")
def read(data: Any) -> Record:
    """{markdown, format, ...} of a file in any of the formats, which its content tells."""
    content = sources.content_of(data)
    match kind := sources.format_of(content):
        case "pdf":
            found = pdf(content)
        case "docx":
            found = docx(content)
        case "xlsx":
            found = xlsx(content)
        case "html":
            found = html(content)
        case _:
            found = {"markdown": sources.decoded(content)[0]}
    return {"format": kind, **found}


def html(text: Any) -> Record:
    """{markdown} of a page, without its scripts, styles and hidden elements."""
    from .pages import markdown_of

    is_markup = isinstance(text, str) and not text.startswith(sources.URI)
    return {"markdown": markdown_of(text if is_markup else sources.content_of(text))}


def pdf(data: Any, pages: tuple[int, int] | None = None, password: str | None = None) -> Record:
    """{markdown, first, last, total, next, scanned, fields} of `pages`, by default (1, 50).

    Tables stay tables. `next` is the first page left out. If it is `scanned`, use llm.read.
    """
    from .pdfs import convert

    return convert(sources.content_of(data, "pdf"), pages, password)


def docx(data: Any) -> Record:
    """{markdown} of a Word document, with its headings, lists, tables and notes."""
    import io

    import mammoth

    content = io.BytesIO(sources.content_of(data, "docx"))
    with sources.reading("Word document"):
        page = mammoth.convert_to_html(content, convert_image=lambda _: []).value
    return html(page)


def xlsx(data: Any, max_rows: int = 1000) -> Record:
    """{markdown, sheets: [{name, rows}]}, with a table of the first `max_rows` of each sheet."""
    from .workbooks import convert

    return convert(sources.content_of(data, "xlsx"), max_rows)


def table(
    data: Any,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    as_text: bool = False,
) -> Record:
    """{columns, rows, preamble, footer, notes} of a CSV or Excel file, however it was saved.

    Numbers become numbers and dates ISO text, unless `as_text`. `preamble` is the lines above
    the header, and `footer` a total or remarks below the rows. Read `notes`: it says what was
    guessed or left as text. If 1.234 could mean two things, give `decimal` as "." or ",".
    """
    from . import tables

    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal is "." or ",", not {decimal!r}')
    content = sources.content_of(data)
    kind = sources.format_of(content)
    if kind == "xlsx":
        from .workbooks import grid_of
    elif kind == "text" and sheet is None:
        from .delimited import grid_of as grid_of_text
    else:
        advice = "which has no sheets" if kind == "text" else "and not a table; use read(data)"
        raise Unreadable(f"this is {sources.NAMES[kind]}, {advice}")
    grid = grid_of(content, sheet) if kind == "xlsx" else grid_of_text(content, encoding)
    return tables.from_grid(grid, decimal=decimal, day_first=day_first, as_text=as_text)
