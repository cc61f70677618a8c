"""A mask neither gives a secret away nor changes other text."""

import base64
import html
import json
import random
from urllib.parse import quote, quote_plus, unquote

import pytest

REF = "local.key.test"
VALUE = 'a+b&c/Zq81 <k>"v\\0aa7731c%'
BEARER = {"ref": REF, "prefix": "Bearer "}
HEADER = {"ref": REF, "header": "X-Key"}
PIN = "482913"
PINS = [f"{number:06}" for number in range(480_000, 485_000)]


def mixed(text, *spellings):
    choose = random.Random(1).choice
    return "".join(choose(spellings)(char) for char in text)


def as_json(text):
    return mixed(
        text,
        lambda c: json.dumps(c)[1:-1],
        lambda c: f"\\u{ord(c):04x}",
        lambda c: f"\\u{ord(c):04X}",
    )


async def said(http, web, words, **keywords):
    """The bytes that a program gets when the server answers with `words`."""
    web.words = words if isinstance(words, bytes) else words.encode()
    reply = await http("get", f"{web.url}/say", **keywords)
    ref = reply["body"] if isinstance(reply["body"], dict) else reply.get("blob")
    return http.scope.blobs.read(ref["__blob"]) if ref else reply["body"].encode()


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: json.dumps(text)[1:-1].replace("+", "\\u002B").replace("&", "\\u0026"),
        as_json,
        lambda text: json.dumps(as_json(text))[1:-1],
        lambda text: mixed(text, str, lambda c: f"%{ord(c):02x}", lambda c: f"%{ord(c):02X}"),
        lambda text: quote(quote(text)),
        quote_plus,
        html.escape,
        lambda text: html.escape(html.escape(text)),
        lambda text: mixed(text, lambda c: f"&#{ord(c):04};", lambda c: f"&#X{ord(c):X};"),
        lambda text: text.replace("+", "&plus;").replace("/", "&sol;").replace("<", "&LT"),
        lambda text: repr(text)[1:-1],
        lambda text: text.encode().hex(),
    ],
)
@pytest.mark.parametrize("charset", ["utf-8", "utf-16-be", "utf-32-le"])
async def test_each_spelling_of_an_echo_is_masked(http, web, spell, charset):
    await http.secrets.set(REF, VALUE, [web.host])
    words = f"é({spell(VALUE)})".encode(charset)
    got = await said(http, web, words, credential=HEADER, params={"type": "a/b"})
    assert got.decode(charset) == "é([secret])"


@pytest.mark.parametrize("before", ["", "a", "ab"])
async def test_an_echo_in_base64_is_masked(http, web, before):
    await http.secrets.set(REF, VALUE, [web.host])
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        words = encode(f"{before}{VALUE}!".encode())
        assert len(await said(http, web, words, credential=HEADER)) <= len("....[secret]....")


async def test_the_longest_value_is_masked_but_not_a_sibling_that_starts_alike(http, web):
    value = base64.b64encode(random.Random(1).randbytes(12_288)).decode()
    await http.secrets.set(REF, value, [web.host])
    words = f"{as_json(value)} {quote(value)} {value[:-1]}."
    got = await said(http, web, words, credential=HEADER)
    assert got.decode() == f"[secret] [secret] {value[:-1]}."


async def test_a_reply_that_is_made_to_be_slow_to_search_is_not(http, web):
    await http.secrets.set(REF, "\\" * 30 + "%x", [web.host])
    words = b"\\" * 2**20 + b"%25" * 2**18 + b"&amp;" * 2**18
    assert await said(http, web, words, credential=HEADER) == words


async def test_a_key_that_was_never_sent_or_has_been_replaced_is_masked(http, web):
    await http("get", f"{web.url}/ok")
    await http.secrets.set(REF, VALUE, [web.host])
    http.scope.run_id = "run_2"
    assert await said(http, web, VALUE) == b"[secret]"
    await http("get", f"{web.url}/ok", credential=HEADER)
    await http.secrets.set(REF, "another", [web.host])
    http.scope.run_id = "run_3"
    assert await said(http, web, VALUE) == b"[secret]"


@pytest.mark.parametrize("value", [PIN, VALUE])
async def test_an_unbound_hosts_reply_is_never_touched(http, web, other, value):
    await http.secrets.set(REF, value, [web.host])
    await http("get", f"{web.url}/ok", credential=BEARER)
    body = " ".join([*PINS, f"Bearer {value}"])
    assert (await http("post", f"{other.url}/mirror", body=body))["body"] == body
    url = f"{other.url}/ok?q={quote(value, safe='')}"
    assert unquote((await http("get", url))["url"]) == unquote(url)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("credential", [None, BEARER, HEADER])
@pytest.mark.parametrize(
    ("value", "guesses"), [(PIN, PINS), ("password1234", ["password123", "password1234"])]
)
async def test_a_bound_host_that_echoes_picks_out_no_guess(
    http, web, status, credential, value, guesses
):
    await http.secrets.set(REF, value, [web.host])
    body = json.dumps(guesses)
    url = f"{web.url}/mirror?status={status}"
    assert (await http("post", url, body=body, credential=credential))["body"] == body


@pytest.mark.parametrize(("credential", "before"), [(BEARER, "Bearer "), (HEADER, "X_KEY=")])
async def test_a_short_key_is_masked_in_its_header_and_so_are_guesses_dressed_as_it(
    http, web, credential, before
):
    await http.secrets.set(REF, PIN, [web.host])
    url = f"{web.url}/mirror?headers=1"
    got = (await http("post", url, body=f"{before}000000", credential=credential))["body"]
    assert (PIN in got, got.count("[secret]"), got[-6:]) == (False, 1, "000000")
    body = ";".join(before + pin for pin in PINS)
    got = (await http("post", url, body=body, credential=credential))["body"]
    assert PIN not in got
    assert got.endswith(";".join([f"{before}[secret]"] * len(PINS)))


async def test_a_short_key_that_an_error_quotes_is_masked(http, web):
    await http.secrets.set(REF, "hunter2", [web.host])
    keywords = {"credential": BEARER, "params": {"status": 403}}
    assert await said(http, web, "no key hunter2", **keywords) == b"no key [secret]"


@pytest.mark.parametrize("value", ["hunter2", "a+b&cde", "xKqPzWrm"])
async def test_a_short_key_that_is_no_word_is_masked_wherever_it_stands(http, web, value):
    await http.secrets.set(REF, value, [web.host])
    got = await said(http, web, f'{{"token": "{as_json(value)}"}}', credential=BEARER)
    assert json.loads(got) == {"token": "[secret]"}


@pytest.mark.parametrize(
    ("value", "words", "status"),
    [
        ("ollama", "run ollama pull", 200),
        ("ollama", "no such model; run ollama pull", 404),
        ("ollama", 'OpenAI(api_key="ollama") sends Bearer tokens', 200),
        ("x", "Bearer xyz", 200),
        ("lm-studio", "open lm-studio", 200),
        ("sk-no-key-required", "the key is sk-no-key-required", 200),
        (PIN, f"order {PIN} has shipped", 200),
    ],
)
async def test_text_that_holds_a_plain_key_by_chance_is_left(http, web, value, words, status):
    await http.secrets.set(REF, value, [web.host])
    got = await said(http, web, words, credential=BEARER, params={"status": status})
    assert got.decode() == words
