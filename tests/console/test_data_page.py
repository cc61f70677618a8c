import csv
import re

import pytest
from playwright.sync_api import expect

from tests.console.steps import fits, press, visit
from tests.console.test_browser import PAGES
from tests.support.daemon import ok
from tests.support.node import MODULES, needs_node
from tests.support.notes import make_notes
from tests.support.provider import cell, say

FORMULAS = ["=1+2", "+1", "-2+3", "@SUM(A1)", " =1", 'a;=1,"b"']


@pytest.fixture(scope="module")
def saved(daemon):
    """Links to a table of 250 rows and to a page, which has a file."""

    def post(path, **body):
        return ok(daemon.store.post(daemon.base + path, json=body))

    source, add = make_notes(daemon)
    add(range(250))
    kind = ok(daemon.store.get(f"{daemon.base}/objects/{source['objectId']}"))["record"]["any"]
    odd = [{"id": f"f{n}", "fields": {"n": -n - 1, "says": s}} for n, s in enumerate(FORMULAS)]
    odd.append({"id": "big", "fields": {"n": 1234567890123456, "says": "Große Zahl"}})
    more = {"zip": "10115", "in": {"city": "Rome"}, "constructor": "x", "paid": True}
    odd[0]["fields"] |= more | {"day": {"$date": "2027-01-05T10:00:00.000Z"}}
    post("/upsert", records=odd, objectId=source["objectId"], dataset=f"{kind['type']}_notes")
    plan = post("/objects", type="page", initialProperties={"any": {"name": "Trip plan"}})
    target = f"{daemon.base}/objects/{plan['objectId']}"
    ok(daemon.store.put(f"{target}/editor/editor_blocks/markdown", json={"content": "Go **far**"}))
    ok(daemon.store.post(f"{target}/files?name=map.txt", content=b"north"))
    return [f"any://o/{daemon.space}/{each['objectId']}" for each in (source, plan)]


def test_links_in_an_answer_lead_to_the_page_the_record_and_the_file(page, daemon, provider, saved):
    provider.script(say(f"See [the plan]({saved[1]}) and {saved[0]}/notes/n7."))
    daemon.ask("Where is it?")
    visit(page, daemon, "chat")
    page.locator(".prose").get_by_role("link", name="/notes/n7").click()
    expect(page.locator(".grid td")).to_contain_text(["n7"])
    expect(page.get_by_text("1 row")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="the plan").click()
    expect(page.locator(".prose strong")).to_have_text("far")
    page.get_by_role("link", name="map.txt").click()
    with page.expect_download() as download:
        page.locator(".file").get_by_role("link", name="map.txt").click()
    assert download.value.path().read_bytes() == b"north"
    visit(page, daemon, "data")
    page.get_by_label("Search by name").fill("trip")
    expect(page.locator("tbody").first.locator(".name")).to_have_text(["Trip plan"])


def test_a_dataset_is_sorted_filtered_and_exported_whole(page, daemon, saved):
    visit(page, daemon, saved[0].replace("any://o", "data"))
    ids, search = page.locator(".grid td:first-child"), page.get_by_label("Filter notes")
    for first in "f5", "big":
        page.get_by_role("button", name=re.compile(r"^n\b")).click()
        expect(ids.first).to_have_text(first)
    expect(page.locator(".grid tbody tr").first).to_contain_text("1234567890123456")
    page.get_by_role("button", name=re.compile(r"^n\b")).click()
    tests = ("zip = 10115", "day = 2027-01-05", "day <= 2027-01-05", "rome")
    for typed in tests:
        search.fill('says = "a" "b"')
        expect(ids).to_have_count(0)
        search.fill(typed)
        expect(ids).to_have_text(["f0"])
    for typed, found in ("zahl GROßE", ["big"]), ("n >= 248", ["n248", "n249", "big"]):
        search.fill(typed)
        expect(ids).to_have_text(found)
    search.fill("")
    expect(page.get_by_text("257 rows")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Export CSV")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert (len(rows), rows["big"]["n"], rows["f0"]["n"]) == (257, "1234567890123456", "-1")
    inert = [f"'{text}" for text in FORMULAS[:-1]] + FORMULAS[-1:]
    assert [rows[f"f{n}"]["says"] for n in range(len(FORMULAS))] == inert


@needs_node
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_page_and_form_passes_axe(page, daemon, provider, saved, scheme, width):
    provider.script(cell("print(1)\n1 / 0", text="Let me see."), say(f"[It]({saved[1]}) is `1`."))
    run_id = re.search(r"run_\w+", daemon.ask("Work it out")["agent"]["debugLink"])[0]
    trigger = {"kind": "cron", "spec": {"every_s": 9e6}, "program": "absent@v1"}
    made = ok(daemon.control.post("/triggers", json=trigger))
    ok(daemon.control.post(f"/triggers/{made['id']}/run"))
    daemon.value(program="agent:memory@v1", args={"add": {"category": "fact", "context": scheme}})
    forms = {"triggers": "New trigger", "settings": "Edit codegen", "memory": "Add a memory"}
    items = [f"runs/{run_id}", "programs/agent:remind@v1"]
    items += [link.replace("any://o", "data") for link in saved]
    page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(daemon.control_url)
    page.evaluate((MODULES / "axe-core" / "axe.min.js").read_text() + ";0")
    check = """async () => (await axe.run({ preload: false })).violations
        .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)}`)"""
    found = {}
    for place in (*items, *PAGES):
        visit(page, daemon, place)
        found[place] = page.evaluate(check) + ["too wide"] * (not fits(page))
        if place in forms:
            press(page, forms[place])
            expect(page.get_by_role("dialog")).to_be_visible()
            found[place] += page.evaluate(check)
    assert {place: faults for place, faults in found.items() if faults} == {}
