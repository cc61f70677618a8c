"""Telegram as a channel, through a real daemon."""

import json

import pytest

from tests.support.daemon import Daemon, ok
from tests.support.provider import cell, half_written, hang, held, say
from tests.support.telegram import TOKEN, Refusal, Telegram, code_in, pair
from tests.support.wait import until
from tests.support.waiting import Api

OWNER, FRIEND, STRANGER = 11, 22, 33
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture(scope="module")
def telegram():
    with Telegram() as telegram:
        yield telegram
        for method, fields in telegram.calls:
            if method in ("sendMessage", "editMessageText"):
                assert fields["link_preview_options"] == {"is_disabled": True}
                assert "parse_mode" not in fields


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, telegram, module_provider):
    toml = telegram.toml + "permissions.allow = []\n" + module_provider.toml()
    folder = tmp_path_factory.mktemp("telegram")
    with Daemon(folder, toml, env={"ANYRT_LOG": "debug"}) as daemon:
        pair(daemon, telegram, OWNER)
        yield daemon
        assert TOKEN.partition(":")[2] not in daemon.log


def post(daemon, text):
    daemon.say(text, agent={"name": "bao", "done": True})


def texts_in(daemon):
    return [message["text"] for message in daemon.messages()]


def test_a_conversation_with_typing(daemon, telegram, provider):
    provider.script(answer := held(say("It is **sunny** <b>.")))
    telegram.write(OWNER, "Weather?")
    until(lambda: telegram.sent(OWNER, "sendChatAction"))
    answer.release()
    sent = telegram.wait(OWNER, "It is sunny <b>.")
    assert sent["entities"] == [{"type": "bold", "offset": 6, "length": 5}]
    assert not sent["disable_notification"]
    assert "Weather?" in provider.requests[0].text
    assert "Weather?" not in str(telegram.texts(OWNER))


def test_an_answer_is_a_draft_while_it_is_written(daemon, telegram, provider):
    provider.script(answer := half_written(say("See example.com/a now. " + "More. " * 40 + "End")))
    telegram.write(OWNER, "Where?")
    draft = until(lambda: telegram.sent(OWNER, "sendMessageDraft"))[-1]["text"]
    assert draft.startswith("See example") and "example.com" not in draft and "End" not in draft
    answer.release()
    telegram.wait(OWNER, "More. End")


def test_a_conversation_held_elsewhere_is_shown_without_a_sound(daemon, telegram, provider):
    provider.script(say("At the desk."))
    daemon.ask("Where am I?")
    assert telegram.wait(OWNER, "At the desk.")["disable_notification"]
    assert telegram.wait(OWNER, "Written elsewhere:\nWhere am I?")["disable_notification"]


def test_strangers_and_groups_are_ignored(daemon, telegram):
    code = code_in(daemon.cli("channel", "pair", "telegram"))
    group = {"id": -5, "type": "supergroup"}
    for text in ("unheard", "/start", "/stop", "0000-0000-0000-0000", f"unheard {code}"):
        telegram.write(STRANGER, text)
    telegram.write(OWNER, "unheard in a group", chat=group)
    telegram.write(STRANGER, code, chat=group)
    telegram.write(FRIEND, f" {code.lower().replace('-', ' ')}\n")
    telegram.write(STRANGER, code)  # it is used up
    telegram.settle()
    assert "now paired" in telegram.texts(FRIEND)[0]
    assert telegram.sent(STRANGER) == telegram.sent(-5) == []
    assert "unheard" not in str(texts_in(daemon))
    (listed,) = json.loads(daemon.cli("channel", "list", "--json").stdout)
    assert [person["id"] for person in listed["people"]] == [str(OWNER), str(FRIEND)]

    post(daemon, "for both")
    telegram.wait(FRIEND, "for both")
    assert daemon.cli("channel", "remove", "telegram", FRIEND).returncode == 0
    telegram.write(FRIEND, "unheard")
    telegram.settle()
    post(daemon, "for one")
    telegram.wait(OWNER, "for one")
    assert "for one" not in telegram.texts(FRIEND)
    assert "unheard" not in texts_in(daemon)


def test_a_long_answer_arrives_whole_and_once_through_a_429_and_a_502(daemon, telegram):
    lines = [f"line {number} 😀" for number in range(900)]
    before = len(telegram.sent(OWNER))
    telegram.faults["sendMessage"] += [Refusal(429, "Slow", retry_after=1), Refusal(502)]
    post(daemon, "```python\n" + "\n".join(lines) + "\n```")
    telegram.wait(OWNER, lines[-1])
    pieces = telegram.sent(OWNER)[before:]
    assert "\n".join(piece["text"] for piece in pieces).split("\n") == lines
    assert [piece["entities"][0]["language"] for piece in pieces] == ["python"] * 3


def test_a_link_that_telegram_refuses_is_spelled_out(daemon, telegram):
    post(daemon, "Open [it](http://localhost:7010/).")
    assert telegram.wait(OWNER, "Open it")["text"] == "Open it (http://localhost:7010/)."


def test_stop(daemon, telegram, provider):
    provider.script(hang())
    telegram.write(OWNER, "Think for ever")
    provider.wait(1)
    telegram.write(OWNER, "/stop")
    telegram.wait(OWNER, "Stopped.")


def test_only_a_paired_person_answers_with_a_button(daemon, telegram):
    api = Api(daemon)
    run_id = api.begin('return runs.ask("Ship **it**?", ["yes", "no " + "é" * 150])')
    sent = telegram.wait(OWNER, "Ship **it**?")
    telegram.press(STRANGER, sent, "yes")
    telegram.settle()
    assert api.asked(run_id)
    telegram.press(OWNER, sent, "no " + "é" * 150)
    telegram.press(OWNER, sent, "yes")
    assert api.result(run_id).value.startswith("no é")
    edited = telegram.wait(OWNER, "Answered: no", "editMessageText")
    assert (edited["message_id"], edited.get("reply_markup")) == (sent["message_id"], None)
    telegram.settle()
    toasts = [fields["text"] for name, fields in telegram.calls if name == "answerCallbackQuery"]
    assert "answered already" in toasts[-1]


def test_an_open_question_is_answered_by_a_reply_and_not_by_a_message(daemon, telegram, provider):
    api = Api(daemon)
    run_id = api.begin('return runs.ask("Which city?")')
    sent = telegram.wait(OWNER, "Which city?")
    provider.script(say("Heard Rome."))
    telegram.write(OWNER, "Rome")
    telegram.wait(OWNER, "Heard Rome.")
    telegram.reply(OWNER, sent, "Oslo")
    assert api.result(run_id).value == "Oslo"
    assert "Oslo" not in texts_in(daemon)
    provider.script(say("Too late."))
    telegram.reply(OWNER, sent, "No, Bergen")
    telegram.wait(OWNER, "Too late.")


def test_a_reply_quotes_its_message_and_makes_no_link_the_persons(daemon, telegram, provider):
    provider.script(say("Snoozed."))
    replied = {"message_id": 1, "date": 1, "chat": {"id": OWNER, "type": "private"}}
    telegram.write(OWNER, "snooze", reply_to_message=replied | {"text": "See\nhttps://a.test/b"})
    telegram.wait(OWNER, "Snoozed.")
    assert "> See https[:]//a[.]test/b\n\nsnooze" in texts_in(daemon)


def test_the_answer_to_a_job_rings_and_its_prompt_does_not(daemon, telegram, provider):
    provider.script(say("Two meetings."))
    daemon.say("Brief me", agent={"name": "trigger:brief", "done": True})
    assert not telegram.wait(OWNER, "Two meetings.").get("disable_notification")
    assert telegram.wait(OWNER, "Brief me")["disable_notification"]


@pytest.mark.parametrize("requests", [1, 8], ids=["messages", "file"])
def test_a_request_for_permission_is_shown_whole(daemon, telegram, provider, requests):
    url, body = f"http://{provider.host}/asked{requests}", "'x' * 6000 + 'END'"
    one = f"dict(url='{url}', body={body})"
    batch = f"effect('batch', dict(name='http.post', payloads=[{one}] * {requests}))"
    provider.script(cell(batch), say(f"Refused {requests}."))
    before = len(telegram.sent(OWNER))
    telegram.write(OWNER, "Post it")
    last = until(lambda: [s for s in telegram.sent(OWNER)[before:] if "reply_markup" in s])[0]
    (question,) = ok(daemon.control.get("/questions"))
    if requests == 1:
        shown = "".join(telegram.texts(OWNER)[before:])
        assert "".join(shown.split()).endswith("".join(question["text"].split()))
    else:
        assert telegram.sent(OWNER, "sendDocument")[-1]["document"][1] == question["text"].encode()
    telegram.press(OWNER, last, "deny")
    telegram.wait(OWNER, f"Refused {requests}.")
    assert "permission_denied" in provider.requests[-1].results[-1]


def test_the_budget_is_asked_there(daemon, telegram, provider):
    provider.script(say("Costly.", tokens_in=10**6), say("Went on."))
    daemon.ask("Spend")
    assert daemon.cli("spend", "--limit", "0.5").returncode == 0
    telegram.write(OWNER, "Spend more")
    sent = telegram.wait(OWNER, "Spend more today?")
    telegram.press(OWNER, sent, sent["reply_markup"]["inline_keyboard"][1][0]["text"])
    telegram.wait(OWNER, "Went on.")


def test_files_and_photos_go_both_ways(daemon, telegram, provider):
    sizes = [telegram.upload(b"small", width=9, height=9), telegram.upload(PNG, width=99, height=9)]
    table = telegram.upload(b"a,b\n1,2\n", file_name="../t.csv", mime_type="text/csv")
    for fields in ({"photo": sizes, "caption": "Look"}, {"document": table}):
        telegram.write(OWNER, **fields)
    telegram.write(OWNER, document=telegram.upload(b"") | {"file_size": 21 * 10**6})
    telegram.wait(OWNER, "files of up to 20 MB")
    theirs = [m for m in daemon.messages() if "agent" not in m and "attachments" in m]
    assert [message["text"] for message in theirs] == ["Look", ""]

    files = {f"f{number}": m["attachments"]["f00"] for number, m in enumerate(theirs)}
    files["gone"] = {"type": "file", "link": f"any://f/{daemon.space}/nothing"}
    daemon.say("Back", agent={"name": "bao", "done": True}, attachments=files)
    telegram.wait(OWNER, "cannot be sent here")
    assert telegram.sent(OWNER, "sendPhoto")[-1]["photo"][1] == PNG
    name, content = telegram.sent(OWNER, "sendDocument")[-1]["document"]
    assert (name.endswith("t.csv"), content) == (True, b"a,b\n1,2\n")


def test_a_lower_update_id_after_a_quiet_week_is_not_skipped(daemon, telegram):
    telegram.settle()
    polls = telegram.polls
    telegram.end_polls()
    until(lambda: telegram.polls > polls)
    telegram.update_ids = iter(range(10, 1000))
    telegram.write(OWNER, "/help")
    telegram.wait(OWNER, "Write to me here")
    telegram.settle()
    assert telegram.texts(OWNER)[-1].startswith("Write to me here")


def test_targets_stand_in_only_while_the_token_is_revoked(daemon, telegram):
    assert daemon.cli("notify", "add", "hook", input=telegram.target("hook")).returncode == 0
    post(daemon, "while it works")
    telegram.wait(OWNER, "while it works")
    telegram.token = "4242:second"
    post(daemon, "before that is known")
    telegram.end_polls()
    until(lambda: "refuses the bot's token" in str(telegram.notified["hook"]))
    post(daemon, "while it is revoked")
    until(lambda: "while it is revoked" in str(telegram.notified["hook"]))
    assert "before that is known" in str(telegram.notified["hook"])
    assert "while it works" not in str(telegram.notified["hook"])
    assert "FAIL  phone   telegram: Telegram refuses" in daemon.cli("doctor").stdout

    added = daemon.cli("channel", "add", "telegram", input=f"\ufeff{telegram.token}\r\n")
    assert f"still paired: User {OWNER}" in added.stdout
    telegram.wait(OWNER, "while it is revoked")


@pytest.mark.parametrize(
    ("args", "given", "said"),
    [
        (["telegram", "9:wrong-secret"], "", "never an argument"),
        (["9:wrong-secret"], "", "one of: telegram"),
        (["telegram"], "9:wrong-secret", "refuses the bot's token"),
        (["telegram"], "9:wrong-secret/../x", "copy it whole"),
    ],
)
def test_a_wrong_token_is_refused_and_not_shown(daemon, args, given, said):
    refused = daemon.cli("channel", "add", *args, input=given)
    assert refused.returncode
    assert said in refused.stderr
    assert "wrong-secret" not in refused.stderr
