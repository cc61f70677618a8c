"""What the chat is told of a conversation that failed."""

import pytest

from tests.support.provider import garbage, status

TIER = "llm.tier.codegen"


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


@pytest.mark.parametrize(
    ("answer", "fields", "words"),
    [
        (status(404, "no such model"), {}, "model"),
        (status(503), {}, "again"),
        (status(401), {}, "key"),
        (garbage(), {}, "base_url"),
        (None, {"model": ""}, "Correct that, or run `anyrt init`"),
    ],
)
def test_a_models_failure_is_one_sentence_with_a_next_step(daemon, provider, answer, fields, words):
    daemon.put("agent_config", TIER, {"key": TIER, "value": provider.tier(**fields)})
    provider.default = answer
    message = daemon.ask("hello")
    assert words in message["text"]
    assert "Error" not in message["text"]
    assert message["agent"]["outcome"] == "error"


def test_a_bug_in_the_loop_names_the_run_to_look_at(daemon):
    daemon.deploy({"toolcaller@v1": "def main(args): return 1 / 0"}, "--target", "agent")
    message = daemon.ask("hello")
    run_id = message["agent"]["debugLink"].rpartition("/")[2]
    assert message["text"].endswith(f"`anyrt trace show {run_id}` has the details.")
    assert "ZeroDivisionError" not in message["text"]
    assert "ZeroDivisionError" in daemon.cli("trace", "show", run_id).stdout
