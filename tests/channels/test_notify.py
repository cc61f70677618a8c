"""Notification targets, through a real daemon and Apprise, to a server on loopback."""

import json
import time

import pytest

from anyrt.channels.alerts import is_news
from anyrt.channels.markdown import from_markdown
from anyrt.channels.text import plain
from anyrt.notify.limits import HOUR_S, MAX_TEXT_BYTES, PER_HOUR, Allowance, shortened
from anyrt.notify.links import disarmed
from tests.support.daemon import Daemon, ok
from tests.support.provider import cell, say
from tests.support.telegram import Refusal, Telegram
from tests.support.wait import until
from tests.support.waiting import Api

KEY = "k3y-0f-the-target"
SEND = "def main(args):\n    return use('agent:notify@v1').send(**args)"


@pytest.fixture(scope="module")
def service():
    with Telegram() as service:
        yield service


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, service, module_provider):
    """With the targets `phone` (ntfy) and `hook`, and nothing granted."""
    toml = "permissions.allow = []\n" + module_provider.toml()
    with Daemon(tmp_path_factory.mktemp("notify"), toml) as daemon:
        early = "__init__.py 2*3*4 C:\\.x [a](b) &amp; https://example.com/_a_\n# of a_b"
        assert daemon.value(SEND, args={"text": early}) == {"sent": ["chat"], "failed": {}}
        assert plain(from_markdown(daemon.messages()[-1]["text"])) == early
        urls = {"phone": f"\ufeff ntfy://{service.address}/phone\r\n", "Hook": service.target(KEY)}
        for name, url in urls.items():
            assert daemon.cli("notify", "add", name, input=url).returncode == 0
        yield daemon
        assert KEY not in daemon.log
        assert not any(KEY in file.read_text() for file in daemon.traces.glob("*.jsonl"))


def arrived(service, words, at="phone"):
    return [body for body in service.notified[at] if words in body["message"]]


def test_a_program_reaches_every_target_and_links_stay_only_where_none_is_opened(daemon, service):
    args = {"text": "See https://example.com/a?b=1", "title": "Two\nlines"}
    envelope = daemon.run(SEND, args=args)
    assert envelope["value"] == {"sent": ["hook", "phone"], "failed": {}}
    assert arrived(service, "See") == [
        {"topic": "phone", "title": "Two lines", "message": args["text"]}
    ]
    (body,) = arrived(service, "See", KEY)
    assert (body["message"], body["attachments"]) == ("See https[:]//example[.]com/a?b=1", [])

    replayed = daemon.cli("replay", envelope["traceRef"])
    assert json.loads(replayed.stdout)["value"] == envelope["value"]
    assert len(arrived(service, "See")) == 1


def test_the_agent_is_not_asked_and_its_answer_stays_in_the_chat(daemon, service, provider):
    provider.script(cell("use('agent:notify@v1').send('From a cell', to='phone')"), say("Done it."))
    assert daemon.ask("Ping me")["text"] == "Done it."
    daemon.value(program="agent:remind@v1", args={"text": "after that"})
    until(lambda: arrived(service, "after that"))
    assert len(arrived(service, "From a cell")) == 1
    assert not arrived(service, "From a cell", KEY) + arrived(service, "Done it.")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({"text": " "}, "needs text"),
        ({"text": "é" * 2001}, "too_large"),
        ({"text": "x", "title": "t" * 201}, "title"),
        ({"text": "x", "to": "json://127.0.0.1/"}, "unknown_target"),
        ({"text": "x", "attach": "notes.txt"}, "attach"),
    ],
)
def test_bad_input(daemon, args, said):
    error = daemon.run("def main(args):\n    effect('notify.send', args)", args=args)["error"]
    assert said in error["message"]


def test_a_failure_names_the_target_and_not_its_url(daemon, service):
    service.faults[KEY] += [Refusal(500)] * 2
    assert list(daemon.value(SEND, args={"text": "half"})["failed"]) == ["hook"]
    error = daemon.run(SEND, args={"text": "none", "to": "hook"})["error"]
    assert "not_sent: hook: JSON refused it" in error["message"]


def test_no_program_can_send_a_target_and_nobody_can_bind_one(daemon, service):
    source = """
    def main(args):
        http.get(args["url"], credential={"ref": "notify.target.hook", "header": "x-key"})
    """
    error = daemon.run(source, args={"url": f"http://{service.address}/"})["error"]
    assert "only the daemon itself" in error["message"]
    bound = daemon.cli("secret", "bind", "notify.target.hook", service.address)
    assert "takes no hosts" in bound.stderr


def test_reminders_questions_and_failures_arrive_once_even_after_a_refusal(daemon, service):
    service.faults[KEY].append(Refusal(503))
    daemon.value(program="agent:remind@v1", args={"text": "**tea**"})
    Api(daemon).begin('runs.ask("Ship it?", ["yes", "no"])')
    failing = {"kind": "once", "spec": {"at": time.time()}, "program": "agent:remind@v1"}
    daemon.put("agent_triggers", "bad", failing)
    for at in ("phone", KEY):
        news = ("⏰ Reminder: tea", "Ship it?", "The trigger bad failed")
        until(lambda: all(arrived(service, each, at) for each in news))  # noqa: B023
        assert [len(arrived(service, each, at)) for each in news] == [1, 1, 1]
    assert ok(daemon.control.get("/questions"))[0]["id"] in str(arrived(service, "Ship it?"))


def test_the_answer_to_a_job_arrives_and_its_prompt_does_not(daemon, service, provider):
    provider.script(say("Two meetings today."))
    daemon.say("Brief me", agent={"name": "trigger:brief", "done": True})
    until(lambda: arrived(service, "Two meetings today."))
    assert not arrived(service, "Brief me")


def test_a_failing_target_is_shown_and_what_waits_goes_to_its_new_url(daemon, service):
    assert daemon.cli("notify", "add", "old", input=service.target("broken")).returncode == 0
    service.faults["broken"] += [Refusal(500)] * 99
    daemon.value(program="agent:remind@v1", args={"text": "kept back"})
    until(lambda: "refused it" in daemon.cli("notify", "list").stdout)
    assert "anyrt notify add" in daemon.cli("secret", "set", "notify.target.old", input="a").stderr
    assert daemon.cli("notify", "add", "old", input=service.target("mended")).returncode == 0
    until(lambda: arrived(service, "kept back", "mended"))
    assert daemon.cli("notify", "remove", "old").returncode == 0


def test_the_commands(daemon, service):
    listed = daemon.cli("notify", "list").stdout
    assert listed.split() == ["hook", "JSON", "phone", "ntfy"]
    service.faults[KEY].append(Refusal(404))
    tested = daemon.cli("notify", "test")
    assert (tested.returncode, tested.stdout) == (1, "phone: sent\n")
    assert "404" in tested.stderr
    assert arrived(service, "test from anyrt")
    for args, given in ((["x"], f"no://{KEY}"), (["x", f"a://{KEY}"], ""), ([f"a://{KEY}"], "")):
        refused = daemon.cli("notify", "add", *args, input=given)
        assert refused.returncode
        assert KEY not in refused.stderr


def test_programs_get_sixty_an_hour(daemon):
    source = """
    def main(args):
        for n in range(100):
            use("agent:notify@v1").send(f"flood {n}", to="hook")
    """
    assert "rate_limited" in daemon.run(source)["error"]["message"]


def test_a_flood_in_the_chat_is_cut_short_but_keeps_back_no_question(daemon, service):
    assert daemon.cli("notify", "remove", "hook").returncode == 0
    for number in range(PER_HOUR + 5):
        daemon.say(f"post {number}", agent={"name": "bao", "done": True})
    Api(daemon).begin('runs.ask("Still there?")')
    until(lambda: arrived(service, "Still there?"))
    assert len(arrived(service, "post ")) < PER_HOUR
    assert len(arrived(service, "More is arriving")) == 1
    assert not arrived(service, "Still there?", KEY)


def test_the_allowance_comes_back():
    allowance = Allowance()
    assert [allowance.take(now) for now in range(PER_HOUR + 1)] == [True] * PER_HOUR + [False]
    assert allowance.wait_s(100) == HOUR_S - 100
    assert (allowance.take(HOUR_S), allowance.take(HOUR_S)) == (True, False)


def test_a_long_message_is_cut_between_characters():
    assert len(shortened("€" * 5000).encode()) <= MAX_TEXT_BYTES


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("www.example.com/x", "www[.]example[.]com/x"),
        ("HTTP:\\\\example.org", "HTTP[:]\\\\example[.]org"),
        ("пример.рф example。com", "пример[.]рф example[。]com"),
        ("example.\u200bcom example.**c**om", "example[.]\u200bcom example[.]**c**om"),
        ("192.0.2.1/x", "192[.]0.2.1/x"),
        ("![a](http&#58;//b) <img src=x>", "! [a] (http& #58;//b) < img src=x>"),
        ("At 9:30, 1.5GB (e.g. this). Done... 好。再见", None),
    ],
)
def test_addresses_are_disarmed(text, sent):
    assert disarmed(text) == (sent or text)


def test_what_is_news():
    agent, job = {"name": "bao", "done": True}, {"agent": {"name": "trigger:brief"}}

    def news(prompt=None, **message):
        return is_news({"text": "a"} | message, prompt or {}, "bao")

    assert news(agent=agent)
    assert not news()
    assert not news(**job)
    assert not news(agent=agent | {"outcome": "waiting"})
    asking = {"question": {"type": "question"}}
    assert news(agent=agent | {"outcome": "waiting"}, attachments=asking)
    assert not news(agent=agent | {"debugLink": "x"})
    assert news(job, agent=agent | {"debugLink": "x"})
