"""The packages that come with anyrt do their everyday jobs in a real daemon."""

import base64
import io
from xml.etree import ElementTree

import openpyxl
import pypdf
import pytest

from tests.support.guest import main
from tests.support.replay import assert_replays

FEED = (
    "<rss version='2.0'><channel><title>Café</title><item><title>One</title><link>/1</link>"
    "<pubDate>Mon, 04 Jan 2027 10:00:00 +0100</pubDate>"
    "<description>&lt;b&gt;a&lt;/b&gt;&lt;script&gt;x&lt;/script&gt;</description>"
    "</item></channel></rss>"
)


def test_dateutil_parses_repeats_and_knows_the_users_zone(daemon):
    assert daemon.value(
        main("""
            from dateutil import parser, rrule, tz
            from dateutil.relativedelta import relativedelta
            day = parser.parse("31 Jan 2027 5pm")
            july = day.replace(month=7)
            return [
                day + relativedelta(months=1),
                list(rrule.rrulestr("FREQ=MONTHLY;BYDAY=-1FR;COUNT=2", dtstart=day)),
                july.replace(tzinfo=tz.gettz("America/New_York")),
                july.replace(tzinfo=tz.tzlocal()),
                july.replace(tzinfo=tz.gettz()),
                parser.parse("2027-07-01 12:00 CEST"),
                tz.gettz("No/Where"),
            ]
        """)
    ) == [
        "2027-02-28T17:00:00",
        ["2027-02-26T17:00:00", "2027-03-26T17:00:00"],
        "2027-07-31T17:00:00-04:00",
        *["2027-07-31T17:00:00+02:00"] * 2,
        "2027-07-01T12:00:00+02:00",
        None,
    ]


def test_yaml_reads_a_blob_and_writes(daemon):
    source = main("""
        import yaml
        data = yaml.safe_load(blob.from_bytes("\\ufeffa: [1, é]\\r\\nday: 2027-01-05"))
        return data, yaml.safe_dump(data, allow_unicode=True)
    """)
    text = "a:\n- 1\n- é\nday: 2027-01-05\n"
    assert daemon.value(source) == [{"a": [1, "é"], "day": "2027-01-05"}, text]


def test_only_a_cell_may_let_yaml_choose_what_is_called(daemon):
    load = "import yaml; found = yaml.unsafe_load('!!python/object/apply:math.sqrt [4]')"
    assert "only a cell may" in daemon.run(main(load))["error"]["message"]
    cell = main("return subcell(args['code'], 'c')['last']['repr']")
    assert daemon.value(cell, args={"code": f"{load}; found"}) == "2.0"


def test_feedparser_reads_text_a_blob_and_an_address(daemon, web):
    web.words = FEED.encode()
    source = main("""
        import feedparser
        feeds = [feedparser.parse(each) for each in (args["text"], blob.from_bytes(args["text"]), args["url"])]
        seen = [(f.feed.title, f.entries[0].summary, f.entries[0].published_parsed[3]) for f in feeds]
        return seen, feeds[2].status, feeds[2].entries[0].link
    """)  # noqa: E501
    found = daemon.value(source, args={"text": FEED, "url": f"{web.url}/say"})
    assert found == [[["Café", "<b>a</b>", 9]] * 3, 200, f"{web.url}/1"]


def test_icalendar_writes_and_reads_zones(daemon):
    source = main("""
        import pathlib
        from zoneinfo import ZoneInfo
        from icalendar import Calendar, Event
        event, calendar = Event(), Calendar()
        event.add("summary", "Tea")
        event.add("dtstart", datetime.datetime(2027, 7, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")))
        calendar.add_component(event)
        calendar.add_missing_timezones()
        saved = blob.from_bytes(calendar.to_ical(), "text/calendar")
        (read,) = Calendar.from_ical(saved.text()).walk("VEVENT")
        start = read["dtstart"].dt
        return read["summary"], start, isinstance(start.tzinfo, ZoneInfo), "VTIMEZONE" in saved.text()
    """)  # noqa: E501
    assert daemon.value(source) == ["Tea", "2027-07-01T09:00:00+09:00", True, True]


def test_openpyxl_saves_by_name_or_to_a_writer_and_reads_a_blob(daemon):
    source = main("""
        import base64, openpyxl
        from openpyxl.chart import BarChart, Reference
        from openpyxl.styles import Font
        book = openpyxl.Workbook()
        book.active.append(["Tée", 4.5, datetime.date(2027, 1, 5), "=B1*2"])
        book.active["A1"].font = Font(bold=True)
        chart = BarChart()
        chart.add_data(Reference(book.active, 2, 1))
        book.active.add_chart(chart)
        book.save("costs.xlsx")
        with blob.open() as file:
            book.save(file)
        saved = blob.from_path("costs.xlsx")
        sources = saved, saved, file.blob, "costs.xlsx"
        rows = [next(openpyxl.load_workbook(s, read_only=True).active.values) for s in sources]
        return rows, saved.mime, base64.b64encode(bytes(saved)).decode()
    """)
    rows, mime, data = daemon.value(source)
    assert rows == [["Tée", 4.5, "2027-01-05T00:00:00", "=B1*2"]] * 4
    assert mime.endswith("spreadsheetml.sheet")
    assert openpyxl.load_workbook(io.BytesIO(base64.b64decode(data))).active["A1"].font.bold


def pdf_of(text):
    content = f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET"
    font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources{font}>>",
        f"<</Length {len(content)}>>\nstream\n{content}\nendstream",
    ]
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{body}xref\n0 5\n{table}trailer<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF"


def test_pypdf_reads_and_merges_blobs_in_few_effects(daemon):
    source = main("""
        import base64, pypdf
        one, two = (blob.from_bytes(text, "application/pdf") for text in args["pdfs"])
        merged = pypdf.PdfWriter()
        merged.append(one)
        merged.append(two)
        merged.write("both.pdf")
        saved = blob.from_path("both.pdf")
        texts = [page.extract_text() for page in pypdf.PdfReader(saved).pages]
        return texts, base64.b64encode(bytes(saved)).decode()
    """)
    result = daemon.run(source, args={"pdfs": [pdf_of("Invoice 7"), pdf_of("Total 12")]})
    assert result["error"] is None
    texts, data = result["value"]
    assert texts == ["Invoice 7", "Total 12"]
    assert len(pypdf.PdfReader(io.BytesIO(base64.b64decode(data))).pages) == 2
    trace = (daemon.traces / f"{result['traceRef']}.jsonl").read_text()
    assert trace.count('"blob.read"') == 3
    assert f'pypdf\\":\\"{pypdf.__version__}' in trace


def test_pygal_draws_a_chart_that_fetches_nothing(daemon):
    source = main("""
        import pygal
        chart = pygal.Bar(title="Costs")
        chart.x_labels = ["Jan", "Feb"]
        chart.add("EUR", [3, 5])
        chart.render_to_file("costs.svg")
        saved = blob.from_path("costs.svg")
        return saved.mime, saved.text()
    """)
    mime, text = daemon.value(source)
    assert mime == "image/svg+xml"
    assert {"Costs", "Jan", "EUR"} <= set(ElementTree.fromstring(text).itertext())
    assert "href" not in text


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        ("blob.from_path('a.xlsx')", "FileNotFoundError", "this run has saved nothing: 'a.xlsx'"),
        ("import pypdf; pypdf.PdfReader('a.pdf')", "FileNotFoundError", "no file system"),
        ("import pypdf; pypdf.PdfWriter().write(blob.from_bytes(b''))", "TypeError", "blob.open"),
        ("from yaml import nothing", "ImportError", "cannot import name 'nothing'"),
        ("import yaml.nothing", "ModuleNotFoundError", "yaml.nothing"),
    ],
)
def test_mistakes_name_their_cause(daemon, body, kind, text):
    error = daemon.run(main(body))["error"]
    assert error["type"] == kind
    assert text in error["message"]


def test_all_of_these_replay(daemon):
    daemon.value(main("import yaml"))
    assert_replays(daemon)
