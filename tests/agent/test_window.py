"""Whatever a conversation held, its request is well paired and fits. The module is pure."""

from importlib import import_module

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.provider_wire import blocks, fault

Window = import_module("programs.toolcaller@v1.window").Window
LLM = import_module("programs.llm@v1.sizes")
render = import_module("programs.llm@v1.openai").request
SETTINGS = {"backend": "generic", "model": "m", "stream": False}
TOOLS = [{"name": "run_cell", "input_schema": {}}]

texts = st.builds(
    str.__mul__, st.sampled_from(["a", "語", "word "]), st.sampled_from([1, 50, 3000, 40_000])
)
calls = st.tuples(st.sampled_from(["a", "b", "a_1", "a_2"]), texts, texts)
steps = st.one_of(
    st.lists(texts, min_size=1, max_size=1),
    st.lists(calls, min_size=1, max_size=3),
    st.just([("a", "1", "1")] * 150),
    st.just(["hello"] * 150),
)


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "text": text}]}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    window=st.sampled_from([1024, 4096, 32_000]),
    system=texts,
    history=st.lists(st.tuples(texts, texts), max_size=4),
    asked=texts,
    script=st.lists(steps, max_size=8),
)
def test_requests_are_paired_and_fit(window, system, history, asked, script):
    roles = ("user", "assistant")
    talk = Window(LLM, system, [m for pair in history for m in map(message, roles, pair)], set())
    talk.add_text(f"?{asked}")
    for step in [[], *script]:
        if step and isinstance(step[0], tuple):
            call = {"type": "tool_call", "name": "run_cell"}
            parts = [call | {"id": id_, "args": {"code": code}} for id_, code, _ in step]
            talk.add({"role": "assistant", "parts": parts})
            talk.add_results([(result, False) for _, _, result in step])
        else:
            for text in step:
                talk.add_text(text)
        prompt, messages, limit = talk.request({"context_window": window, "max_output": 500})
        body = render(SETTINGS | {"max_tokens": limit}, messages, prompt, TOOLS)
        assert fault(body) is None
        assert sum(len(block[3].encode()) for block in blocks(body)) / 4 + limit <= window
        assert any(block[3].startswith("?") for block in blocks(body))


def test_history_goes_before_the_current_task_and_stays_gone():
    history = [message(role, f"{n} " * 200) for n in range(20) for role in ("user", "assistant")]
    talk = Window(LLM, "Be brief.", history, set())
    talk.add_text("task " * 400)
    traits = {"context_window": 4096, "max_output": 500}
    first = talk.request(traits)[1]
    assert first == [*history[-len(first) + 1 :], message("user", "task " * 400)]
    assert 1 < len(first) < 40
    talk.add_text("more")
    assert talk.request(traits)[1][:-1] == first
