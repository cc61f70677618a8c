import math
import re
from pathlib import Path

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Overlay
from anyrt.settings.load import load_settings

EXAMPLE = Path(__file__).parents[2] / "anybao.toml.example"


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None):
        path = tmp_path / "anybao.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path, flags)

    return load


def test_the_example_holds_the_defaults(load):
    assert load(EXAMPLE.read_text()) == load("")


def test_every_commented_key_of_the_example_is_valid(load):
    lines = EXAMPLE.read_text().splitlines()
    commented = [n for n, line in enumerate(lines) if re.match(r'# ["\w.]+ = ', line)]
    assert len(commented) > 5
    for n in commented:
        load("\n".join([*lines[:n], lines[n][2:], *lines[n + 1 :]]))


def test_a_config_of_the_reference_loads(load, tmp_path):
    settings = load("""
        addr = "http://127.0.0.1:7001/"
        agent = { space = "work", name = "ada", control_port = 0 }
        overlays = { agent = { space = "s.1", invite = "tok" }, team = "s.2" }
        paths.traces = "t"
        traces = { backend = "any", retain_conversations = "never", retain_jobs = "12H" }
        [config]
        "llm.tier.classify" = { provider = "openai-compat", model = "small" }
    """)
    assert settings.addr == "http://127.0.0.1:7001"
    assert settings.overlays == {
        "agent": Overlay(space="s.1", invite="tok"),
        "team": Overlay(space="s.2"),
    }
    assert settings.paths.traces == tmp_path / "t"
    assert (settings.traces.retain_conversations, settings.traces.retain_jobs) == (math.inf, 43200)
    assert settings.config == {"llm.tier.classify": {"provider": "openai-compat", "model": "small"}}


def test_unquoted_dotted_keys_mean_the_same_as_quoted_ones(load):
    quoted = '[config]\n"llm.tier.fast" = {model = "m"}\n"a.b" = 1\n[secret_hosts]\n"k.x" = ["h"]'
    assert load(quoted.replace('"llm.tier.fast"', "llm.tier.fast").replace('"a.b"', "a.b")) == load(
        quoted
    )
    assert load('[config.llm.tier.fast]\nmodel = "m"').config == {"llm.tier.fast": {"model": "m"}}
    several = '[config]\nllm.tier.a = {x = 1}\nn = 1\nllm.tier.b = {x = 2}\n[config."c.d"]\ny = 3'
    assert load(several).config == {
        "llm.tier.a": {"x": 1},
        "llm.tier.b": {"x": 2},
        "n": 1,
        "c.d": {"y": 3},
    }
    assert load('[secret_hosts]\nk.x = ["h"]').secret_hosts == {"k.x": ("h",)}


def test_flags_win_over_the_file(load):
    assert load('agent.name = "file"', {"agent.name": "flag"}).agent.name == "flag"


def test_a_file_saved_on_windows_reads_the_same(load):
    text = '[agent]\nname = "Zoë"\n'
    assert load(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()) == load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[agent]\ncontrol-port = 1", "agent.control-port; did you mean agent.control_port?"),
        ("[limits]\nfuel_per_run = 1", "did you mean limits.fuelPerRun?"),
        ("[Agent]", "unknown key Agent; did you mean agent?"),
        ("control_port = 1", "did you mean agent.control_port?"),
        ('[agent]\naddr = "http://x"', "unknown key agent.addr; did you mean addr?"),
        ("overlays.a = {space = 's', invit = 't'}", "did you mean overlays.a.invite?"),
        ('agent.control_port = "7010"', "agent.control_port: Expected `int`, got `str`"),
        ("agent.control_port = 70000", "agent.control_port: Expected `int` <= 65535"),
        ('traces.retain_jobs = "soon"', "traces.retain_jobs: Expected a time"),
        ('addr = "127.0.0.1:7001"', "addr: expected a URL"),
        ('addr = "http://h"\nstore.url = "sqlite:///x"', "keep one"),
        ('store.url = "postgresql://h/db"', "store.key_file is required"),
        ('api.origins = ["localhost:3000"]', "api.origins: expected"),
        ('store.url = "mysql://h"', "store.url: expected"),
        ("[config]\nday = 2027-01-02", "config.day: JSON cannot hold 2027-01-02"),
        ("[config]\nn = 9007199254740993", "config.n: JSON cannot hold"),
        ("[config]\nn = nan", "config.n: JSON cannot hold"),
        ('[config]\na.b = 1\n"a.b" = 2', "a.b is set twice"),
        ('secret_hosts."a.b" = "h"', "secret_hosts.a.b: Expected `array`"),
        ("overlays.team = 3", "overlays.team: Expected `object`"),
        ('overlays.team = ""', "overlays.team.space: Expected `str` of length"),
        ('paths.data = "a\\u0000"', "paths.data: a path cannot hold NUL"),
        ('addr = "http://a b:1"', "addr: expected a URL"),
        ('addr = "http://h:70000"', "addr: expected a URL"),
        ("[agent\nname = 1", "line 1"),
        ("a = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(AnyrtError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    "line",
    [
        'addr = "http://u:hunter2@h"',
        'addr = "postgresql://u:hunter2@h/db"',
        'store.url = "postgresql://u:a@hunter2@h/db"',
        'store.url = "postgresql://u:a/hunter2@h/db"',
    ],
)
def test_a_password_that_messages_would_show_is_refused_unquoted(load, line):
    with pytest.raises(AnyrtError, match="password") as caught:
        load(f'{line}\nstore.key_file = "k"')
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["u:a?b%40@h/db", "u:p@h/db?user=a@b", "/db?user=a@b"])
def test_a_postgresql_url_is_kept_as_it_is(load, url):
    url = f"postgresql://{url}"
    assert load(f'store = {{url = "{url}", key_file = "k"}}').store.url == url


def test_a_tilde_that_names_no_user_is_a_folder(load, tmp_path):
    assert load('paths.data = "~no-such-user/x"').paths.data == tmp_path / "~no-such-user/x"


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(AnyrtError, match="cannot read"):
        load_settings(tmp_path / "absent.toml")
