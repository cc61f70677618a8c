import re

from playwright.sync_api import expect

from tests.console.steps import lose_one_reply, press, send, visit
from tests.support.daemon import ok
from tests.support.provider import cell, half_written, hang, held, say

LONG = "**First** words. " + "And then some more. " * 40 + "The end."


def test_words_appear_as_they_are_written_also_in_a_tab_that_comes_late(page, daemon, provider):
    provider.script(answer := half_written(say(LONG)))
    visit(page, daemon, "chat")
    send(page, "Tell a story")
    for _ in range(2):
        expect(page.locator(".draft strong")).to_have_text("First")
        expect(page.locator(".draft")).not_to_contain_text("The end.")
        page.reload()
    answer.release()
    expect(page.locator(".message").last).to_contain_text("The end.")
    expect(page.locator(".draft")).to_be_hidden()


def test_stop_ends_a_plain_answer_and_outlives_a_reminder(page, daemon, provider):
    provider.script(answer := half_written(say(LONG.replace("The end", "Never posted"))))
    visit(page, daemon, "chat")
    send(page, "Another story")
    expect(page.locator(".draft")).to_be_visible()
    daemon.value(program="agent:remind@v1", args={"text": "Stretch"})
    expect(page.locator(".message").last).to_contain_text("Stretch")
    press(page, "Stop")
    expect(page.locator(".message").last).to_contain_text("Stopped.")
    answer.release()
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    assert "Never posted" not in str(daemon.messages())


def test_steps_are_shown_and_a_forced_stop_ends_the_bar(page, daemon, provider):
    work = """
use("agent:recall@v1").recall().search("bees")
use("agent:progress@v1").start(baoSpaceConfig, "hive", "Counting bees", total=8)
while True:
    sorted(range(10**5))  # which takes little fuel
"""
    provider.script(cell(work))
    visit(page, daemon, "chat")
    send(page, "Count the bees")
    expect(page.get_by_role("list", name="Steps")).to_contain_text("bees")
    expect(page.locator(".bar")).to_have_attribute("data-tone", "busy")
    press(page, "Stop")
    press(page, "Stop now")
    expect(page.locator(".bar")).to_contain_text("cancelled")


def test_a_message_is_shown_as_typed_and_sent_once_if_its_reply_is_lost(page, daemon):
    typed = "Is __init__.py 2*3*4\n  lines?"
    visit(page, daemon, "chat")
    lose_one_reply(page, "**/chat/messages")
    send(page, typed)
    expect(page.locator(".composer .problem")).to_have_text("The daemon cannot be reached.")
    press(page, "Send")
    expect(page.get_by_label("Message", exact=True)).to_be_empty()
    assert page.locator("[data-from=user] .bubble").last.inner_text() == typed
    assert [each.get("text") for each in daemon.messages()].count(typed) == 1
    expect(page.locator(".typing")).to_be_hidden()


def test_a_long_code_block_stays_code(page, daemon, provider):
    code = "".join(f"x_{n} = a * b * c  # {'.' * 20}\n" for n in range(1000))
    provider.script(say(f"```python\n{code}```"))
    daemon.ask("Write it all")
    visit(page, daemon, "chat")
    assert "".join(page.locator(".message pre").all_text_contents()) == code


def test_chats_are_made_answered_side_by_side_found_renamed_and_deleted(page, daemon, provider):
    provider.script(slow := held(say("Go in May.")), say("Forty-two."))
    chats = page.get_by_role("navigation", name="Chats")
    visit(page, daemon, "chat")
    for count, question in enumerate(("When is Rome best?", "Six times seven?"), 1):
        press(chats, "New chat")
        expect(page.get_by_role("heading", name="New chat")).to_be_visible()
        send(page, question)
        expect(page.get_by_role("heading", name=question)).to_be_visible()
        provider.wait(count)
    expect(page.locator(".message .bubble")).to_have_text(["Six times seven?", "Forty-two."])
    slow.release()

    chats.get_by_label("Search chats").fill("may")
    expect(chats.get_by_role("link")).to_have_text([re.compile("Rome best.*Go in May")])
    chats.get_by_role("link").click()
    expect(page.locator(".message").last).to_contain_text("Go in May.")
    press(page, "Rename")
    page.get_by_label("Title").fill("Holiday")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Holiday")).to_be_visible()
    address = page.url
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("heading", name="bao")).to_be_visible()
    page.goto(address)
    expect(page.get_by_role("heading", name="This chat is gone")).to_be_visible()


def test_on_a_phone_the_list_of_chats_takes_the_place_of_the_messages(page, daemon):
    ok(daemon.control.post("/chats", json={"title": "Garden"}))
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, daemon, "chat")
    expect(page.get_by_role("link", name="Garden")).to_be_hidden()
    press(page, "Chats")
    page.get_by_role("link", name="Garden").click()
    expect(page.get_by_role("heading", name="Garden")).to_be_visible()
    expect(page.get_by_label("Message", exact=True)).to_be_visible()
    ok(daemon.control.delete(f"/chats/{page.url.rpartition('/')[2]}"))
    expect(page.get_by_role("heading", name="This chat is gone")).to_be_visible()


def test_the_place_is_kept_by_show_earlier_and_by_back(page, daemon):
    link = f"any://{daemon.space}/{daemon.run('main = len')['traceRef']}"
    for number in range(120):
        daemon.say(f"note {number}.", agent={"name": "bao", "done": True, "debugLink": link})
    visit(page, daemon, "chat")

    def note(number):
        return page.locator(".message", has_text=f"note {number}.")

    page.get_by_role("button", name="Show earlier messages").scroll_into_view_if_needed()
    before = note(70).bounding_box()["y"]
    press(page, "Show earlier messages")
    expect(note(20)).to_be_attached()
    assert abs(note(70).bounding_box()["y"] - before) < 2

    note(30).evaluate("note => note.scrollIntoView({block: 'center'})")
    before = note(30).bounding_box()["y"]
    note(30).get_by_role("link", name="View run").click()
    expect(page.get_by_role("heading", name="Timeline")).to_be_visible()
    page.go_back()
    expect(note(30)).to_be_in_viewport()
    assert abs(note(30).bounding_box()["y"] - before) < 2


def test_a_key_that_is_needed_again_gets_a_form_again(page, start_daemon, provider):
    daemon = start_daemon(provider.toml(api_key_ref="llm.key.test"))
    daemon.ask("Hello")
    daemon.ask("Hello?")
    provider.script(hang())
    visit(page, daemon, "chat")
    page.locator(".message").last.locator("input[type=password]").fill("sk-second")
    page.keyboard.press("Enter")
    assert provider.wait().headers["x-api-key"] == "sk-second"
