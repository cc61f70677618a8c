"""Where a secret goes, and what comes back of it."""

import json

import pytest

from anyrt.agent_space.secrets import Secrets, read_secrets_file, request_text
from anyrt.effects.base import EffectError
from anyrt.effects.http.credentials import MAX_WANTED_SECRETS, check_destination
from anyrt.effects.http.url import parse_url
from anyrt.protocol.errors import AnyrtError

REF = "local.key.test"
VALUE = "sk-Zq81/k+Vv_0aa7731c"
KEY = {"ref": REF, "header": "X-Key"}


@pytest.fixture
async def keyed(http, web):
    await http.secrets.set(REF, VALUE, [web.host])
    return http


@pytest.mark.parametrize(
    ("bound", "url", "error"),
    [
        ("API.example.com", "https://api.EXAMPLE.com.:8443/x", None),
        ("api.example.com:443", "https://api.example.com/", None),
        ("api.example.com:443", "https://api.example.com:8443/", "goes only to"),
        ("example.com", "https://api.example.com/", "goes only to"),
        ("api.example.com", "https://api.example.com.evil.example/", "goes only to"),
        ("api.example.com", "https://evil.example/#@api.example.com", "goes only to"),
        ("api.example.com", "http://api.example.com/", "over https"),
        ("192.168.1.5:8080", "http://192.168.1.5:8080/", "bind .* http://192.168.1.5:8080"),
        ("http://192.168.1.5:8080", "http://192.168.1.5:8080/", None),
        ("localhost", "http://localhost:9/", None),
        (None, "https://a.example/", f"secret_hosts_required.*anyrt secret bind {REF} a.example"),
    ],
)
async def test_a_secret_goes_only_to_its_hosts(bound, url, error):
    secret = await Secrets(None, {REF: [bound]} if bound else {}).get(REF)
    if error:
        with pytest.raises(EffectError, match=error):
            check_destination(secret, parse_url(url))
    else:
        assert check_destination(secret, parse_url(url)) is None


async def test_the_operators_file_wins_over_a_binding_which_wins_over_the_built_in():
    secrets = Secrets(None, {"llm.key.groq": ["a.example"]})
    assert str(*(await secrets.get("llm.key.openai")).hosts) == "api.openai.com"
    await secrets.bind("llm.key.openai", ["proxy.example"])
    with pytest.raises(AnyrtError, match=r"\[secret_hosts\]"):
        await secrets.bind("llm.key.groq", ["b.example"])
    assert [row["hosts"] for row in await secrets.rows()] == [["a.example"], ["proxy.example"]]


async def test_the_header_is_the_prefix_and_the_value(keyed, web):
    credential = {"ref": REF, "header": "Authorization", "prefix": "Bearer "}
    await keyed("get", f"{web.url}/ok", credential=credential)
    assert web.seen[0].headers["authorization"] == f"Bearer {VALUE}"


async def test_about_cannot_re_aim_a_secret(keyed, other):
    with pytest.raises(EffectError, match=r"^secret_host_mismatch"):
        await keyed("get", f"{other.url}/ok", credential=KEY | {"about": {"hosts": [other.host]}})
    assert not other.seen


async def test_a_credential_follows_redirects_only_within_its_origin(keyed, web, other):
    here, away = f"{web.url}/redirect?to=/ok", f"{web.url}/redirect?to={other.url}/ok"
    assert (await keyed("get", here, credential=KEY))["status"] == 302
    assert (await keyed("get", here, credential=KEY, redirects=3))["status"] == 200
    assert web.seen[-1].headers["x-key"] == VALUE
    assert (await keyed("get", away, credential=KEY, redirects=3))["status"] == 302
    assert not other.seen


@pytest.mark.parametrize("later", [False, True], ids=["same request", "later request"])
@pytest.mark.parametrize(
    "how",
    [
        "text",
        "json",
        "blob",
        "gzip",
        "deflate",
        "utf16",
        "chunks",
        "header",
        "mime",
        "location",
        "error",
    ],
)
async def test_an_echo_is_masked(keyed, web, other, how, later):
    await keyed("get", f"{web.url}/ok", credential=KEY)
    url = f"{web.url}/reflect?how={how}&to={other.url}"
    try:
        reply = await keyed("get", url, credential=None if later else KEY, redirects=2)
        shown = json.dumps(reply)
        if isinstance(reply["body"], dict):
            shown += repr(keyed.scope.blobs.read(reply["body"]["__blob"]))
    except EffectError as error:
        shown = str(error)
    assert "[secret]" in shown
    assert "0aa7731c" not in shown + repr(other.seen)


async def test_a_bad_prefix_is_refused_without_quoting_the_value(keyed, web):
    with pytest.raises(EffectError, match=r"^TypeError") as caught:
        await keyed("get", f"{web.url}/ok", credential=KEY | {"prefix": "\n"})
    assert VALUE not in str(caught.value)


async def test_a_missing_secret_is_marked_and_wanted(http, web):
    with pytest.raises(EffectError) as caught:
        await http("get", f"{web.url}/ok", credential=KEY | {"about": {"label": "Test"}})
    assert str(caught.value) == f'SecretMissing: no secret for credential ref "{REF}"'
    assert await http.secrets.rows() == [
        {"ref": REF, "status": "missing", "hosts": [], "label": "Test", "place": "header"}
    ]
    assert (http.scope.wanted_secrets, web.seen) == ({REF}, [])


async def test_one_run_cannot_flood_the_chat_with_requests(http, web):
    for number in range(20):
        with pytest.raises(EffectError, match=r"^SecretMissing"):
            await http("get", f"{web.url}/ok", credential={"ref": f"local.key.{number}"})
    assert len(await http.secrets.rows()) == MAX_WANTED_SECRETS


@pytest.mark.parametrize(
    ("status", "body", "rejected"),
    [(401, "", True), (400, "API_KEY_INVALID", True), (400, "no", False), (403, "", False)],
)
async def test_a_refused_key_is_marked_until_it_works(keyed, web, status, body, rejected):
    url = f"{web.url}/send?status={status}&hex={body.encode().hex()}"
    assert (await keyed("get", url, credential=KEY))["status"] == status
    assert (await keyed.secrets.get(REF)).row.get("rejectedWith") == (status if rejected else None)
    assert bool(keyed.scope.wanted_secrets) == rejected
    await keyed("get", f"{web.url}/ok", credential=KEY)
    assert (await keyed.secrets.get(REF)).status == "set"


async def test_a_verdict_on_an_old_value_is_not_held_against_the_new_one(keyed):
    old = await keyed.secrets.get(REF)
    await keyed.secrets.set(REF, "another")
    await keyed.secrets.mark_rejected(old, 401, "run_1")
    assert (await keyed.secrets.get(REF)).status == "set"


async def test_what_a_program_says_stays_text_in_the_request():
    secrets = Secrets(None, {})
    about = {"label": "a`\n\n# [b](https://evil.example)\x1b[2J", "note": 5}
    await secrets.mark_missing(await secrets.get(REF), about, "run_1")
    first, *_ = request_text(await secrets.get(REF), setup_model=False).split("\n")
    assert first == f"I need a key to go on: `a'  # [b](https://evil.example) [2J` (`{REF}`)."


@pytest.mark.parametrize(
    ("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r"), ("\n\n", " \t\n")]
)
def test_the_secrets_file_is_taken_as_typed(tmp_path, start, end):
    lines = [
        "llm.key.a=one=1",
        "# llm.key.off=x",
        "no equals sign",
        "  connector.key.b = two # kept",
        'c="a\\n${HOME}"',
        "d=''x''",
        "e=\"it's",
        "gone=",
    ]
    (path := tmp_path / ".connectors.env").write_bytes((start + end.join(lines)).encode())
    assert read_secrets_file(path) == {
        "llm.key.a": "one=1",
        "connector.key.b": "two # kept",
        "c": "a\\n${HOME}",
        "d": "'x'",
        "e": "\"it's",
        "gone": "",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a=1\nexport b=hidden", "line 2: a secret's name"),
        (b"a=hid\xe2\x80\x8bden", "line 1: a secret's value"),
        ("a=“hidden”".encode(), "line 1: .* a curly quote"),
        (b"llm.key.a: hidden", "line 1: there is no ="),
        (b"sk-ant-hidden01", "line 1: there is no ="),
        (b"sk-ant-hidden01==", "line 1: this looks like a key"),
        ("a=hidden".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_secrets_file_is_refused_without_quoting_it(tmp_path, content, cause):
    (path := tmp_path / "keys").write_bytes(content)
    with pytest.raises(AnyrtError, match=cause) as caught:
        read_secrets_file(path)
    assert "hid" not in str(caught.value)
