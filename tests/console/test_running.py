import time

from playwright.sync_api import expect

from tests.console.steps import press, visit
from tests.support.daemon import ok
from tests.support.provider import hang
from tests.support.runs import store_summaries, summary

NAP = "def main(args):\n    print('napping')\n    effect('sleep', {'seconds': 4})\n    main(args)"
ECHO = '''
"""Gives back what it gets."""


class Box:
    def open(self, key):
        """Open it.

        A second paragraph.
        """


def main(args):
    return [args["id"], args.get("share")]
'''


def start(daemon, source):
    return ok(daemon.control.post("/run", json={"source": source, "wait": False}))["traceRef"]


def test_a_deployed_program_shows_whole_docs_and_runs_with_exact_numbers(page, daemon):
    daemon.deploy({"echo@v1": ECHO})
    visit(page, daemon, "scratchpad")
    page.get_by_label("Source").fill("my_draft = 1")
    visit(page, daemon, "programs/echo@v1")
    expect(page.locator(".functions")).to_contain_text("Box.open(self, key)Open it. A second para")
    page.get_by_label("Arguments").fill("{id: 1}")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("The arguments must be JSON")
    page.get_by_label("Arguments").fill('{"id": 1234567890123456789, "share": 2.0}')
    press(page, "Run")
    expect(page.locator(".outcome pre")).to_have_text("[ 1234567890123456789, 2.0 ]")
    press(page, "Copy to the scratchpad")
    press(page.get_by_role("dialog", name="Replace your draft?"), "Cancel")
    page.get_by_role("link", name="View run").click()
    expect(page.locator(".value").last).to_have_text("[ 1234567890123456789, 2.0 ]")


def test_each_tab_stops_its_own_scratchpad_which_outlives_a_visit_elsewhere(page, daemon):
    other = page.context.new_page()
    for tab in page, other:
        visit(tab, daemon, "scratchpad")
        tab.get_by_label("Source").fill(NAP)
        press(tab, "Run")
        expect(tab.locator(".outcome pre")).to_contain_text("napping")
    visit(page, daemon, "devices")
    visit(page, daemon, "scratchpad")
    press(page, "Stop")
    expect(page.locator(".outcome .badge")).to_have_text("interrupted")
    (left,) = ok(daemon.control.get("/runs?program=scratchpad@v1"))["live"]
    assert left["runId"] in other.get_by_role("link", name="View run").get_attribute("href")
    press(other, "Stop")


def test_an_error_far_up_a_long_scratchpad_is_shown_where_run_was_pressed(page, daemon):
    visit(page, daemon, "scratchpad")
    page.get_by_label("Source").fill("1 / 0\n" + "x = 1\n" * 200)
    press(page, "Run")
    expect(page.locator(".outcome .problem")).to_be_in_viewport()
    press(page, "Line 1")
    expect(page.locator(".gutter mark")).to_be_in_viewport()


def test_a_run_shows_its_prints_and_the_call_under_way_and_its_fuel_once_stopped(
    page, daemon, provider
):
    provider.script(hang())
    asking = (
        'use("agent:llm@v1").chat([{"role": "user", "parts": [{"type": "text", "text": "a"}]}])'
    )
    for work, shown in ("while True: sorted(range(10**5))", "computing"), (asking, provider.host):
        run_id = start(daemon, f"def main(args):\n    print('begun')\n    {work}")
        visit(page, daemon, f"runs/{run_id}")
        expect(page.locator(".now")).to_contain_text(shown)
        expect(page.locator(".printed")).to_have_text("begun")
        expect(page.locator(".facts")).to_contain_text("Took")
        press(page, "Stop now")
        expect(page.locator(".facts .badge")).to_have_text("interrupted")
        assert ok(daemon.control.get(f"/runs/{run_id}/result"))["fuelUsed"] > 0


def test_a_queued_run_says_so_and_is_followed_once_it_begins(page, start_daemon):
    daemon = start_daemon("limits.concurrentRuns = 1")
    busy = "def main(args):\n    print('begun')\n    while True: sorted(range(10**5))"
    first, second = start(daemon, busy), start(daemon, busy)
    visit(page, daemon, f"runs/{second}")
    expect(page.get_by_role("heading", name="It is waiting for its turn")).to_be_visible()
    ok(daemon.control.post(f"/break/{first}", json={"hard": True}))
    expect(page.locator(".printed")).to_have_text("begun")


def test_a_run_is_followed_past_thousands_of_steps(page, daemon):
    source = "def main(args):\n    [uuid4() for _ in range(5000)]\n    nap(args)\n"
    run_id = start(daemon, source + NAP.replace("main", "nap").replace("4", "0.3"))
    visit(page, daemon, f"runs/{run_id}")
    expect(page.locator(".step", has_text="sleep").last).to_be_in_viewport()
    assert page.locator(".step").count() <= 400
    press(page, "Stop now")


def test_runs_are_found_by_error_id_words_and_day_and_the_filter_stays(page, daemon):
    failed = daemon.run("def main(args):\n    raise KeyError('no such quince')", program="jam@v1")
    store_summaries(daemon, [summary(7, 1.7e9, title="Long ago")])
    visit(page, daemon, "runs")
    names, search = page.locator("tbody .name"), page.get_by_label("Search runs")
    page.get_by_label("Day", exact=True).fill(time.strftime("%Y-%m-%d", time.gmtime(1.7e9)))
    expect(names).to_have_text(["Long ago"])
    page.get_by_label("Day", exact=True).fill("")
    for words in "keyerror", failed["traceRef"], "KeyError: 'no such quince' jam", "quince jam":
        search.fill("keyerror quince such jam zz")
        expect(names).to_have_count(0)
        search.fill(words)
        expect(names).to_have_text(["jam@v1"])
    for go_back in page.go_back, page.get_by_role("link", name="← Runs").click:
        names.click()
        expect(page.locator(".failure")).to_be_visible()
        go_back()
        expect(search).to_have_value("quince jam")
