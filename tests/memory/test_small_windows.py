"""The jobs against a model with a small window, or one that is cut off."""

import json

import pytest

from anyrt.testing import Failure, Reply, anyrt, anyrt_sandbox  # noqa: F401 - fixtures
from tests.support.guest import main

PROSE, CHINESE, CODE = "The tide comes in. ", "潮水涨了又退。", "x[0]={1:(2,3)};"


class Agent:
    def __init__(self, harness):
        self.harness, self.model, self.store = harness, harness.model, harness.store
        self.where = {"space": harness.space, "chatId": harness.chat}

    def do(self, body, **args):
        source = main(f'c, space, chat = use("any@v1"), args["space"], args["chatId"]\n{body}')
        return self.harness.run(source=source, args=self.where | args).value

    def talk(self, *replies, asked="question"):
        turns = [{"userText": f"{asked} <{n}>", "replies": [r]} for n, r in enumerate(replies)]
        self.do('for turn in args["turns"]: c.append_turn(space, chat, turn)', turns=turns)

    def job(self, name, **options):
        return self.harness.run(f"{name}@v1", self.where, **options).value

    def summaries(self):
        chunks = self.do('return use("history@v1").chunks_at_level(c, space, chat, 1, 99)')
        return [chunk["summary"] for chunk in reversed(chunks)]

    def serve(self, window, answer):
        """Answer as a server whose tokenizer gives a token to each sign and Chinese character."""
        self.served, self.refused = [], []

        def step(request):
            text = request.system + request.text
            plain = sum(c.isascii() and (c.isalpha() or c == " ") for c in text)
            if plain // 4 + len(text) - plain + request.body["max_tokens"] > window:
                self.refused.append(request)
                return Failure(400, "maximum context length exceeded")
            self.served.append(request)
            return answer

        self.model.default = step


@pytest.fixture
def agent(anyrt):  # noqa: F811
    return Agent(anyrt)


@pytest.mark.parametrize(
    ("stated", "real", "text"),
    [(8192, 8192, PROSE), (4096, 4096, CHINESE), (4096, 4096, CODE), (128_000, 4096, PROSE)],
    ids=["prose", "chinese", "code", "smaller than stated"],
)
def test_rollup_sums_up_long_turns_in_pieces(agent, stated, real, text):
    agent.model.context_window = stated
    agent.serve(real, "A summary.")
    agent.talk(*[(text * 4500)[:4500]] * 10)
    assert agent.job("rollup") == {"created": 1, "byLevel": {"1": 1}}
    *pieces, last = agent.served
    asked = [turn["message"] for piece in pieces for turn in json.loads(piece.text)]
    assert asked == [f"question <{n}>" for n in range(10)]
    assert json.loads(last.text) == ["A summary."] * len(pieces)
    if stated == real and text != CODE:
        assert agent.refused == []


def test_every_job_fits_a_giant_turn_and_dense_memories(agent):
    agent.model.context_window = 4096
    agent.talk(CHINESE * 5000, asked=CHINESE * 5000)
    notes = [f"tide {n} {CHINESE * 70}" for n in range(9)]
    add = 'return [use("memory@v1").memory().add("fact", n, body=n)["itemId"] for n in args["n"]]'
    ids = agent.do(add, n=notes)
    edges = [{"to": each, "type": "relates_to"} for each in ids]
    verdict = {"action": "create", "items": [], "edges": edges, "tags": [], "contradictions": []}
    agent.serve(4096, verdict)

    assert agent.job("extraction")["scanned"] == 1
    assert json.loads(agent.served[0].text)["message"].endswith("<0>")
    assert agent.job("linkgen") == {"swept": 9, "linked": 27, "errors": 0}
    assert agent.job("evolution")["swept"] == 9
    assert agent.do('return use("reflection@v1").main({**args, "minAgeDays": 0})')["swept"] == 9
    save = 'return use("memory@v1").memory().save_with_dedup({"category": "x", "context": "tide"})'
    assert agent.do(save)["action"] == "create"
    assert {note["id"] for note in json.loads(agent.served[-1].text)["existing"]} < set(ids)
    assert agent.refused == []

    shown = agent.do('return use("history@v1").window(c, space, chat, 1000)')["messages"]
    assert sum(len(message["parts"][0]["text"]) for message in shown) < 550
    plan = 'return use("autorecall@v1").plan(c, space, "tide", 1, {"token_budget": 700})'
    assert len(agent.do(plan)["injected"]) == 1


def test_a_cut_off_answer_is_never_kept_and_one_batch_holds_up_no_others(agent):
    agent.talk(*["Yes."] * 10, asked="awkward")
    agent.talk(*["No."] * 10)
    agent.model.default = Reply('{"items": []} They spoke of', cut_off=True)
    assert agent.job("extraction")["scanned"] == 0
    for _ in range(4):
        assert "cut off" in agent.job("rollup")["error"]
    assert agent.summaries() == []

    cut_off = agent.model.default
    agent.model.default = lambda request: cut_off if "awkward" in request.text else "Whole."
    assert agent.job("rollup")["created"] == 2
    excerpts, summary = agent.summaries()
    assert "awkward <0> | awkward <1>" in excerpts and summary == "Whole."


def test_a_malformed_tier_does_not_fail_the_run(agent):
    agent.talk("Yes.")
    assert (
        "provider" in agent.job("extraction", config={"llm.tier.classify": {"model": "m"}})["error"]
    )
