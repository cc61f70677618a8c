import os
import re
import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.console.steps import fits, press, send, visit
from tests.support.daemon import Daemon, Process, ok, overlay_settings
from tests.support.notes import make_notes
from tests.support.provider import cell, hang, held, say
from tests.support.runs import store_summaries, summary
from tests.support.wait import until
from tests.support.waiting import Api

MARKUP = '<img src="http://127.0.0.1:1/x" onerror="alert(1)"><script>alert(2)</script>'
PAGES = (
    "chat",
    "questions",
    "runs",
    "triggers",
    "programs",
    "scratchpad",
    "data",
    "memory",
    "grants",
    "devices",
    "settings",
)
RELAY = """
import os, socket, sys, threading
server = socket.socket()
server.bind(("127.0.0.1", 0))
server.listen()
socket.getaddrinfo("127.0.0.1", 0)
os.setuid(65534)
print(server.getsockname()[1], flush=True)
def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
while True:
    near, far = server.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    for ends in (near, far), (far, near):
        threading.Thread(target=copy, args=ends).start()
"""


def test_every_page_opens_empty_at_phone_width_and_by_keyboard(page, daemon):
    page.set_viewport_size({"width": 360, "height": 640})
    for place in PAGES:
        visit(page, daemon, place)
        expect(page.locator(f".{place}-page h1")).to_be_visible()
        assert fits(page), place
    page.keyboard.type("gt")
    expect(page.get_by_role("heading", name="Nothing is scheduled")).to_be_visible()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_conversation_with_typing_a_bar_a_chip_and_a_link_to_the_run(page, daemon, provider):
    work = """
pg = use("agent:progress@v1")
pg.start(baoSpaceConfig, "count", "Counting sheep", total=8)
pg.tick(baoSpaceConfig, "count", 2)
print("two so far")
"""
    plan = ok(
        daemon.store.post(
            f"{daemon.base}/objects",
            json={"type": "page", "initialProperties": {"any": {"name": "Flock"}}},
        )
    )
    final = held(say(f"**Eight** sheep, see [this](any://o/{daemon.space}/{plan['objectId']})."))
    provider.script(cell(work, text="Let me count."), final)
    visit(page, daemon, "chat")
    send(page, "Count the sheep")
    expect(page.get_by_text("bao is typing")).to_be_visible()
    expect(page.get_by_role("progressbar", name="Counting sheep")).to_have_attribute("value", "2")

    final.release()
    answer = page.locator(".message").last
    expect(answer.locator("strong")).to_have_text("Eight")
    expect(answer.locator(".chip")).to_have_text("Flock")
    expect(page.locator(".typing")).to_be_hidden()
    answer.get_by_role("link", name="View run").click()
    expect(page.get_by_role("heading", name="Count the sheep")).to_be_visible()
    page.locator("summary", has=page.get_by_text("cell", exact=True)).first.click()
    expect(page.locator(".printed")).to_have_text("two so far")
    expect(
        page.locator(".value", has_text='pg.tick(baoSpaceConfig, "count", 2)').first
    ).to_be_visible()


def test_stop_ends_a_run_that_is_waiting_for_the_model(page, daemon, provider):
    provider.reset()
    provider.script(hang())
    visit(page, daemon, "chat")
    send(page, "Think for ever")
    provider.wait()
    press(page, "Stop")
    expect(page.locator(".message").last).to_contain_text("Stopped.")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_a_paused_responder_is_named_and_stop_withdraws_the_message(page, daemon):
    visit(page, daemon, "triggers")
    page.get_by_role("button", name="Pause: Chat responder").press("Enter")
    try:
        expect(page.get_by_role("button", name="Resume: Chat responder")).to_be_focused()
        visit(page, daemon, "chat")
        send(page, "Anyone there?")
        expect(page.get_by_text("The chat responder is paused")).to_be_visible()
        press(page, "Stop")
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    finally:
        ok(daemon.control.post("/triggers/chat-watch/enable"))


def test_a_key_is_given_to_an_any_server_whose_outage_is_then_named(page, provider, tmp_path):
    provider.reset()
    provider.default = say("The key works.")
    replies = []
    page.on("requestfinished", lambda request: replies.append(request.response()))
    toml = provider.toml(api_key_ref="llm.key.test")
    with (
        Process(tmp_path / "server") as store,
        Daemon(tmp_path, overlay_settings(store) + toml) as daemon,
    ):
        visit(page, daemon, "chat")
        send(page, "Hello")
        form = page.locator(".credential")
        expect(form).to_contain_text(f"sent only to {provider.host}")
        form.locator("input[type=password]").fill("sk-very-secret")
        press(form, "Save key")
        expect(page.locator(".message").last).to_contain_text("The key works.")
        assert provider.requests[-1].headers["x-api-key"] == "sk-very-secret"

        visit(page, daemon, "settings")
        expect(page.get_by_role("row", name="llm.key.test")).to_contain_text("set")
        seen = [reply.text() for reply in replies if reply.status == 200] + [page.content()]
        assert not any("sk-very-secret" in text for text in seen)

        store.kill()
        expect(page.get_by_text("The store does not answer")).to_be_visible()


def test_a_trigger_is_previewed_created_run_edited_paused_and_deleted(page, daemon):
    visit(page, daemon, "triggers")
    press(page, "New trigger")
    form = page.get_by_role("dialog")
    form.get_by_label("Name").fill("Stretch")
    form.get_by_label("Cron expression").fill("0 25 * * *")
    expect(form.locator(".preview")).to_contain_text(re.compile("bad hour", re.I))
    form.get_by_label("Cron expression").fill("30 7 29 2 *")
    expect(form.locator(".preview li").first).to_contain_text(re.compile(r"29 Feb \d+, 07:30:00"))
    press(form, "Create")

    row = page.get_by_role("row", name="Stretch")
    press(row, "Run now")
    expect(row.locator(".outcomes a")).to_have_attribute("data-tone", "good")
    assert "⏰ Reminder: Time to stretch" in [each.get("text") for each in daemon.messages()]
    press(row, "Edit")
    expect(form.get_by_label("Cron expression")).to_have_value("30 7 29 2 *")
    form.get_by_label("When").select_option("At an interval")
    form.get_by_label("Every").fill("1523")
    press(form, "Save")
    expect(row).to_contain_text("every 1 d 1 h 23 min")
    press(row, "Pause")
    expect(row).to_contain_text("paused")
    press(row, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(row).to_have_count(0)


def test_an_edit_keeps_what_the_form_does_not_show_and_ends_with_its_page(page, daemon):
    spec = {"cron": "0 0 29 2 *", "catchUpS": 60}
    trigger = {"kind": "cron", "spec": spec, "program": "a@v1", "args": {"n": 1}}
    daemon.put("agent_triggers", "leap", trigger)
    visit(page, daemon, "triggers")
    press(page, "Edit: leap")
    page.get_by_label("Cron expression").fill("0 1 29 2 *")
    press(page, "Save")
    expect(page.get_by_role("row", name="0 1 29 2 *")).to_be_visible()
    expect(page.get_by_role("button", name="Edit: leap")).to_be_focused()
    edited = ok(daemon.control.get("/triggers/leap"))
    assert edited["spec"] == {"cron": "0 1 29 2 *", "tz": "UTC", "catchUpS": 60}
    assert edited["args"] == {"n": 1}
    press(page, "New trigger")
    visit(page, daemon, "runs")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_failed_event_is_listed_and_run_again(page, daemon):
    source, add_notes = make_notes(daemon)
    trigger = {"id": "notes", "kind": "event", "spec": source, "program": "agent:remind@v1"}
    ok(daemon.control.post("/triggers", json=trigger))
    add_notes([1])
    visit(page, daemon, "triggers")
    row = page.get_by_role("row").filter(has=page.get_by_role("button", name="1 failed: notes"))
    assert row.locator("td").last.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    press(page, "1 failed: notes")
    expect(page.get_by_role("dialog")).to_contain_text("a reminder needs args.text")
    ok(daemon.control.patch("/triggers/notes", json={"args": {"text": "a new note"}}))
    press(page, "Retry all")
    expect(page.get_by_role("button", name="1 failed: notes")).to_have_count(0)
    assert "⏰ Reminder: a new note" in [each.get("text") for each in daemon.messages()]


def test_awkward_values_widen_no_page_and_set_no_attribute(page, daemon):
    wide = "W" * 100
    odd = summary(1, 1.8e9, status="FAILED", errorType=wide, title=wide, model={"class": "odd"})
    store_summaries(daemon, [odd])
    ok(
        daemon.control.put(
            f"/secrets/local.key.{wide}", json={"value": "v", "hosts": ["w" * 60 + ".test"]}
        )
    )
    daemon.value(
        'def main(args):\n    use("agent:any@v1").create_memory(args)',
        args={"category": wide, "context": wide, "tags": [wide]},
    )
    for place in "runs", "settings", "memory", f"runs/{odd['runId']}":
        visit(page, daemon, place)
        for width in 1100, 360:
            page.set_viewport_size({"width": width, "height": 640})
            assert fits(page), (place, width)
    expect(page.locator(".facts")).to_contain_text('"class": "odd"')


def test_a_failed_run_arrives_in_the_list_and_opens(page, daemon):
    visit(page, daemon, "runs")
    page.get_by_label("Outcome").select_option("Failed")
    source = "def main(args):\n    print('about to divide')\n    uuid4()\n    return 1 / 0"
    daemon.run(source, program="divide@v1")
    page.get_by_role("link", name="divide@v1").click()
    expect(page.locator(".failure")).to_contain_text(re.compile("ZeroDivisionError.*line 4", re.S))
    expect(page.locator(".printed")).to_have_text("about to divide")
    expect(page.locator(".step summary", has_text="uuid4")).to_be_visible()


def test_a_long_run_is_paged_and_its_large_result_loaded_on_request(page, daemon):
    source = "def main(args):\n    [uuid4() for _ in range(720)]\n    return 'y' * 70_000"
    visit(page, daemon, f"runs/{daemon.run(source)['traceRef']}")
    expect(page.locator(".step")).to_have_count(700)
    expect(page.locator("button.more")).not_to_have_attribute("aria-busy", "true")
    press(page, "Show more steps")
    expect(page.locator(".step", has_text="uuid4")).to_have_count(720)
    press(page, "Load 70K bytes")
    expect(page.locator(".value").first).to_contain_text("yyyy")


def test_a_live_run_is_followed_to_its_end(page, daemon):
    daemon.deploy(
        {"nap@v1": "def main(args):\n    while True:\n        effect('sleep', {'seconds': 0.2})"}
    )
    ok(
        daemon.control.post(
            "/triggers",
            json={"id": "nap", "kind": "cron", "spec": {"every_s": 9e6}, "program": "nap@v1"},
        )
    )
    run_id = ok(daemon.control.post("/triggers/nap/run", json={"wait": False}))["traceRef"]
    visit(page, daemon, f"runs/{run_id}")
    naps = page.locator(".step", has_text="sleep")
    expect(naps.nth(naps.count() + 1)).to_be_visible()
    press(page, "Stop now")
    expect(page.locator(".facts")).to_contain_text("interrupted")


def test_markup_stays_text_everywhere(page, daemon, provider):
    provider.reset()
    provider.script(say(f"{MARKUP} ![pic](http://127.0.0.1:1/p.png) [go](javascript:alert(3))"))
    daemon.ask(MARKUP, attachments={"a": {"type": "link", "link": "javascript:alert(4)"}})
    rude = f'''
        """{MARKUP}"""
        def main(args):
            print({MARKUP!r})
            raise ValueError({MARKUP!r})
    '''
    daemon.deploy({"rude@v1": rude})
    trigger = {
        "id": "rude",
        "name": MARKUP,
        "kind": "cron",
        "spec": {"every_s": 9e6},
        "program": "rude@v1",
    }
    ok(daemon.control.post("/triggers", json=trigger))
    failed = ok(daemon.control.post("/triggers/rude/run"))["traceRef"]
    daemon.value(
        'def main(args):\n    use("agent:any@v1").create_memory(args)',
        args={"category": "x", "context": MARKUP},
    )
    for place in (
        "chat",
        "runs",
        f"runs/{failed}",
        "triggers",
        "programs",
        "programs/rude@v1",
        "memory",
    ):
        visit(page, daemon, place)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, script, a[href^=javascript])").count() == 0, place


def test_earlier_messages_are_loaded_in_order(page, daemon):
    for number in range(55):
        daemon.say(f"note {number}", agent={"name": "bao", "done": True})
    visit(page, daemon, "chat")
    notes = page.locator(".bubble", has_text=re.compile(r"note \d"))
    expect(notes).to_have_count(50)
    press(page, "Show earlier messages")
    expect(notes).to_have_text([f"note {number}" for number in range(55)])


def test_the_scratchpad_points_at_the_failing_line(page, daemon):
    visit(page, daemon, "scratchpad")
    press(page, "Run")
    expect(page.locator("pre").last).to_contain_text("Hello, Ada!")
    for line, source in (3, "def main(args):\n    x = 1\n    return x.y"), (2, "x = 1\ndef main(:"):
        page.get_by_label("Source").fill(source)
        page.keyboard.press("Control+Enter")
        expect(page.locator(".gutter mark")).to_have_text(str(line))


def test_the_scratchpad_stops_a_run_that_would_not_end(page, daemon):
    visit(page, daemon, "scratchpad")
    page.get_by_label("Source").fill("def main(args):\n    effect('sleep', {'seconds': 200})")
    press(page, "Run")
    until(lambda: ok(daemon.control.get("/runs?program=scratchpad@v1"))["live"])
    press(page, "Stop")
    expect(page.get_by_text("interrupted", exact=True)).to_be_visible()


def test_a_program_shows_its_docs_and_source(page, daemon):
    visit(page, daemon, "programs")
    page.get_by_role("link", name="agent:history@v1").click()
    expect(page.locator("p.docstring")).to_contain_text("The conversation so far")
    expect(page.locator(".functions dt", has_text="raw_tail(raw_turns")).to_be_visible()
    expect(page.locator(".source")).to_contain_text("def render_boot_window(")


def test_a_program_shows_who_wrote_each_version(page, daemon):
    save = 'use("agent:programs@v1").{}_program(use("agent:any@v1").bao_space(), {})'
    created = save.format("create", '{"name": "twice", "source": "main = len"}')
    updated = save.format("update", '"twice@v1", "main = sum"')
    daemon.value(f'subcell("", "c")\n{created}\nmain = repr')
    daemon.value(f"{updated}\nmain = repr")
    visit(page, daemon, "programs/twice@v1")
    expect(page.get_by_text("Runs that load it are confined.")).to_be_visible()
    expect(page.locator("tbody tr")).to_contain_text(["a trusted run", "a confined run"])


def test_memory_is_searched_edited_and_deleted(page, daemon):
    source = (
        'def main(args):\n    return [use("agent:any@v1").create_memory(item) for item in args]'
    )
    daemon.value(
        source, args=[{"category": "fact", "context": text} for text in ("Keeps bees", "Rows")]
    )
    visit(page, daemon, "memory")
    page.get_by_label("Search memory").fill("kee")
    expect(page.locator(".note")).to_have_count(1)
    press(page, "Edit")
    page.get_by_label("Fact").fill("Keeps wasps")
    page.keyboard.press("Enter")
    expect(page.locator(".note")).to_contain_text("Keeps wasps")
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("No memory is like this")).to_be_visible()
    left = [item["context"] for item in daemon.records("agent_memory_items")]
    assert "Rows" in left and "Keeps wasps" not in left


def test_times_are_in_the_users_zone_and_not_the_browsers(page, start_daemon):
    daemon = start_daemon(env={"TZ": "America/New_York"})
    visit(page, daemon, "chat")
    walls = ["2027-07-01T09:00", "2027-03-14T02:30", "2027-11-07T01:30", "2027-11-07T02:30"]
    zone = ZoneInfo("America/New_York")
    script = """async (walls) => {
        const url = new URL("lib/format.js", document.querySelector("script[type=module]").src);
        const { exactly, fromLocalInput, toLocalInput } = await import(url);
        return [exactly(1814446800), toLocalInput(1814446800), walls.map(fromLocalInput)];
    }"""
    assert page.evaluate(script, walls) == [
        "1 Jul 2027, 09:00:00",
        walls[0],
        [datetime.fromisoformat(wall).replace(tzinfo=zone).timestamp() for wall in walls],
    ]


def test_the_page_reconnects_and_a_standby_is_made_active(page, start_daemon, provider):
    first = start_daemon(provider.toml())
    visit(page, first, "chat")
    page.get_by_label("Message", exact=True).fill("a draft")
    first.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    port = first.control_url.rpartition(":")[2]
    again = start_daemon(f"agent.control_port = {port}\n{provider.toml()}", folder=first.folder)
    again.say("Back again")
    expect(page.get_by_text("Back again")).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    expect(page.get_by_label("Message", exact=True)).to_have_value("a draft")

    (database,) = (first.folder / ".anyrt").glob("*.db")
    standby = start_daemon(f'store.url = "sqlite:///{database}"\n{provider.toml()}')
    visit(page, standby, "devices")
    press(page, "Make this device active")
    expect(page.get_by_role("row", name="this one")).to_contain_text("active")
    until(lambda: not ok(again.control.get("/election"))["active"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
def test_another_unix_user_is_asked_for_the_token(page, daemon):
    command = [sys.executable, "-c", RELAY, daemon.control_url.rpartition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as relay:
        try:
            page.goto(f"http://127.0.0.1:{int(relay.stdout.readline())}/#/devices")
            token = page.get_by_label("Token", exact=True)
            token.fill("wrong")
            token.press("Enter")
            expect(page.get_by_role("alert")).to_have_text("The daemon refused this token.")
            token.fill((daemon.folder / ".anyrt" / "token").read_text().strip())
            token.press("Enter")
            expect(page.get_by_role("row", name="this one")).to_be_visible()
        finally:
            relay.kill()


def test_a_question_is_counted_and_answered_and_its_run_signalled(page, daemon):
    api = Api(daemon)
    body = 'return runs.ask(args, ["yes", args]), runs.ask("Why?"), runs.wait("paid")'
    run_id = api.begin(body, MARKUP)
    api.asked(run_id)
    visit(page, daemon, "chat")
    expect(page).to_have_title("(1) Chat · anyrt")
    expect(page.locator(".message .asked")).to_have_text(MARKUP)
    expect(page.locator(".typing")).to_be_hidden()
    press(page.locator(".question"), "yes")
    expect(page.locator(".question .badge")).to_have_text(["answered", "open"])

    visit(page, daemon, "questions")
    page.get_by_label("Your answer").fill("Because")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Your answer")).to_be_disabled()
    expect(page.locator(".count")).to_be_hidden()

    page.locator(".question a").click()
    expect(page.get_by_text("for the signal “paid”").first).to_be_visible()
    press(page, "Send a signal")
    page.get_by_label("Payload").fill('{"n": 1}')
    press(page.get_by_role("dialog"), "Send")
    expect(page.locator(".facts .badge")).to_have_text("ok")
    assert api.value(run_id) == ["yes", "Because", {"n": 1}]
