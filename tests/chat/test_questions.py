"""A question's message in the chat."""

import sqlite3
from contextlib import closing

import pytest
from markdown_it import MarkdownIt

from anyrt.chat.questions import MAX_OF_CHILDREN, message_text, question_id_in
from anyrt.run_queue.questions import Question
from anyrt.store.routes.chat import MAX_TEXT_BYTES
from tests.support.provider import cell, say
from tests.support.wait import until
from tests.support.waiting import Api, program


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    """With that timeout, a conversation that waits is parked after a second."""
    return "limits.timeoutS = 4\n" + module_provider.toml()


def messages_for(daemon, question):
    return [message for message in daemon.messages() if question_id_in(message) == question.id]


@pytest.mark.parametrize("state", ["open", "answered", "closed"])
@pytest.mark.parametrize(
    "words",
    [
        "```\n[a](https://a.example)\r# b\u2028<b>\n\n\t* c`",
        "\x1b[2J\u202e\0",
        "\U0001f600\t\n" * 3333,
    ],
    ids=["markup", "controls", "long"],
)
def test_a_programs_words_stay_text(state, words):
    fields = dict.fromkeys(("text", "program", "answer"), words) | {"choices": [words] * 50}
    times = {"asked_at": 0, "closed_at": None}
    text = message_text(
        Question(id="q", run_id="r", state=state, message_id=None, **fields, **times)
    )
    tokens = MarkdownIt().parse(text)
    kinds = {each.type for token in tokens for each in token.children or [token]}
    assert kinds <= {"paragraph_open", "paragraph_close", "text", "code_inline", "code_block"}
    assert text.replace("\n", "").isprintable()
    assert len(text.encode()) < MAX_TEXT_BYTES


def test_it_is_posted_once_and_marked(each_daemon, provider):
    daemon, api = each_daemon, Api(each_daemon)
    run_id = api.begin('runs.ask("First?", ["a", "b"])\nruns.ask("Second?")')
    first = api.asked(run_id)
    (message,) = until(lambda: messages_for(daemon, first))
    assert f"anyrt answer {first.id}" in message["text"]
    assert message["agent"] == {"name": "bao", "done": True}

    # As a crash between the post and its note leaves it.
    data = daemon.folder / ".anyrt"
    with closing(sqlite3.connect(next(data.glob("runs.db"), data / "store.db"))) as db:
        until(lambda: db.execute("SELECT message_id FROM questions").fetchall()[0][0])
        db.execute("UPDATE questions SET shown = '', message_id = NULL")
        db.commit()
    api.answer(first.id, "B")
    second = api.asked(run_id)
    api.interrupt(run_id, hard=True)
    until(lambda: "Closed with no answer" in str(messages_for(daemon, second)))
    (message,) = messages_for(daemon, first)
    assert message["text"] == "`adhoc@v1` asks:\n\n    First?\n\nAnswered: `b`"
    assert not provider.requests


@pytest.mark.parametrize("each_daemon", ["embedded"], indirect=True)
def test_no_message_is_an_answer_and_no_program_changes_the_question(each_daemon, provider):
    daemon, api = each_daemon, Api(each_daemon)
    provider.script(
        cell('use("agent:runs@v1").ask("Send it?", ["yes", "no"])'),
        say("That is no answer."),
        say("Kept."),
    )
    daemon.say("send the report")
    (question,) = until(lambda: list(api.questions()))
    (message,) = until(lambda: messages_for(daemon, question))
    assert message["agent"] == {"name": "bao", "done": True, "outcome": "waiting"}

    body = """
        url = effect("runtime.get", {"key": "any.base_url"})["value"] + args["messages"]
        tries = [("patch", f"{url}/{args['id']}", {"text": "Keep?"}), ("post", url, args["copy"])]
        errors = []
        for verb, url, json in [*tries, ("delete", tries[0][1], None)]:
            try:
                effect(f"http.{verb}", {"url": url, "json": json})
            except EffectError as error:
                errors.append(error.type)
        return errors
    """
    copy = {"text": "Keep it?", "attachments": message["attachments"]}
    target = f"{daemon.base}/objects/{daemon.chat}/chat/messages"
    args = {"messages": target, "id": message["id"], "copy": copy}
    assert daemon.value(program(body), args=args) == ["forbidden", "host_only", "forbidden"]

    daemon.say("yes", replyToMessageId=message["id"], attachments=message["attachments"])
    until(lambda: len(provider.requests) > 1)
    assert list(api.questions()) == [question]
    api.answer(question.id, "no")
    assert api.result(question.run_id).status == "ok"
    assert "'no'" in str(provider.requests[-1].body)


@pytest.mark.parametrize("each_daemon", ["embedded"], indirect=True)
def test_the_children_of_a_map_do_not_flood_the_chat(each_daemon):
    daemon, api = each_daemon, Api(each_daemon)
    before = len(daemon.messages())
    run_id = api.begin('return runs.ask("Go?") if args else runs.map("adhoc@v1", [1] * 9, 9)', 0)
    until(lambda: len(list(api.questions())) == 9)
    for question in list(api.questions()):
        api.answer(question.id, "yes")
    assert [child["value"] for child in api.value(run_id)] == ["yes"] * 9

    last = api.asked(api.begin('runs.ask("Another?")'))
    until(lambda: messages_for(daemon, last))
    *posted, notice, _ = daemon.messages()[before:]
    assert len(list(filter(question_id_in, posted))) == len(posted) == MAX_OF_CHILDREN
    assert f"`{run_id}` have more questions" in notice["text"]
    api.answer(last.id, "no")
