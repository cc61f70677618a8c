"""The agent at work: a real daemon, its chat, and a scripted model. Every run then replays."""

import pytest

from tests.support.provider import Provider, cell, say
from tests.support.replay import assert_replays
from tests.support.wait import until

LONG_JOB = '''"""Import rows, once the user has said to go on."""
import time

def main(args):
    bar, home = use("agent:progress@v1"), args["home"]
    bar.start(home, "import", "Importing rows", total=10)
    bar.tick(home, "import", 4, detail="waiting")
    while not effect("config.get", {"key": "import.go"})["value"]:
        time.sleep(0.05)
    bar.tick(home, "import", 10)
    bar.done(home, "import", notify=home)
'''
SQUARES = '''"""Post a sum of squares."""

def main(args):
    total = sum(n * n for n in range(args["below"]))
    use("agent:any@v1").chat_send(args["home"], args["home"]["chatId"], {"text": f"Sum: {total}"})
'''


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
        assert provider.refused == []


def writes_and_schedules(name, source, args):
    return cell(
        'p = use("agent:programs@v1")\n'
        f'p.create_program(baoSpaceConfig, {{"name": {name!r}, "source": {source!r}}})',
        f'p.schedule("{name}@v1", {{"home": baoSpaceConfig, **{args!r}}}, in_s=0)',
    )


def posted(daemon, text):
    return until(lambda: [m for m in daemon.messages() if m.get("text") == text])


def assert_replays_after(daemon, runs):
    until(lambda: len(daemon.records("agent_runs", filter={"status": "ok"})) >= runs)
    assert_replays(daemon)


def test_a_reminder_arrives_and_the_agent_knows(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    remind = 'use("agent:programs@v1").remind(baoSpaceConfig, "stretch", in_s=2)'
    provider.script(cell(remind), say("I will."))
    daemon.say("Remind me in two seconds to stretch")
    posted(daemon, "I will.")
    (trigger,) = daemon.records("agent_triggers", filter={"program": "agent:remind@v1"})
    assert trigger["kind"] == "once"
    (reminder,) = posted(daemon, "⏰ Reminder: stretch")
    assert reminder["agent"].items() >= {"name": "bao", "done": True}.items()
    daemon.ask("What was that?")
    assert "[A program posted this:]\n> ⏰ Reminder: stretch" in provider.requests[2].texts
    assert_replays_after(daemon, 3)


def test_a_long_job_shows_a_bar_and_its_notice_wakes_the_agent(start_daemon, provider):
    daemon = start_daemon(provider.toml("openai-compat") + '"import.go" = false\n')
    provider.script(writes_and_schedules("rows", LONG_JOB, {}), say("Started."), say("All in."))
    assert daemon.ask("Import my rows")["text"] == "Started."

    def bars():
        rows = daemon.store.get("/v1/processes").json()["processes"]
        return [row for row in rows if row.get("done") == 4]

    (bar,) = until(bars)
    assert (bar["title"], bar["total"], bar["state"]) == ("Importing rows", 10, "running")
    daemon.put("agent_config", "import.go", {"value": True})
    posted(daemon, "All in.")
    woken = provider.requests[2]
    assert "trigger:import" in woken.text
    assert "is DONE — 10/10" in woken.text
    assert "Import my rows" in woken.texts
    assert_replays_after(daemon, 3)


def test_a_fact_is_recalled_after_a_restart(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    save = """
c = use("agent:any@v1")
fact = {"category": "fact", "context": "The user's cat is named Biscotti"}
use("agent:memory@v1").memory(c).save_with_dedup(fact, use("agent:recall@v1").recall(c, baoSpaceConfig))
"""  # noqa: E501
    provider.script(cell(save), say("Noted."))
    daemon.ask("Remember what I call my pet: Biscotti")
    until(lambda: daemon.records("agent_turns"))
    assert daemon.stop() == 0

    daemon = start_daemon(provider.toml(), daemon.folder)
    provider.script(say("Biscotti."))
    assert daemon.ask("What is my cat named?")["text"] == "Biscotti."
    request = provider.requests[2]
    assert request.texts[:2] == ["Remember what I call my pet: Biscotti", "Noted."]
    assert "The user's cat is named Biscotti" in request.results[0]
    assert until(lambda: daemon.records("agent_roi_injections"))[0]["referenced"] is True
    assert_replays_after(daemon, 2)


def test_the_agent_writes_schedules_and_runs_a_program(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    provider.script(writes_and_schedules("squares", SQUARES, {"below": 10}), say("Scheduled."))
    daemon.say("Sum some squares in the background")
    posted(daemon, "Sum: 285")
    (run,) = until(lambda: daemon.records("agent_runs", filter={"program": "squares@v1"}))
    assert (run["status"], run["triggerId"][:7]) == ("ok", "squares")
    assert_replays_after(daemon, 2)


def test_a_broken_cells_traceback_reaches_the_model(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    broken = "def mean(xs):\n    return sum(xs) / len(xs)\nmean([])"
    provider.script(cell(broken), cell("mean([1, 3])"), say("It is 2."))
    assert daemon.ask("Average these")["text"] == "It is 2."
    failure, success = provider.requests[2].results
    assert failure.startswith("Error: ZeroDivisionError: division by zero")
    assert "line 2, in mean" in failure
    assert provider.requests[1].body["messages"][-1]["content"][0]["is_error"] is True
    assert success == "Last value: 2.0"
    (run,) = until(lambda: daemon.records("agent_runs", filter={"turns": 3}))
    assert (run["cells"], run["tokens"]["out"], run["model"]) == (2, 30, "claude-sonnet-5")
    assert run["costUsd"] > 0
    assert_replays_after(daemon, 1)
