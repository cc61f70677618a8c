"""Conversations that wait with no process."""

import math

import pytest

from anyrt.chat.waits import seconds_left
from tests.support.provider import cell, held, say, status
from tests.support.triggers import finals, parked, settled, signal
from tests.support.wait import until

HOUR = cell("import time; time.sleep(3600)", text="Later.")
WAIT = cell("use('agent:runs@v1').wait('go')")


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


def waiting(daemon, text):
    """Say `text`, and return the id of its run once the chat shows that it waits."""
    notice = daemon.ask(text)
    assert (notice["agent"]["outcome"], f"`{text}`" in notice["text"]) == ("waiting", True)
    return parked(daemon, "chat-watch")


def turns(daemon, text):
    return daemon.records("agent_turns", filter={"userText": text})


@pytest.mark.parametrize(
    ("kind", "left"), [("sleep", 5), ("signal", math.inf), ("question", math.inf), ("children", 0)]
)
def test_how_long_a_wait_is_taken_to_be(kind, left):
    assert seconds_left({"kind": kind, "until": 105}, 100) == left


def test_later_messages_get_their_own_runs_and_the_parked_one_ends_too(each_daemon, provider):
    daemon = each_daemon
    provider.script(WAIT, second := held(say("Second.")), say("First."), say("Third."))
    first = waiting(daemon, "wait for it")
    asked = daemon.say("meanwhile")
    assert first in provider.wait(2).text, "the next conversation is told of it"
    daemon.say("and this")
    signal(daemon, first)
    until(lambda: turns(daemon, "wait for it"))
    second.release()
    until(lambda: turns(daemon, "and this"))
    settled(daemon, "chat-watch")
    assert finals(daemon, asked) == ["First.", "Second.", "Third."]
    assert "and this" not in provider.requests[2].text


def test_a_stop_ends_the_latest_conversation_and_not_an_older_one(daemon, provider):
    provider.script(HOUR, HOUR)
    older = waiting(daemon, "the older")
    waiting(daemon, "the latest")
    assert daemon.ask(None, control={"kind": "break"})["text"] == "Stopped."
    assert until(lambda: turns(daemon, "the latest"))[0]["interrupted"]
    daemon.say(control={"kind": "break", "hard": True})
    assert daemon.ask("still there?")["text"] == "ok"
    assert not turns(daemon, "the older")

    assert daemon.cli("stop", older).returncode == 0
    assert until(lambda: turns(daemon, "the older"))[0]["replies"] == ["Later."]
    assert finals(daemon)[-1] == "Stopped."


def test_a_pause_before_a_model_is_tried_again_is_part_of_the_work(daemon, provider):
    provider.script(status(429, headers={"retry-after": "2.1"}), cell("1"), say("Both."))
    asked = daemon.say("one thing")
    parked(daemon, "chat-watch")
    assert daemon.ask("and another")["text"] == "Both."
    assert "and another" in provider.requests[2].texts[-1]
    assert finals(daemon, asked) == ["Both."]
