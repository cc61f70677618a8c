"""A key that was pasted badly, or in the wrong place, is refused and shown nowhere."""

import json
import subprocess

import pytest

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.effects.base import EffectError
from anyrt.protocol.errors import AnyrtError
from tests.support.daemon import ANYRT, cli, write_settings

TAIL = "Zq81kVv0aa7731cX9"
KEY = f"sk-ant-api03-{TAIL}"
TIER = {"provider": "anthropic", "model": "m", "base_url": "https://a.example"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (f"“{KEY}”", "character 1 is a curly quote"),
        (f"{KEY}’", "curly quote"),
        (KEY.replace("-", "–"), "character 3 is a typographic dash"),
        (f"{KEY}\u200b", "invisible"),
        (f"{KEY}…", "ellipsis"),
        (f"{KEY}é", "not ASCII"),
        (f'"{KEY}"', "without the quotes"),
    ],
)
def test_a_badly_pasted_value_is_refused(daemon, value, cause):
    reply = daemon.control.put("/secrets/local.key.a", json={"value": value})
    assert (reply.status_code, cause in reply.text, TAIL in reply.text) == (400, True, False)
    assert not daemon.records("agent_secrets", filter={"id": "local.key.a"})


def test_one_that_another_client_stored_is_not_sent(daemon, web):
    daemon.put("agent_secrets", "local.key.b", {"value": f"“{KEY}”", "hosts": [web.host]})
    source = f"def main(args): http.get('{web.url}/ok', credential={{'ref': 'local.key.b'}})"
    message = daemon.run(source)["error"]["message"]
    assert message.startswith("secret_invalid")
    assert ("curly quote" in message, TAIL in message) == (True, False)


@pytest.mark.parametrize(
    "key",
    [
        KEY,
        "sk-test-0aa7731c",
        f"llm.key.{KEY}",
        f"gsk_{TAIL}",
        f"hf_{TAIL}",
        f"AIzaSy{TAIL}",
        f"123456789:AAH{TAIL}",
        "0aa7731c" * 4,
        f"{'0aa7731c' * 4}.{TAIL}",
        "0aa7731c-1234-4abc-9def-0123456789ab",
    ],
)
async def test_a_key_is_no_name(http, web, key):
    with pytest.raises(EffectError, match=r"^TypeError: .*looks like a key") as as_ref:
        await http("get", f"{web.url}/ok", credential={"ref": key})
    with pytest.raises(AnyrtError, match="looks like a key") as in_config:
        AgentConfig(None).check({"llm.tier.codegen": TIER | {"api_key_ref": key}})
    assert "0aa7731c" not in f"{as_ref.value} {in_config.value}"
    assert (await http.secrets.rows(), http.scope.wanted_secrets) == ([], set())


@pytest.mark.parametrize(
    "name",
    [
        "github",
        "hf_api_token",
        "xai-production",
        "github_pat_work_repo",
        "myCompanyInternalApiToken2",
        "connector.key.sk-telecom",
        "llm.key.x7k2m9q4w8e1r5t3.endpoints.example",
        "local.key.0aa7731c0aa7731c0aa7731c0aa7731c",
    ],
)
async def test_a_name_is_no_key(name):
    await (secrets := Secrets(None, {})).set(name, "x")
    assert (await secrets.get(name)).status == "set"


@pytest.mark.parametrize(
    ("args", "typed", "cause"),
    [
        (["secret", "set", KEY], "x", "looks like a key"),
        (["secret", "set", "a.key", "--host", KEY], "x", "looks like a key"),
        (["secret", "remove", KEY], "", "looks like a key"),
        (["secret", "set", "a.key"], f"“{KEY}”\n", "curly quote"),
        (["config", "set", "llm.tier.x", json.dumps({"api_key_ref": KEY})], "", "looks like a key"),
        (["config", "set", "llm.tier.x", json.dumps({"api_key": KEY})], "", "holds no keys"),
    ],
)
def test_a_command_refuses_it_and_keeps_it_nowhere(daemon, args, typed, cause):
    done = daemon.cli(*args, input=typed)
    assert (done.returncode, cause in done.stderr) == (1, True)
    kept = [daemon.records("agent_config"), daemon.control.get("/secrets").json(), daemon.log]
    assert TAIL.lower() not in f"{done.stdout} {done.stderr} {kept}".lower()


def test_the_daemon_does_not_start_with_a_key_in_its_config(tmp_path):
    write_settings(tmp_path, f'config."llm.tier.codegen" = {{ api_key_ref = "{KEY}" }}')
    done = cli("serve", folder=tmp_path)
    assert "api_key_ref of llm.tier.codegen: this looks like a key" in done.stderr
    assert TAIL not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("line", "cause"), [('"$@" <&-', "no value was given"), ('printf "\\377a" | "$@"', "not UTF-8")]
)
def test_standard_input_that_holds_no_key_gets_one_line(daemon, line, cause):
    command = ["sh", "-c", line, "sh", ANYRT, "secret", "set", "a.key"]
    done = subprocess.run(command, cwd=daemon.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True)


@pytest.mark.parametrize("model", ["pplx-70b-online", "xai-grok-4-fast", "hf_llama3_8b"])
def test_a_models_name_is_no_key(model):
    AgentConfig(None).check({"llm.tier.codegen": TIER | {"model": model}})


def test_a_row_that_is_named_after_a_key_is_never_shown_whole(daemon):
    def listed():
        return [row["ref"] for row in daemon.control.get("/secrets").json() if "sk-" in row["ref"]]

    daemon.put("agent_secrets", KEY, {"value": "x"})
    assert listed() == ["sk-ant…"]
    assert daemon.cli("secret", "remove", KEY).stdout == "sk-ant… is removed\n"
    assert listed() == []
