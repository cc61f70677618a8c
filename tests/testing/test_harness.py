import pytest

from anyrt.testing import Failure, Reply
from tests.support.guest import main
from tests.support.wait import until

ASK = main("""
    message = {"role": "user", "parts": [{"type": "text", "text": args["text"]}]}
    return use("llm@v1").chat([message], "Be brief.", "classify", [{"name": "add"}])
""")
HAS_STORE = 'effect("runtime.get", {"key": "bao." + "space"})'


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pass", False),
        ('use("agent:llm@v1"), use("pure@v1")', False),
        ('use("saving@v1")', True),
        ('use("pure" + "@v1")', True),
    ],
)
def test_only_a_program_that_may_need_the_store_gets_one(anyrt, tmp_path, line, expected):
    anyrt.programs = tmp_path
    (tmp_path / "pure@v1.py").write_text('def again():\n    return use("pure@v1")')
    (tmp_path / "saving@v1").mkdir()
    (tmp_path / "saving@v1/program.py").write_text("from . import part")
    (tmp_path / "saving@v1/part.py").write_text('c = use("any@v1")')
    ran = anyrt.run(source=main(f"{line}\n{HAS_STORE}"))
    assert (ran.error is None) == expected


def test_what_is_given_holds_for_one_run_and_leaves_the_store_and_the_model_alone(anyrt):
    source = main("""
        c, llm = use("any@v1"), use("llm@v1")
        news = http.post("https://example.com/news").text
        said = llm.text_of(llm.chat([{"role": "user", "parts": [{"type": "text", "text": news}]}]))
        c.chat_send(c.bao_space(), args["chat"], {"text": said})
        return [effect("config.get", {"key": "tone"})["value"], fmt_ts(0, "%H")[:2]]
    """)
    anyrt.model.script(lambda request: request.text.upper())
    ran = anyrt.run(
        source=source,
        args={"chat": anyrt.chat},
        effects={"http.post": {"status": 200, "headers": {}, "url": "", "body": "rain"}},
        config={"tone": "dry"},
        runtime={"agent.timezone": "Asia/Tokyo"},
    )
    assert ran.value == ["dry", "09"]
    assert ran.calls("http.post") == [{"url": "https://example.com/news"}]
    (posted,) = anyrt.store.query(anyrt.space, anyrt.chat, "chat_messages")
    assert posted["text"] == "RAIN"
    assert anyrt.replay(ran.trace.path).value == ran.value

    assert "mock_unmatched" in anyrt.run(source=source).error["message"]
    assert "tone" not in anyrt.use("config@v1").list()
    assert anyrt.run(source=main(HAS_STORE), store=False).error


def test_the_daemons_own_runs_have_the_script_and_no_network(anyrt):
    cell = Reply(calls=[("run_cell", {"code": 'http.get("https://example.com")'})])
    anyrt.model.script(cell, "No luck.")
    anyrt.say("Fetch it")
    until(lambda: len(anyrt.model.requests) == 2)
    assert "mock_unmatched" in anyrt.model.requests[1].results[-1]
    assert anyrt.client.run(source=main("return 1")).value == 1


def test_a_program_that_a_run_saved_can_be_run(anyrt):
    draft = {"name": "made", "source": "'Seven.'\ndef main(args):\n    return 7\n"}
    anyrt.use("programs@v1").create_program(anyrt.space, draft)
    assert anyrt.run("made@v1").value == 7


def test_child_runs_signals_and_questions(anyrt, tmp_path):
    anyrt.programs = tmp_path
    child = 'use("runs@v1").signal(args, "done", http.get("https://example.com").text)'
    (tmp_path / "child@v1.py").write_text(main(child))
    parent = main("""
        import time
        runs = use("agent:runs@v1")
        runs.result(runs.start("child@v1", runs.id()))
        time.sleep(86400)
        return [runs.wait("done", 0), runs.ask("Go on?")]
    """)
    page = {"status": 200, "headers": {}, "url": "", "body": "news"}
    effects = {"http.get": page, "sleep": {}, "runs.ask": {"answer": "yes"}}
    assert anyrt.run(source=parent, effects=effects).value == ["news", "yes"]
    del effects["runs.ask"]
    assert "no answer for runs.ask" in anyrt.run(source=parent, effects=effects).error["message"]


def test_each_kind_of_answer(anyrt):
    def ask(text="hi"):
        return anyrt.run(source=ASK, args={"text": text})

    assert "anyrt.model.script" in ask().error["message"]
    steps = {"a": 1}, Reply("Half", cut_off=True), Reply(calls=[("add", {"n": 2})]), Failure(429)
    anyrt.model.script(*steps)
    assert ask().value["parts"] == [{"type": "text", "text": '{"a": 1}'}]
    assert ask().value["stop"] == "length"
    assert ask().value["parts"][0]["args"] == {"n": 2}
    assert "429" in ask().error["message"]
    first = anyrt.model.requests[0]
    assert (first.tier, first.system, first.text) == ("classify", "Be brief.", "hi")

    with pytest.raises(AssertionError, match="no answer for model call 5"):
        ask()
    anyrt.model.default, anyrt.model.context_window = "Fine.", 4096
    assert ask().result.summary["mutations"] == 0
    assert ask("long " * 4000).error["type"] == "ContextOverflow"
