"""`toMarkdown@v1`, on files that are stored in a real daemon."""
# ruff: noqa: E501

import io
from datetime import date

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject

from tests.support.daemon import ok
from tests.support.documents import STATEMENT, docx_of, pdf_of, xlsx_of, zip_of
from tests.support.guest import main
from tests.support.replay import assert_replays

CALL = main("return getattr(use('agent:toMarkdown@v1'), args[0])(args[1], **args[2])")
PIPES = """\
| Date | Description | Paid out | Paid in | Balance |
| --- | --- | --- | --- | --- |
| 01 Jan | Opening balance |  |  | 1,200.00 |
| 02 Jan | Café \\| corner shop | 23.10 |  | 1,176.90 |
| 03 Jan | Salary |  | 12,100.00 | 13,276.90 |"""


@pytest.fixture
def call(daemon):
    def call(name, content, **options):
        """The result, or the error as text."""
        if isinstance(content, bytes):
            row = ok(
                daemon.store.post(f"{daemon.base}/objects/{daemon.chat}/files", content=content)
            )
            content = f"any://f/{daemon.space}/{row['fileId']}"
        result = daemon.run(CALL, args=[name, content, options], limits={"timeoutS": 60})
        return result["value"] or "{type}: {message}".format(**result["error"])

    return call


def rewritten(content, change):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(content))
    change(writer)
    writer.write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("headings", ["RIGHT", "LEFT", "CENTER"])
def test_a_pdf_keeps_each_amount_under_its_heading(call, headings):
    found = call("pdf", pdf_of(headings=headings))
    assert (
        found.pop("markdown") == f"Statement, page 1\n\n{PIPES}\n\nThank you for banking with us."
    )
    assert found == {"first": 1, "last": 1, "total": 1, "next": None, "scanned": False, "fields": 0}


def test_a_page_that_is_drawn_sideways_is_read_upright(call):
    def turn(writer):
        writer.pages[0].add_transformation(pypdf.Transformation().rotate(90))
        writer.pages[0].rotation = 90

    assert PIPES in call("pdf", rewritten(pdf_of(), turn))["markdown"]


def test_a_table_with_no_header_says_so(call):
    assert "no header here" in call("pdf", pdf_of(STATEMENT[1:]))["markdown"]


def test_a_cell_of_two_lines_is_given_to_no_row_by_guess(call):
    words = "Standing order to the landlord for the flat and the garage"
    found = call("pdf", pdf_of([*STATEMENT, ["04 Jan", words, "700.00", "", "12,576.90"]]))
    assert "landlord for | 700.00 |  | 12,576.90 |\n|  | the flat" in found["markdown"]


def test_a_pdf_is_read_in_ranges_of_pages(call):
    found = call("pdf", pdf_of(pages=4), pages=[2, 3])
    assert [found[key] for key in ("first", "last", "total", "next")] == [2, 3, 4, 4]
    assert [f"page {n}" in found["markdown"] for n in (1, 2, 3, 4)] == [False, True, True, False]
    assert "has 1 pages" in call("pdf", pdf_of(), pages=[2, 3])
    assert "counted from 1" in call("pdf", pdf_of(), pages=[0, 3])


def test_a_pdf_with_no_text_is_called_scanned_and_gives_its_form(call):
    def blank_with_form(writer):
        writer.remove_text()
        name, text = pypdf.generic.NameObject, pypdf.generic.TextStringObject
        field = {name("/FT"): name("/Tx"), name("/T"): text("Name"), name("/V"): text("Ada")}
        fields = pypdf.generic.ArrayObject([pypdf.generic.DictionaryObject(field)])
        form = pypdf.generic.DictionaryObject({name("/Fields"): fields})
        writer.root_object[name("/AcroForm")] = form

    found = call("pdf", rewritten(pdf_of(), blank_with_form))
    assert (found["scanned"], found["fields"]) == (True, 1)
    assert found["markdown"].endswith("| Name | Ada |")


def test_an_encrypted_pdf_needs_its_password(call):
    locked = rewritten(pdf_of(), lambda writer: writer.encrypt("tea"))
    assert call("pdf", locked).startswith("PdfEncrypted: the PDF is encrypted; give its password")
    assert "password is wrong" in call("pdf", locked, password="milk")
    assert PIPES in call("pdf", locked, password="tea")["markdown"]


def test_word_and_excel(call):
    assert call("read", docx_of("Costs", [["Item", "EUR"], ["a|b", "4"]])) == {
        "format": "docx",
        "markdown": "# Costs\n\n| Item | EUR |\n| --- | --- |\n| a\\|b | 4 |",
    }
    rows = [["Costs"], [], ["Day", "EUR"], [date(2027, 1, 5), 0.1 + 0.2], [None, 2], ["x", 3]]
    book = xlsx_of(Empty=[], Costs=rows)
    assert call("xlsx", book, max_rows=2)["markdown"] == (
        "## Empty\n\n## Costs\n\nCosts\n\n| Day | EUR |\n| --- | --- |\n| 2027-01-05 | 0.3 |\n"
        "|  | 2 |\n\n[1 more rows]"
    )
    found = call("table", book)
    assert (found["preamble"], found["columns"]) == (["Costs"], ["Day", "EUR"])
    assert found["rows"] == [["2027-01-05", 0.3], [None, 2], ["x", 3]]
    assert "only ['Empty', 'Costs']" in call("table", book, sheet="Other")


@pytest.mark.parametrize(
    ("page", "markdown"),
    [
        ("<title>t</title><style>a{}</style><h1>A</h1><script>x</script><!--c--><p>b", "# A\n\nb"),
        ("a<p hidden>b</p><p style='color: red; DISPLAY : none'><b>c</b></p>", "a"),
        ("<table><tr><td><h1>A</h1></td><td><p>b</p></td></tr></table>", "# A\n\nb"),
        (
            "<table><tr><td><table><tr><td>a<td>b</tr><tr><td>1</td><td>2</td></tr></table>",
            "| a | b |\n| --- | --- |\n| 1 | 2 |",
        ),
        (
            "<table><tr><th>a<th>b<tr><td rowspan=2>c<td>10<sup>3</sup><tr><td>4</table>",
            "| a | b |\n| --- | --- |\n| c | 10<sup>3</sup> |\n|  | 4 |",
        ),
        ("<div>" * 20_000 + "a<i hidden>b</i> c", "a c"),
        ("<table><tr><td>" * 3000 + "a", "a"),
        ('<meta charset="cp1252"><p>Café'.encode("cp1252"), "Café"),
    ],
    ids=range(8),
)
def test_html(call, page, markdown):
    assert call("html", page) == {"markdown": markdown}


CLEAN = [["2027-01-31", "Bäckerei Groß; Söhne", -1234.5, "007"], ["2027-02-01", "Müller", 3, "12"]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('Tag,Name,EUR,Nr\n2027-01-31,Bäckerei Groß; Söhne,"-1,234.50",007\n2027-02-01,Müller,3,12', "utf-8"),
        ('Konto;123\r\n;;;\r\nTag;Name;EUR;Nr;\r\n31.01.27;"Bäckerei Groß; Söhne";-1.234,50 €;007;\r\n01.02.27;Müller;3,00 €;12;\r\n', "cp1252"),
        ("Umsätze\t\t\t\nTag\tName\tEUR\tNr\n31/01/2027\tBäckerei Groß; Söhne\t1 234,50-\t007\n\n1/2/2027\tMüller\t+3\t12\n", "utf-16"),
        ("sep=|\n Tag | Name | EUR | Nr\n1/31/2027|Bäckerei Groß; Söhne|(1'234.50)|007\n2/1/2027|Müller|3|12", "utf-8-sig"),
    ],
    ids=range(4),
)  # fmt: skip
def test_a_table_is_the_same_however_it_was_saved(call, text, encoding):
    found = call("table", text.encode(encoding))
    assert (found["columns"], found["rows"]) == (["Tag", "Name", "EUR", "Nr"], CLEAN)


@pytest.mark.parametrize(
    ("text", "options", "rows", "note"),
    [
        ("EUR\n1,5\n2,25", {}, [[1.5], [2.25]], None),
        ("a,b,c\nx,1,é\0\ny,2,\nTotal:,3,\nSource: us", {}, [["x", 1, "é"], ["y", 2, None]], "'Total: 3'"),
        ("a,b\nx,1\nSubtotal,1\ny,2\nz,5", {}, [["x", 1], ["Subtotal", 1], ["y", 2], ["z", 5]], "Row 3"),
        ("a,b\nx,1\ny,2\nz,3\nAll,6", {}, [["x", 1], ["y", 2], ["z", 3], ["All", 6]], "may be a total"),
        ("a,b,c\nx,2027-01-04,1\nTotal,2027-01-05,2", {}, [["x", "2027-01-04", 1], ["Total", "2027-01-05", 2]], None),
        ("a,b,c\nx,1,2\ny", {}, [["x", 1, 2], ["y", None, None]], None),
        ("Details,,Values\na,b,c\nx,y,1", {}, [["x", "y", 1]], None),
        ("Name,2026,2027\nx,1,2", {}, [["x", 1, 2]], None),
        ("x,1\ny,2", {}, [["x", 1], ["y", 2]], "no header"),
        ("Account,Main\nOwner,Ada\nBank,Ours\n\na,b,c\nx,1,2", {}, [["x", 1, 2]], None),
        ("a;b\n1.234;1,5", {}, [[1234, 1.5]], None),
        ("a;b\n1.234;x", {"decimal": "."}, [[1.234, "x"]], None),
        ("a,b\n1.234,x", {"as_text": True}, [["1.234", "x"]], None),
        ("a,b\n$1,+4915112345678\n€2,-", {}, [["$1", "+4915112345678"], ["€2", "-"]], None),
        ("a,b\n01/02/2027,1", {}, [["01/02/2027", 1]], "give day_first"),
        ("a,b\n01/02/2027,1", {"day_first": False}, [["2027-01-02", 1]], None),
        ("a,b\nx,1.5\ny,2\nz,pending", {}, [["x", "1.5"], ["y", "2"], ["z", "pending"]], "pending"),
        ("2027-01-05,1.5\n2027-01-06,2", {}, [["2027-01-05", 1.5], ["2027-01-06", 2]], "no header"),
    ],
)  # fmt: skip
def test_what_a_table_leaves_open(call, text, options, rows, note):
    found = call("table", text.encode(), **options)
    assert found["rows"] == rows
    assert [note in each for each in found["notes"]] == [True] * bool(note)


def test_the_table_of_a_sheet_may_stand_anywhere_and_hold_numbers_as_text(call):
    rows = [
        [],
        [None, "Item", "EUR"],
        [None, "tea", "4.50"],
        [None, "rent", "700"],
        [None, "x", "=1+1"],
    ]
    found = call("table", xlsx_of(Costs=rows))
    assert found["columns"] == ["Item", "EUR"]
    assert found["rows"] == [["tea", 4.5], ["rent", 700], ["x", None]]
    assert "A formula is empty" in found["notes"][0]


def exploding_pdf(writer):
    stream = DecodedStreamObject()
    stream.set_data(b"q Q " * 10**7)
    writer.pages[0].replace_contents(stream.flate_encode())


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
REFUSED = {
    "Unreadable: the PDF is damaged": ("pdf", lambda: pdf_of()[:700]),
    "TooLarge: the PDF unpacks": ("pdf", lambda: rewritten(pdf_of(), exploding_pdf)),
    "TooLarge: the file has": ("pdf", lambda: b"%PDF-1.4" + bytes(2**24)),
    "PdfEncrypted: the PDF is encrypted with AES": (
        "pdf",
        lambda: rewritten(pdf_of(), lambda pdf: pdf.encrypt("a", algorithm="AES-256")),
    ),
    "Unreadable: this is empty, not a PDF": ("pdf", bytes),
    "Unreadable: this is a PDF, and not a table": ("table", pdf_of),
    "Unreadable: the file is damaged": ("xlsx", lambda: xlsx_of(a=[[1]])[:900]),
    "Unreadable: the workbook is damaged": ("xlsx", lambda: zip_of({"xl/workbook.xml": "<"})),
    "TooLarge: the file unpacks": ("read", lambda: zip_of({"word/a.xml": bytes(2**27 + 1)})),
    "Unreadable: the Word document is damaged": (
        "docx",
        lambda: docx_of("&e9;", [], f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>'),
    ),
    "Unreadable: this Office file has a password": ("read", lambda: b"\xd0\xcf\x11\xe0..."),
    "Unreadable: this is not text": ("read", lambda: b"\x89PNG\r\n\x1a\n" + bytes(range(256))),
    "Unreadable: 1.234 in 'a' may be read in two ways": ("table", lambda: b"a;b\n1.234;x"),
    "Unreadable: row 2 has 3 cells": ("table", lambda: b"a,b\nx,1,5.5\ny,2,5.5"),
    "Unreadable: row 2 has a stray quote": ("table", lambda: b'a,b\n"x,1\ny,2'),
}


@pytest.mark.parametrize("error", REFUSED)
def test_a_file_that_cannot_be_read_names_the_cause(call, error):
    name, make = REFUSED[error]
    assert str(call(name, make())).startswith(error)


def test_reading_replays(call, daemon):
    assert call("read", b"a")["markdown"] == "a"
    assert_replays(daemon)
