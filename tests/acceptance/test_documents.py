"""Each example that describes the system to its users, as typed; only the ports differ."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import cells
from tests.support.daemon import ANYRT, ok
from tests.support.provider import cell, say
from tests.support.replay import assert_replays
from tests.support.wait import until

AGENT_MESSAGE = r"""
curl -X POST http://127.0.0.1:7001/v1/spaces/$SPACE/objects/$CHAT/chat/messages \
  -H 'content-type: application/json' \
  -d '{"text": "Looking at the last 20 issues…",
       "agent": {"name": "bao",
                 "debugLink": "any://'$SPACE'/'$DEBUG'#turn_2",
                 "done": false}}'
"""
CHAT_SEND = """
anyrt chat send $SPACE $CHAT "Looking at the last 20 issues…" --agent-name bao --agent-done=false
"""
PROGRESS = """
pg = use("agent:progress@v1")
pg.start(space, "gmail-backfill", "Syncing mail", total=4200)
for i, batch in enumerate(batches):
    ingest(batch)
    pg.tick(space, "gmail-backfill", current=25 * (i + 1), detail=f"batch {i+1}")
pg.done(space, "gmail-backfill", notify=baoSpaceConfig)
# on error: pg.fail(space, "gmail-backfill", "quota exceeded", notify=baoSpaceConfig)
pg.jobs(space)   # one row per live job — "what's running?"
"""
PROGRESS_FAILED = 'pg.fail(space, "gmail-backfill", "quota exceeded", notify=baoSpaceConfig)'
EMAIL_SUMMARY = r"""
curl -X POST http://127.0.0.1:7010/run \
  -H 'content-type: application/json' \
  -d '{"program": "agent:ui@v1",
       "args": {"method": "emailSummary", "space": "'$SPACE'",
                "mailbox_id": "'$MAILBOX'", "record_id": "18f3…"}}'
"""
FIND_TURNS = r"""
TURNS=$(curl -s http://127.0.0.1:7001/v1/spaces/$SPACE/datasets \
  | jq -r '.datasets[].name | select(endswith("_agent_turns"))')
"""
FIND_BRAIN = r"""
BRAIN_TYPE=$(curl -s "http://127.0.0.1:7001/v1/spaces/$SPACE/types?includeHidden=true" \
  | jq -er '.types[] | select(.xKey=="agent_brain") | .id')
BRAIN=$(curl -s -X POST http://127.0.0.1:7001/v1/spaces/$SPACE/bundles/bao%2Fv1/children \
  -H 'content-type: application/json' \
  -d "{\"seed\":\"bao/brain/v1\",\"type\":\"$BRAIN_TYPE\"}" | jq -er .objectId)
"""
LAST_TURNS = r"""
curl -X POST http://127.0.0.1:7001/v1/spaces/$SPACE/query \
  -H 'content-type: application/json' \
  -d '{"objectId": "'$LOG'", "dataset": "'$TURNS'",
       "sort": ["-seq"], "limit": 5}'
"""
WATCH_DECISIONS = r"""
MEMORY=$(curl -s http://127.0.0.1:7001/v1/spaces/$SPACE/datasets \
  | jq -er '.datasets[].name | select(endswith("_agent_memory_items"))')
curl -N -X POST http://127.0.0.1:7001/v1/spaces/$SPACE/query/subscribe \
  -H 'content-type: application/json' \
  -d '{"objectId": "'$BRAIN'", "dataset": "'$MEMORY'",
       "filter": {"category": "decision"}, "sort": ["-createdAt"], "limit": 50}'
"""
REMINDER = """
c = use("agent:any@v1")
anchor = c.bundle_child(space, "bao/v1", "bao/triggers/v1")["objectId"]
c.upsert_record(space, anchor, "agent_triggers", "remind-standup", {
    "name": "standup", "kind": "once", "spec": {"at": now() + 600},
    "program": "agent:remind@v1",
    "args": {"space": space_id, "chatId": chat_id, "text": "standup in 10 minutes"},
    "enabled": True})
"""

# What the Python examples take as given.
GIVEN = """
space = space_id = baoSpaceConfig["spaceId"]
chat_id = baoSpaceConfig["chatId"]
batches, ingest = [range(25)] * 168, len
"""


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


def terminal(daemon, script, **variables):
    """Start `script` in bash, in a process group of its own."""
    script = script.replace("http://127.0.0.1:7001", daemon.store_url)
    script = script.replace("http://127.0.0.1:7010", daemon.control_url)
    path = f"{Path(ANYRT).parent}:{os.environ['PATH']}"
    given = {"PATH": path, "no_proxy": "*", "SPACE": daemon.space, "CHAT": daemon.chat}
    return subprocess.Popen(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=daemon.folder,
        env=os.environ | given | variables,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    )


def typed(daemon, script, **variables):
    with terminal(daemon, script, **variables) as shell:
        printed = shell.stdout.read()
    assert shell.returncode == 0, printed
    return printed


def agent_messages_are_posted(daemon):
    typed(daemon, AGENT_MESSAGE, DEBUG="debug1")
    typed(daemon, CHAT_SEND)
    link = f"any://{daemon.space}/debug1#turn_2"
    assert [(m["text"], m["agent"]) for m in daemon.messages()] == [
        ("Looking at the last 20 issues…", {"name": "bao", "debugLink": link, "done": False}),
        ("Looking at the last 20 issues…", {"name": "bao", "done": False}),
    ]
    refused = json.loads(typed(daemon, AGENT_MESSAGE.replace('"bao"', '""'), DEBUG="debug1"))
    assert refused["error"]["code"] == "chat.agent_invalid"


def a_job_shows_a_bar_and_its_notice_reaches_the_agent(daemon, provider):
    provider.script(cell(GIVEN + PROGRESS, PROGRESS_FAILED, text="Starting."), say("Synced."))
    daemon.ask("Sync my mail.")
    jobs, failed = provider.wait(2).results[-2:]
    assert "gmail-backfill" in jobs
    assert "batch 168" in jobs
    assert f"gmail-backfill.{daemon.space}" in failed

    [row] = ok(daemon.store.get("/v1/processes"))["processes"]
    assert (row["id"], row["target"]) == (f"gmail-backfill.{daemon.space}", daemon.space)
    assert (row["kind"], row["scope"], row["state"]) == ("agent", "account", "failed")
    name = "trigger:gmail-backfill"
    notices = [m["text"] for m in daemon.messages() if m.get("agent", {}).get("name") == name]
    assert notices == [
        "Job gmail-backfill is DONE — 4200/4200",
        "Job gmail-backfill FAILED: quota exceeded",
    ]
    for notice in notices:
        until(lambda notice=notice: any(notice in request.text for request in provider.requests))
    until(lambda: any("FAILED" in turn["userText"] for turn in daemon.records("agent_turns")))


def the_agent_schedules_a_reminder(daemon, provider):
    provider.script(cell(GIVEN + REMINDER), say("I will."))
    assert daemon.ask("Remind me of standup.")["text"] == "I will."

    def trigger():
        [record] = daemon.records("agent_triggers", filter={"id": "remind-standup"})
        return record

    until(lambda: trigger().get("owner"))
    daemon.put("agent_triggers", "remind-standup", {"spec": {"at": trigger()["spec"]["at"] - 600}})
    until(lambda: trigger().get("lastStatus") == "ok" and trigger()["enabled"] is False)
    assert daemon.messages()[-1]["text"] == "⏰ Reminder: standup in 10 minutes"


def the_last_five_turns_are_read(daemon):
    for number in range(4):
        daemon.ask(f"Question {number}?")
    until(lambda: daemon.records("agent_turns", filter={"userText": "Question 3?"}))
    log = daemon.address("agent_turns")["objectId"]
    turns = json.loads(typed(daemon, FIND_TURNS + LAST_TURNS, LOG=log))["records"]
    assert [turn["userText"] for turn in turns[:4]] == [f"Question {n}?" for n in (3, 2, 1, 0)]
    assert [turns[0]["seq"] - turn["seq"] for turn in turns] == [0, 1, 2, 3, 4]
    assert turns[0]["seq"] > 5


def decisions_are_watched_live(daemon):
    def remember(category, context):
        cells.cell(daemon, f"c.create_memory({{'category': {category!r}, 'context': {context!r}}})")

    remember("decision", "Ship on Fridays")
    with terminal(daemon, FIND_BRAIN + WATCH_DECISIONS) as shell:
        try:
            frames = (json.loads(line[5:]) for line in shell.stdout if line.startswith("data:"))
            assert next(frames) == {}
            assert [item["context"] for item in next(frames)["records"]] == ["Ship on Fridays"]
            remember("fact", "Not a decision")
            remember("decision", "Never mind")
            assert next(frames)[0]["added"][0]["doc"]["context"] == "Never mind"
        finally:
            os.killpg(shell.pid, signal.SIGTERM)


def an_email_is_summarised(daemon, provider):
    fill = """
        emails = {"key": "email_messages", "idRule": "user", "idPattern": ".+", "dynamic": True}
        c.create_type(space, {"xKey": "mailbox", "datasets": [emails]})
        mailbox = c.create_object(space, {"type": "mailbox"})["objectId"]
        c.upsert_record(space, mailbox, "email_messages", "18f3…", {"body": "Lunch at noon?"})
        return mailbox
    """
    mailbox = cells.cell(daemon, fill)
    provider.script(say("An invitation to lunch."), tier="classify")
    first, second = (json.loads(typed(daemon, EMAIL_SUMMARY, MAILBOX=mailbox)) for _ in range(2))
    assert first.keys() == {"status", "value", "error", "traceRef", "durationMs", "fuelUsed"}
    assert first["value"] == {"ok": True, "summary": "An invitation to lunch."}
    assert second["value"] == first["value"] | {"cached": True}


def test_every_example_works_as_typed(each_daemon, provider):
    provider.reset()
    agent_messages_are_posted(each_daemon)
    a_job_shows_a_bar_and_its_notice_reaches_the_agent(each_daemon, provider)
    the_agent_schedules_a_reminder(each_daemon, provider)
    the_last_five_turns_are_read(each_daemon)
    decisions_are_watched_live(each_daemon)
    an_email_is_summarised(each_daemon, provider)
    assert not provider.refused
    assert_replays(each_daemon)
