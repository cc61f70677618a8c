"""`anyrt init` and `anyrt doctor` learn what they can of a model, and try it with a tool call."""

import json
import tomllib

import click
import pytest
import tomlkit
from click.testing import CliRunner

from anyrt.cli import init
from anyrt.daemon.model_choice import Choice, write_choice
from anyrt.effects.http.url import parse_url
from anyrt.settings.load import load_settings
from tests.support.daemon import cli, write_settings
from tests.support.provider import cell, say, status

TIER = "llm.tier.codegen"
SAVE = """
def main(args):
    return use("agent:memory@v1").memory().save_with_dedup({"category": "fact", **args})["action"]
"""


def written(folder):
    return tomllib.loads((folder / "anybao.toml").read_text())["config"]


def set_up(folder, url, *options):
    return cli("init", "--provider", "local", "--base-url", url, *options, folder=folder)


def test_ollama_is_recognised_and_its_window_is_read_once_the_model_is_loaded(tmp_path, provider):
    def loading(window):
        def step(request):
            provider.pages["/api/ps"] = {"models": [{"name": "q:latest", "context_length": window}]}
            return say("42") if request.results else cell("6 * 7")

        return step

    write_settings(tmp_path)
    provider.pages["/v1/models"] = {"data": [{"id": "q:latest", "owned_by": "library"}]}
    provider.default = loading(8192)
    done = set_up(tmp_path, f"http://{provider.host}")  # with no /v1 and no model
    assert "q:latest answered and called a tool" in done.stdout, done.stderr
    assert "8,192 tokens" in done.stdout and "OLLAMA_CONTEXT_LENGTH" in done.stdout
    row = {"provider": "openai-compat", "model": "q:latest", "backend": "ollama"}
    row |= {"base_url": f"http://{provider.host}/v1", "traits": {"context_window": 8192}}
    assert written(tmp_path) == {TIER: row}
    first, second = provider.requests
    assert first.body["tools"][0]["function"]["name"] == "run_cell"
    assert second.results == ["42"]

    provider.script(say("It may miss once."))
    provider.default = loading(4096)
    report = cli("doctor", folder=tmp_path)
    assert report.returncode == 1
    assert "is 4,096 tokens, but llm.tier.codegen counts on 8,192" in report.stdout
    assert "called a tool" in report.stdout


def test_an_address_as_azure_shows_it_keeps_its_api_version(tmp_path, provider):
    provider.script(cell("6 * 7"), tier="openai")
    write_settings(tmp_path)
    path = "/openai/deployments/d/chat/completions?api-version=2025-01-01-preview"
    options = "--provider", "azure", "--base-url", f"http://{provider.host}{path}", "--model", "d"
    done = cli("init", *options, folder=tmp_path, input="a-key-for-the-test")
    assert "called a tool" in done.stdout, done.stderr
    assert {(r.path, r.headers["api-key"]) for r in provider.requests} == {
        (path, "a-key-for-the-test")
    }


def test_a_server_that_refuses_tools_gets_them_in_the_text(tmp_path, provider):
    def answer(request):
        if "tools" in request.body:
            return status(400, "m does not support tools")
        return say("```run_cell\n6 * 7\n```")

    provider.default = answer
    write_settings(tmp_path, provider.toml("openai-compat"))
    report = cli("doctor", folder=tmp_path)
    assert report.returncode == 1 and '"fenced"' in report.stdout
    done = set_up(tmp_path, f"http://{provider.host}/codegen/v1", "--model", "m")
    assert "called a tool" in done.stdout and "llm.tier.classify keeps a model" in done.stdout
    assert written(tmp_path)[TIER]["traits"] == {"tool_mode": "fenced"}


def test_doctor_tries_the_fallback_and_the_other_tiers(tmp_path, provider):
    rows = {
        "codegen": provider.tier(fallback="spare"),
        "spare": provider.tier("spare", fallback="unset"),
        "classify": provider.tier("classify"),
        "same": provider.tier("classify"),
    }
    config = {f"llm.tier.{name}": row for name, row in rows.items()}
    write_settings(tmp_path, tomlkit.dumps({"http": {"allow": [provider.host]}, "config": config}))
    provider.script(cell("6 * 7"), say("42"))
    provider.script(status(400, "no such option"), tier="spare")
    report = cli("doctor", folder=tmp_path)
    main, spare, unset, classify = (x for x in report.stdout.splitlines() if x[6:11] == "model")
    assert main.startswith("ok") and classify.startswith("ok    model   llm.tier.classify: ")
    assert spare.startswith("FAIL") and "`options` of llm.tier.spare" in spare
    assert unset.startswith("FAIL  model   llm.tier.unset")
    assert report.returncode == 1


def test_a_missing_or_unknown_model_gets_the_servers_list(tmp_path, provider):
    provider.pages["/v1/models"] = {"data": [{"id": "big\x1b[2J"}, {"id": "small"}]}
    url = f"http://{provider.host}/v1"
    assert "the server has big [2J, small" in set_up(tmp_path, url).stderr
    assert list(tmp_path.iterdir()) == []
    provider.default = status(404, "model 'smal' not found")
    assert "has small, big" in set_up(tmp_path, url, "--model", "smal").stderr


def test_one_model_serves_the_memory_too_also_after_an_earlier_init(start_daemon, provider):
    old = f'{{provider = "anthropic", model = "old", base_url = "http://{provider.host}/old"}}'
    tiers = "".join(f'"llm.tier.{name}" = {old}\n' for name in ("codegen", "classify", "vision"))
    daemon = start_daemon(f'http.allow = ["{provider.host}"]\n[config]\n{tiers}')
    windows = [{"id": "new", "context_length": 90_000}, {"id": "small", "context_length": 9000}]
    provider.pages["/codegen/v1/models"] = {"data": windows}
    done = set_up(daemon.folder, f"http://{provider.host}/codegen/v1", "--model", "new")
    assert done.returncode == 0 and "did not call the tool" in done.stdout
    assert list(written(daemon.folder)) == [TIER]

    provider.script(say(json.dumps({"action": "create"})))
    for context in "Ada keeps bees", "Ada sells honey":
        assert daemon.value(SAVE, args={"context": context}) == "create"
    assert "Ada sells honey" in provider.requests[-1].text
    assert {request.body["model"] for request in provider.requests} == {"new"}

    source = 'main = lambda args: use("agent:config@v1").set_model("llm.tier.classify", "small")'
    changed = {"model": "small", "traits": {"context_window": 9000}}
    assert daemon.value(source)["value"] == written(daemon.folder)[TIER] | changed


@pytest.mark.parametrize(
    ("url", "model", "kept"),
    [
        ("http://a:1", "m", {"headers", "options"}),
        ("http://a:1", "other", {"headers"}),
        ("http://b:1", "m", set()),
    ],
)
def test_what_the_user_added_to_the_tier_stays_where_it_still_applies(tmp_path, url, model, kept):
    added = {"headers": {"x-team": "a"}, "options": {"stop": [{"a": 1}]}}
    old = Choice("openai-responses", parse_url("http://a:1"), "m", added).row
    write_choice(tmp_path / "a.toml", Choice("local", parse_url(url), model).keeping(old), None)
    row = load_settings(tmp_path / "a.toml").config[TIER]
    assert row.keys() - {"provider", "model", "base_url"} == kept
    assert all(row[key] == added[key] for key in kept)
    assert (row["provider"] == "openai-responses") == bool(kept)


@pytest.mark.parametrize(
    ("typed", "chosen"),
    [("2", "m-1"), ("", "usual"), ("m-9\n3", "m-92"), ("m-\nm-", "m-"), ("else", "else")],
)
def test_a_model_is_chosen_by_number_or_name(typed, chosen):
    @click.command()
    def choose():
        names = [f"m-{n}" for n in range(100) if n != 9]
        click.echo(init._ask_model(init._Questions(scripted=False), names, "usual"))

    assert CliRunner().invoke(choose, input=f"{typed}\n").stdout.split()[-1] == chosen
