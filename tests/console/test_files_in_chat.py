"""Files go to the agent and come back, in a real browser."""

import io
import re

import openpyxl
from PIL import Image
from playwright.sync_api import expect

from tests.support.daemon import ok
from tests.support.documents import pdf_of
from tests.support.provider import cell, say

BANK = "Konto\r\nTag;Empfänger;Betrag\r\n04.01.2027;Bäckerei;-12,10\r\n02.02.2027;Miete;-1.200,00"
READ = """
docs = use("agent:toMarkdown@v1")
table = docs.table({!r})
print(docs.read({!r})["markdown"])
"""
MAKE = """
import pandas as pd, matplotlib.pyplot as plt
rows = pd.DataFrame(table["rows"], columns=table["columns"])
months = -rows.groupby(rows.Tag.str[:7]).Betrag.sum()
months.to_excel("months.xlsx")
months.plot.bar()
plt.savefig("months.png")
c, home = use("agent:any@v1"), baoSpaceConfig
print([c.attach_file(home, home["chatId"], name)["uri"] for name in ("months.xlsx", "months.png")])
"""
HAND_OVER = """([type, name]) => {
  const data = new DataTransfer();
  data.items.add(new File(["a,b\\n1,2"], name));
  const event = type === "drop" ? new DragEvent(type, {dataTransfer: data, bubbles: true})
    : new ClipboardEvent(type, {clipboardData: data, bubbles: true});
  document.querySelector("textarea").dispatchEvent(event);
}"""


def uris(text):
    return re.findall(r"any://f/[\w.-]+/[\w-]+", text)


def download(page, name):
    with page.expect_download() as started:
        page.locator(".file").get_by_role("link", name=name).click()
    assert started.value.suggested_filename == name
    return io.BytesIO(started.value.path().read_bytes())


def test_a_csv_and_a_pdf_go_in_and_a_spreadsheet_and_a_chart_come_out(page, daemon, provider):
    provider.script(
        lambda request: cell(READ.format(*uris(request.texts[-1]))),
        cell(MAKE),
        lambda request: say("[Totals]({}) ![Chart]({})".format(*uris(request.results[-1]))),
    )
    page.goto(f"{daemon.control_url}/#/chat")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Attach files").click()
    files = {"bank.csv": BANK.encode("cp1252"), "statement.pdf": pdf_of()}
    chooser.value.set_files(
        [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )
    page.get_by_label("Message", exact=True).fill("Total by month, please")
    page.keyboard.press("Enter")

    answer = page.locator("[data-from=agent]").last
    expect(answer.get_by_role("cell", name="1200")).to_be_visible()
    expect(answer.get_by_role("img", name="months.png")).to_have_js_property("naturalWidth", 640)
    page.locator("[data-from=user]").scroll_into_view_if_needed()
    expect(page.get_by_role("cell", name="Bäckerei")).to_be_visible()
    assert "| 03 Jan | Salary |  | 12,100.00 |" in provider.requests[1].results[-1]
    sheet = openpyxl.load_workbook(download(page, "months.xlsx")).active
    assert list(sheet.values) == [("Tag", "Betrag"), ("2027-01", 12.1), ("2027-02", 1200)]
    assert Image.open(download(page, "months.png")).size == (640, 480)


def test_files_are_dropped_pasted_and_removed(page, daemon, provider):
    page.goto(f"{daemon.control_url}/#/chat")
    expect(page.locator(".composer")).to_be_visible()
    for how, name in [("drop", "<b>a.csv"), ("paste", "b.csv"), ("drop", "c.csv")]:
        page.evaluate(HAND_OVER, [how, name])
    page.get_by_role("button", name="Remove c.csv").click()
    page.get_by_role("button", name="Send").click()
    expect(page.locator("[data-from=user]").last.locator(".file a")).to_have_text(
        ["<b>a.csv", "b.csv"]
    )
    expect(page.locator(".chosen .chip")).to_have_count(0)
    assert len(uris(provider.wait().texts[-1])) == 2


def test_a_picture_runs_no_script_and_a_deleted_file_says_so(page, daemon):
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(1)"/>'
    target = f"{daemon.base}/objects/{daemon.chat}/files?name=x.svg"
    ids = [ok(daemon.store.post(target, content=svg))["fileId"] for _ in "ab"]
    ok(daemon.store.delete(f"{daemon.base}/files/{ids[1]}"))
    links = {each: {"type": "image", "link": f"any://f/{daemon.space}/{each}"} for each in ids}
    daemon.say(attachments=links, agent={"name": "bao", "done": True})
    page.goto(f"{daemon.control_url}/#/chat")
    expect(page.get_by_role("img", name="x.svg")).to_have_attribute("src", re.compile("^data:"))
    expect(page.get_by_text("This file was deleted.")).to_be_visible()
