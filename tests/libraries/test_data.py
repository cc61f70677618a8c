"""numpy, pandas and matplotlib, which run from a template of their own."""

import base64
import io
import json
import math

import openpyxl
import pytest
from PIL import Image

from anyrt.sandbox import Job, NeedsData, Sandbox
from anyrt.sandbox.installed import Catalog
from anyrt.traces.reader import Trace
from tests.support.daemon import cli
from tests.support.guest import Host, main
from tests.support.replay import assert_replays
from tests.support.wait import eventually, until

CSV = (
    "day,kind,eur\n2027-01-05,food,3.5\n2027-01-09,rent,700\n2027-02-01,food,4\n2027-02-03,food,\n"
)


def test_a_table_goes_in_and_a_workbook_and_a_chart_come_out(daemon):
    source = main("""
        import base64
        import pandas as pd, matplotlib.pyplot as plt
        table = pd.read_csv(blob.from_bytes(args["csv"], "text/csv"), parse_dates=["day"])
        months = table.groupby(table.day.dt.to_period("M")).eur.sum()
        months.to_excel("months.xlsx")
        months.plot.bar(title="Café $x^2$")
        plt.tight_layout()
        for name in ("m.png", "m.svg", "m.pdf", "m.jpg"):
            plt.savefig(name)
        plt.show()
        with blob.open("image/png") as file:
            plt.savefig(file)
        assert file.blob == blob.from_path("m.png")
        assert pd.read_excel(blob.from_path("months.xlsx")).eur.sum() == 707.5
        saved = [blob.from_path(name) for name in ("months.xlsx", "m.png", "m.svg", "m.pdf")]
        return months, [base64.b64encode(bytes(each)).decode() for each in saved]
    """)
    months, files = daemon.value(source, args={"csv": CSV})
    book, png, svg, pdf = map(base64.b64decode, files)
    assert months == {"2027-01": 703.5, "2027-02": 4}
    assert openpyxl.load_workbook(io.BytesIO(book)).active["B2"].value == 703.5
    assert len(Image.open(io.BytesIO(png)).getcolors(2**24)) > 10
    assert b"<svg" in svg
    assert pdf.startswith(b"%PDF")


def test_a_run_moves_midway_and_repeats_nothing(daemon, web):
    web.words = CSV.encode()
    source = main("""
        import dateutil.parser, random, uuid
        class Node: pass
        @span(kind="getter")
        def later():
            print("before")
            print("half", end=" ")
            import pandas as pd
            print("after")
            return len(pd.read_csv(args["url"]))
        print("first")
        early = [repr(Node()), len({Node()}), random.random(), str(uuid.uuid4())]
        early.append(dateutil.parser.parse("31 Jan 27").year)
        http.post(args["url"], json=early)
        return early[-1], later()
    """)
    seen = len(web.seen)
    result = daemon.run(source, args={"url": f"{web.url}/say"})
    assert (result["error"], result["value"]) == (None, [2027, 4])
    assert len(web.seen) == seen + 2
    steps = list(Trace.of(daemon.traces, result["traceRef"]).steps())
    assert "".join(step.printed for step in steps) == "first\nbefore\nhalf after\n"


def test_a_run_that_has_imported_every_other_package_moves(daemon):
    names = "dateutil.tz, yaml, feedparser, icalendar, openpyxl, pypdf, pygal, chardet, mammoth"
    assert daemon.value(main(f"import {names}\nimport numpy\nreturn numpy.int8(1)")) == 1


def test_a_run_that_has_written_a_workbook_moves_and_writes_numpys_numbers(daemon):
    source = main("""
        import openpyxl
        book = openpyxl.Workbook()
        book.save("early.xlsx")
        early = blob.from_path("early.xlsx")
        import numpy as np
        book.active.append([np.int64(3)])
        book.save("late.xlsx")
        return openpyxl.load_workbook("late.xlsx").active["A1"].value
    """)
    assert daemon.value(source) == 3


def test_a_later_cell_keeps_the_variables_of_earlier_ones(daemon):
    cells = ["amounts = [1, 2, 4]", "import numpy as np; int(np.sum(amounts))"]
    source = main("return [subcell(code, f'c{n}') for n, code in enumerate(args)][1]['last']")
    assert daemon.value(source, args=cells)["repr"] == "7"


def test_a_parked_run_wakes_on_the_data_template(daemon):
    source = main("""
        import numpy as np
        drawn = np.random.rand(3)
        return len(drawn) + use("agent:runs@v1").wait("go")
    """)
    run = daemon.control.post("/run", json={"source": source, "wait": False}).json()["traceRef"]

    def status():
        return daemon.control.get(f"/runs/{run}").json()["run"]["status"]

    until(lambda: '"parked"' in "".join(f.read_text() for f in daemon.traces.glob(f"{run}.jsonl")))
    daemon.control.post(f"/runs/{run}/signals/go", json=4)
    until(lambda: status() == "ok")


def test_time_and_chance_are_the_runs_own(daemon):
    source = main("""
        import numpy as np, pandas as pd
        noon = pd.Timestamp("2027-07-01 12:00", tz="UTC")
        times = pd.date_range("2027-03-27", periods=3, tz="America/New_York")
        return {
            "drawn": [np.random.rand(), np.random.default_rng().random()],
            "now": [pd.Timestamp.now(), pd.to_datetime("today"), pd.Period.now("D")],
            "zones": [noon.tz_convert("Asia/Tokyo"), times.tz_convert("Europe/Berlin").hour],
            "year": pd.to_datetime("31 Jan 27").year,
        }
    """)
    one, other = daemon.value(source), daemon.value(source)
    assert len({*one["drawn"], *other["drawn"]}) == 4
    assert one["zones"] == ["2027-07-01T21:00:00+09:00", [5, 6, 6]]
    assert one["year"] == 2027


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("np.arange(4).reshape(2, 2) @ np.ones((2, 2))", [[1, 1], [5, 5]]),
        ("{np.int64(1): [np.float64(0.5), np.bool_(True)]}", {"1": [0.5, True]}),
        ("np.array(['2027-01-05'], 'datetime64[ns]')", ["2027-01-05T00:00:00"]),
        ("np.linalg.inv(np.eye(300) * 2).sum()", 150),
        ("np.loadtxt(blob.from_bytes('1 2'))", [1, 2]),
        ("np.savetxt('a.txt', [1, 2], '%d') or bytes(blob.from_path('a.txt')).decode()", "1\n2\n"),
        ("table.head(1)[['kind']].to_markdown(index=False)", "| kind   |\n|:-------|\n| food   |"),
        ("table.set_index('kind')[['eur']].head(1)", [{"kind": "food", "eur": 3.5}]),
        ("table.tail(1)", [{"day": "2027-02-03", "kind": "food", "eur": None}]),
        ("table.groupby('kind')[['eur']].max().head(1)", [{"kind": "food", "eur": 4}]),
        ("table.query('eur > @limit').kind.unique()", ["rent"]),
        ("table.pivot_table('eur', 'kind').to_csv()", "kind,eur\nfood,3.75\nrent,700.0\n"),
        ("pd.read_json(blob.from_bytes(table.to_json())).shape", [4, 3]),
    ],
)
def test_everyday_values_leave_the_program(daemon, expression, value):
    source = main(f"""
        import numpy as np, pandas as pd
        table, limit = pd.read_csv(blob.from_bytes(args["csv"])), 100
        return {expression}
    """)
    assert daemon.value(source, args={"csv": CSV}) == value


def test_the_limits_and_the_jail_hold(daemon, tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    reading = daemon.run(main(f"import pandas; pandas.read_csv('{tmp_path}/a.csv')"))
    assert reading["error"]["type"] == "FileNotFoundError"
    in_c = daemon.run(main(f"import numpy; numpy.zeros(1).tofile('{tmp_path}/b')"))
    assert in_c["status"] == "error"
    assert not (tmp_path / "b").exists()
    large = daemon.run(main("import numpy; numpy.ones(10**9)"))
    assert large["error"]["type"] == "MemoryLimit"


def test_all_of_these_replay(daemon):
    daemon.value(main("import numpy"))
    assert_replays(daemon)


async def test_the_template_starts_on_first_need_and_stops_when_idle():
    async with Sandbox() as sandbox:
        host = Host(sandbox)
        with pytest.raises(NeedsData):
            await host.run(main("import numpy; return numpy.e"))
        assert not sandbox.data_pool.is_up
        sandbox.data_pool.idle_s = 0
        job = Job("job@v1", {}, "5e" * 32, 0, 10**9, 60, 256, "UTC")
        outcome = await sandbox.execute(job, host.on_effect, print, with_data=True)
        assert outcome.value == math.e
        await eventually(lambda: not sandbox.data_pool.is_up)
        assert not (await sandbox.check("from pandas import DataFrame", "a@v1.py")).problems
        assert not sandbox.data_pool.is_up


def test_a_mocked_run_moves_too(tmp_path):
    source = main("""
        first = http.get("https://example.com/").text
        import pandas
        return first, pandas.read_csv("https://example.com/").shape
    """)
    (tmp_path / "a@v1.py").write_text(source)
    mock = {
        "only": ["http.*"],
        "records": [{"effect": "http.get", "output": {"status": 200, "body": "a"}}] * 2,
    }
    (tmp_path / "mock.json").write_text(json.dumps(mock))
    done = cli("run", "a@v1.py", "--mock", "mock.json", folder=tmp_path)
    assert json.loads(done.stdout)["value"] == ["a", [0, 1]], done.stderr


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("anyrt.sandbox.installed.DATA", ())
    assert "pip install 'anyrt[data]'" in Catalog([]).describe("pandas").refusal
