from playwright.sync_api import expect

from tests.support.provider import cell, say

NAME = '<img src=x onerror="alert(1)"> list'
MAKE = """
def main(args):
    c = use("agent:any@v1")
    return c.create_object(c.bao_space(), {"type": "page", "name": args["name"]})["objectId"]
"""


def test_a_conversation_is_undone_from_its_notice(page, daemon, provider):
    note = daemon.value(MAKE, args={"name": NAME})
    code = f'c = use("agent:any@v1")\nc.delete_object(c.bao_space(), "{note}")'
    provider.script(cell(code), say("I have tidied up."))
    page.goto(f"{daemon.control_url}/#/chat")
    daemon.say("Tidy up")
    notice = page.locator(".undo-notice")
    expect(notice).to_contain_text("onerror")
    notice.get_by_role("link", name="View run").click()
    opener = page.locator(".overview").get_by_role("button", name="Undo…")
    opener.click()
    preview = page.get_by_role("dialog")
    expect(preview.get_by_role("listitem").first).to_contain_text('restore1 "page" object<img')
    assert daemon.store.get(f"{daemon.base}/objects/{note}").status_code == 410
    preview.get_by_role("button", name="Undo").click()
    expect(opener).to_be_hidden()
    assert daemon.store.get(f"{daemon.base}/objects/{note}").status_code == 200
