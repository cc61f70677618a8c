"""Telegram across a crash and a takeover, with a rival poller, and against an emulator."""

import socket
import subprocess

import httpx2
import pytest

from tests.support.daemon import ok
from tests.support.node import MODULES, NODE, needs_node
from tests.support.provider import say
from tests.support.telegram import TOKEN, Hold, Refusal, Telegram, code_in, pair
from tests.support.triggers import leader
from tests.support.wait import until

OWNER = 11


@pytest.fixture
def telegram():
    with Telegram() as telegram:
        yield telegram


def echo(request):
    return say("Heard " + request.texts[-1].partition("\n")[0])


def heard(telegram):
    return [text for text in telegram.texts(OWNER) if text.startswith("Heard")]


def test_a_crash_loses_no_message_and_answers_none_twice(start_daemon, telegram, provider):
    toml, provider.default = telegram.toml + provider.toml(), echo
    daemon = start_daemon(toml)
    pair(daemon, telegram, OWNER)
    telegram.confirming = False  # so the next daemon is given the message again
    telegram.faults["sendMessage"].append(sending := Hold())
    telegram.write(OWNER, "one")
    assert sending.reached.wait(60)
    daemon.kill()
    telegram.write(OWNER, "two")
    start_daemon(toml, daemon.folder)
    telegram.wait(OWNER, "Heard two")
    assert heard(telegram) == ["Heard one", "Heard two"]


def test_only_the_active_device_polls_and_the_next_goes_on(
    start_daemon, telegram, provider, tmp_path
):
    shared = f'store.url = "sqlite:///{tmp_path}/store.db"\nstore.key_file = "{tmp_path}/key"\n'
    toml, provider.default = shared + telegram.toml + provider.toml(), echo
    first, second = (start_daemon(toml, tmp_path / name) for name in "ab")
    assert leader([first, second]) is first
    pair(first, telegram, OWNER)
    telegram.write(OWNER, "one")
    telegram.wait(OWNER, "Heard one")
    assert telegram.conflicts == 0
    ok(second.control.post("/election/activate"))
    telegram.write(OWNER, "two")
    telegram.wait(OWNER, "Heard two")
    assert heard(telegram) == ["Heard one", "Heard two"]


def test_a_rival_poller_is_outlasted(start_daemon, telegram, provider):
    provider.default = echo
    pair(start_daemon(telegram.toml + provider.toml()), telegram, OWNER)
    telegram.faults["getUpdates"].extend([Refusal(409, "Conflict"), Refusal(429, retry_after=1)])
    telegram.end_polls()
    until(lambda: not telegram.faults["getUpdates"])
    telegram.write(OWNER, "one")
    assert telegram.wait(OWNER, "Heard one")


@pytest.fixture
def emulator():
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
    start = f"new (require('telegram-test-api'))({{port: {port}, host: '127.0.0.1'}}).start()"
    command = [NODE, "-e", f"{start}.then(() => console.log('up'))"]
    with (
        subprocess.Popen(command, env={"NODE_PATH": MODULES}, stdout=subprocess.PIPE) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        assert process.stdout.readline() == b"up\n"
        yield client
        process.kill()


@needs_node
def test_a_conversation_through_the_emulator(start_daemon, emulator, provider):
    def write(text):
        person = {"id": OWNER, "first_name": "Ada"}
        message = {"from": person, "chat": {"id": OWNER, "type": "private"}, "date": 1}
        ok(emulator.post("/sendMessage", json={"botToken": TOKEN, "text": text, **message}))

    def has_sent(words):
        return words in emulator.post("/getUpdatesHistory", json={"token": TOKEN}).text

    provider.default = echo
    daemon = start_daemon(f'channels.telegram_url = "{emulator.base_url}"\n' + provider.toml())
    write(code_in(daemon.cli("channel", "add", "telegram", input=TOKEN)))
    until(lambda: has_sent("now paired"))
    write("hello")
    until(lambda: has_sent("Heard hello"))
