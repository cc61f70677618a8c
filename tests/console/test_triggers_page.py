import re
import time

from playwright.sync_api import expect

from tests.console.steps import lose_one_reply, press, visit
from tests.support.daemon import ok
from tests.support.wait import until

DAY_S = 86_400
RARELY = {"kind": "cron", "spec": {"every_s": 9e6}}


def add(daemon, trigger_id, **fields):
    reminder = {"program": "agent:remind@v1", "args": {"text": trigger_id}}
    ok(daemon.control.post("/triggers", json={"id": trigger_id} | reminder | RARELY | fields))


def read(daemon, trigger_id):
    return ok(daemon.control.get(f"/triggers/{trigger_id}"))


def test_a_double_click_is_one_action_and_a_once_that_was_run_by_hand_can_resume(page, daemon):
    for number in 1, 2:
        add(daemon, f"once-{number}", kind="once", spec={"at": time.time() + number * DAY_S})
    visit(page, daemon, "triggers")
    row = page.get_by_role("row", name="once-1")
    page.get_by_role("button", name="Run now: once-1").dblclick(delay=120)
    expect(row.locator(".outcomes a")).to_have_count(1)
    place = row.bounding_box()["y"]
    page.get_by_role("button", name="Pause: once-1").dblclick(delay=120)
    expect(row).to_contain_text("paused")
    assert row.bounding_box()["y"] == place and read(daemon, "once-2")["enabled"]
    press(row, "Resume")
    expect(row).to_contain_text("in 24 hr")
    assert len(ok(daemon.control.get("/triggers/once-1/runs"))) == 1


def test_create_pressed_again_after_a_lost_reply_makes_one_trigger(page, daemon):
    visit(page, daemon, "triggers")
    lose_one_reply(page, "**/triggers")
    press(page, "New trigger")
    page.get_by_label("Name").fill("Only one")
    press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    press(page, "Create")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert [each["name"] for each in ok(daemon.control.get("/triggers"))].count("Only one") == 1


def test_a_form_keeps_newer_values_and_exact_numbers(page, daemon):
    add(daemon, "shared")
    visit(page, daemon, "triggers")
    press(page, "Edit: shared")
    args = {"id": 1234567890123456, "share": 2.0}
    ok(daemon.control.patch("/triggers/shared", json={"args": args, "name": "Theirs"}))
    page.get_by_label("Name").fill("Mine")
    page.get_by_role("button", name="Save").dblclick(delay=120)
    expect(page.get_by_role("alert")).to_contain_text('Its name is now "Theirs"')
    assert read(daemon, "shared")["name"] == "Theirs"
    press(page, "Save")
    press(page, "Edit: Mine")
    arguments = page.get_by_label("Arguments")
    arguments.fill(arguments.input_value().replace("{", '{"more": 1,'))
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert repr(sorted(read(daemon, "shared")["args"].items())) == repr(
        sorted((args | {"more": 1}).items())
    )


def test_an_event_trigger_moves_to_another_source_and_is_run_with_an_event(page, daemon):
    daemon.deploy({"echo@v1": "def main(args):\n    return args['event']"})
    source = {"dataset": "agent_runs", "filter": {"text": "ping"}}
    add(daemon, "moved", kind="event", spec=source, program="echo@v1")
    visit(page, daemon, "triggers")
    press(page, "Run now: moved")
    page.get_by_label("Event").fill('{"by": "hand"}')
    press(page.get_by_role("dialog"), "Run")
    run_id = until(lambda: read(daemon, "moved")["lastRunId"])
    assert ok(daemon.control.get(f"/runs/{run_id}/result"))["value"] == {"by": "hand"}

    press(page, "Edit: moved")
    page.get_by_label("Dataset").fill("chat_messages")
    press(page, "Save")
    expect(page.get_by_role("row", name="moved")).to_contain_text("chat_messages")
    until(lambda: daemon.ask("ping") and read(daemon, "moved")["lastRunId"] != run_id)


def test_what_needs_attention_comes_first_with_the_reason(page, daemon):
    ordinary = {"program": "a@v1", "name": "Twin", **RARELY}
    for number in range(60):
        daemon.put("agent_triggers", f"twin-{number}", ordinary)
    tripped = {"enabled": False, "lastStatus": "auto_disabled", "consecutiveFailures": 3}
    daemon.put("agent_triggers", "tripped", ordinary | tripped)
    daemon.put("agent_triggers", "pinned", ordinary | {"owner": "peer-that-is-gone"})
    daemon.put("agent_triggers", "late", ordinary | {"missedSlots": 4})
    visit(page, daemon, "triggers")
    reasons = [
        "It missed 4 due times.",
        "It cannot fire, since the device that it is pinned to is offline.",
        "It was switched off after 3 failures in a row.",
    ]
    expect(page.locator("main h2").first).to_have_text("Needs attention")
    expect(page.locator(".why")).to_have_text(reasons)
    press(page, "Dismiss: Twin (late)")
    press(page, "Unpin: Twin (pinned)")
    expect(page.locator(".why")).to_have_text(reasons[2:])


def test_the_preview_names_the_day_and_zone_and_warns_of_the_past(page, daemon):
    visit(page, daemon, "triggers")
    press(page, "New trigger")
    page.get_by_label("When").select_option("Once")
    preview, at = page.locator(".preview"), page.get_by_label("At", exact=True)
    at.fill("2099-03-02T09:30")
    expect(preview).to_contain_text(re.compile(r"Mon, 2 Mar 2099, 09:30:00 \S*UTC"))
    at.fill(time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() + 1.4 * DAY_S)))
    expect(preview).to_contain_text("in 34 hr")
    at.fill("2020-03-02T09:30")
    expect(preview).to_contain_text("That time has passed")
    expect(preview).not_to_contain_text("ago")
    page.get_by_label("When").select_option("When a webhook arrives")
    expect(page.get_by_label("Arguments")).to_have_value("{}")
