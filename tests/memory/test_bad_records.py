"""What would corrupt a memory, or stop the window or a job for good, is refused at the door."""

import pytest

CODE = "try:\n    {}\nexcept c.AnyError as error:\n    return error.code"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"tags": "hobby"}, "request.invalid_field"),
        ({"confidence": "high"}, "request.invalid_field"),
        ({"edges": ["someone"]}, "request.invalid_field"),
        ({"validFrom": "last week"}, "request.invalid_field"),
        ({"mood": "odd"}, "request.unknown_field"),
    ],
)
@pytest.mark.parametrize("context", ["Ada keeps bees", "Ada sells honey"])
def test_a_bad_candidate_is_refused_before_a_merge_or_a_model_call(
    agent, provider, context, fields, code
):
    agent.remember("Ada keeps bees")
    before = agent.items()
    candidate = {"category": "fact", "context": context, **fields}
    assert agent.do(CODE.format('m.save_with_dedup(args["it"], r)'), it=candidate) == code
    assert (agent.items(), provider.requests) == (before, [])


def test_none_in_a_candidate_means_not_given(agent):
    (old,) = agent.remember("Ada keeps bees", body="Two hives")
    candidate = {"category": "fact", "context": "Ada keeps bees", "body": None, "confidence": None}
    assert agent.do('return m.save_with_dedup(args["it"], r)', it=candidate)["mergedInto"] == old
    assert agent.items()[old]["body"] == "Two hives"


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ('c.append_turn(home, chat, {"replies": [{"text": "hi"}]})', "request.invalid_field"),
        ('c.create_chunk(home, chat, {"level": 1, "summary": "s"})', "request.missing_field"),
    ],
)
def test_the_log_takes_nothing_that_the_window_could_not_show(agent, call, code):
    assert agent.do(CODE.format(call)) == code


def test_a_write_to_a_deleted_memory_is_left_out_of_the_count(agent):
    kept, gone = agent.remember("one", "two")
    body = """
        m.delete(args["ids"][1])
        changes = dict.fromkeys(args["ids"], {"salience": 1})
        return use("agent:jobs@v1").Brain(c).write("agent_memory_items", changes)
    """
    assert agent.do(body, ids=[kept, gone]) == 1
