import pytest

from tests.support.daemon import daemon_in, ok
from tests.support.events import run_events
from tests.support.postgres import postgres  # noqa: F401
from tests.support.provider import cell, hang, held, say
from tests.support.wait import until

LATE = (
    'runs = use("agent:runs@v1")\nmain = lambda args: (runs.wait("go"), runs.ask("Still there?"))'
)


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


class Chat:
    def __init__(self, daemon, title):
        self.daemon = daemon
        self.id = ok(daemon.control.post("/chats", json={"title": title}))["id"]

    def say(self, text, **options):
        target = f"{self.daemon.base}/objects/{self.id}/chat/messages"
        return ok(self.daemon.control.post(target, json={"text": text}, **options))

    def texts(self):
        query = {"objectId": self.id, "dataset": "chat_messages", "sort": ["_ver.id"]}
        found = ok(self.daemon.store.post(f"{self.daemon.base}/query", json=query))
        return [message.get("text") for message in found["records"]]

    def state(self):
        return ok(self.daemon.control.get(f"/chats/{self.id}"))

    def wait_for(self, text):
        until(lambda: text in self.texts() and not self.state()["running"])


def test_chats_are_answered_side_by_side_with_their_own_history_and_one_memory(daemon, provider):
    rome, tax = Chat(daemon, "Rome"), Chat(daemon, "Tax")
    remember = 'use("agent:memory@v1").memory().add("fact", "The user is allergic to peanuts")'
    provider.script(slow := held(say("In May.")), cell(remember), say("By April."))
    rome.say("When to visit the Forum?")
    provider.wait()
    tax.say("When is the return due?")
    tax.wait_for("By April.")
    slow.release()
    rome.wait_for("In May.")
    assert rome.texts() == ["When to visit the Forum?", "In May."]
    assert "Forum" not in provider.requests[1].text

    rome.say("Are peanuts safe for me there?")
    asked = provider.wait(4).text
    assert "Forum" in asked and "allergic" in asked and "return due" not in asked
    assert daemon.messages() == []


def test_a_question_and_a_reminder_stay_in_their_chat(daemon, provider):
    chat = Chat(daemon, "Errands")
    remind = 'use("agent:programs@v1").remind(baoSpaceConfig, "Milk", in_s=1)'
    provider.script(cell('use("agent:runs@v1").ask("Which shop?")'), cell(remind), say("Done."))
    chat.say("Shop for me")
    until(lambda: "Which shop?" in str(chat.texts()))
    (question,) = ok(daemon.control.get("/questions"))
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "Any"}))
    chat.wait_for("⏰ Reminder: Milk")
    assert [message["text"] for message in daemon.messages()] == ["⏰ Reminder: Milk"]


def test_a_late_childs_question_and_a_look_back_belong_to_their_chat(daemon, provider):
    daemon.ask("Tell me about the walrus")
    daemon.deploy({"late@v1": LATE})
    chat = Chat(daemon, "Later")
    work = """
print(use("agent:recall@v1").recall().by_period("2020-01-01", "2099-01-01"))
use("agent:runs@v1").start("late@v1")
"""
    provider.script(cell(work), say("Started."))
    chat.say("Ask me later")
    chat.wait_for("Started.")
    assert "walrus" not in provider.requests[-1].results[-1]
    (child,) = ok(daemon.control.get("/runs?program=late@v1"))["live"]
    ok(daemon.control.post(f"/runs/{child['runId']}/signals/go", json=None))
    until(lambda: "Still there?" in str(chat.texts()))


def test_a_chat_is_found_renamed_and_deleted_while_it_is_answered(daemon, provider):
    def titles(words):
        return [each["title"] for each in ok(daemon.control.get("/chats", params={"q": words}))]

    chat = Chat(daemon, " Bees\n\x1b")
    page = ok(daemon.store.post(f"{daemon.base}/objects", json={"type": "page"}))["objectId"]
    provider.script(cell(f'use("agent:any@v1").delete_object(baoSpaceConfig, "{page}")'), hang())
    chat.say("How do I catch a swarm?")
    provider.wait(2)
    run_id = until(lambda: chat.state()["running"])
    assert titles("BEE") == ["Bees"] == until(lambda: titles("catch swa"))
    ok(daemon.control.patch(f"/chats/{chat.id}", json={"title": "Hives"}))
    assert titles("swarm") == ["Hives"]
    ok(daemon.control.delete(f"/chats/{chat.id}"))
    assert ok(daemon.control.get(f"/runs/{run_id}/result?waitS=30"))["status"] == "interrupted"
    assert (daemon.control.get(f"/chats/{chat.id}").status_code, titles("swarm")) == (404, [])
    until(lambda: f"anyrt undo {run_id}" in str(daemon.messages()))
    assert daemon.control.delete(f"/chats/{daemon.chat}").status_code == 409


def test_a_key_makes_one_chat_and_one_message(daemon, provider):
    once = {"headers": {"idempotency-key": "a"}}
    assert len({ok(daemon.control.post("/chats", json={}, **once))["id"] for _ in "ab"}) == 1
    chat = Chat(daemon, "Twice")
    assert chat.say("Hello", **once) == chat.say("Hello", **once)
    chat.wait_for("ok")
    assert chat.texts() == ["Hello", "ok"]


def test_the_terminal_starts_lists_and_goes_on_in_a_chat(daemon, provider):
    provider.script(say("A fine name."), say("Rex."))
    assert daemon.cli("chat", "--new", "My dog is Rex", input="").stdout == "A fine name.\n"
    assert daemon.cli("chat", "--list", "dog").stdout.endswith("  My dog is Rex\n")
    assert daemon.cli("chat", "--chat", "my dog is rex", "Name?", input="").stdout == "Rex.\n"
    assert "A fine name." in provider.requests[1].text
    assert "no chat has" in daemon.cli("chat", "--chat", "cat", "Hi", input="").stderr


def test_two_busy_chats_are_each_answered_once_after_a_crash(start_daemon, provider):
    daemon = start_daemon(provider.toml())
    chats = [Chat(daemon, title) for title in "ab"]
    provider.script(hang(), hang())
    for chat in chats:
        chat.say("Hello")
    provider.wait(2)
    daemon.kill()
    daemon = start_daemon(provider.toml(), folder=daemon.folder)
    for chat in chats:
        chat.daemon = daemon
        until(lambda chat=chat: chat.state()["answeredThrough"] and not chat.state()["running"])
        assert len(chat.texts()) == 2


def test_a_standby_on_postgresql_makes_a_chat_hears_its_words_and_takes_it_over(
    start_daemon, provider, request, tmp_path
):
    url = request.getfixturevalue("postgres").database()
    toml = f'store.url = "{url}"\nstore.key_file = "{tmp_path}/store.key"\n{provider.toml()}'
    active, standby = start_daemon(toml), start_daemon(toml)
    chat = Chat(standby, "Far")
    provider.script(say("From the first."), say("From the second."))
    with run_events(standby) as events:
        chat.say("Who answers?")
        assert next(data["text"] for kind, data in events if kind == "text").startswith("From")
    chat.wait_for("From the first.")
    active.stop()
    chat.say("And now?")
    chat.wait_for("From the second.")
    assert len(chat.texts()) == 4
    until(lambda: ok(standby.control.get("/chats?q=answers")))
    ok(standby.control.delete(f"/chats/{chat.id}"))
    assert len(ok(standby.control.get("/chats"))) == 1


def test_an_any_server_has_one_chat(tmp_path):
    with daemon_in("addr", tmp_path) as daemon:
        assert [each["general"] for each in ok(daemon.control.get("/chats"))] == [True]
        refused = daemon.control.post("/chats", json={})
        assert refused.status_code == 409 and "embedded store" in refused.text
