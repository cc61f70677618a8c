"""The pure parts: rules, grants, links, and text that cannot hide."""

import pytest

from anyrt.effects.http.links import urls_in
from anyrt.effects.http.permits import need_for, rule_for
from anyrt.effects.http.preview import preview
from anyrt.effects.http.request import Options
from anyrt.effects.http.url import parse_url
from anyrt.permissions import wording
from anyrt.permissions.grants import configured
from anyrt.permissions.needs import Grant, Need, holds
from anyrt.permissions.rules import ToolRule, parse_rule
from anyrt.protocol.errors import AnyrtError
from anyrt.traces.records import Confined


def needed(request):
    method, url = request.split()
    return rule_for(method, parse_url(url), {}, b"")


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("read example.com", "HEAD https://EXAMPLE.com./a", "POST https://example.com/"),
        ("read example.com", "GET https://example.com:8443/", "GET http://example.com/"),
        ("write Example.COM.", "DELETE https://example.com/", "GET https://www.example.com/"),
        ("write example.com", "GET https://example.com/", "GET https://example.com.evil.test/"),
        ("read *.example.com", "GET https://a.b.example.com/", "GET https://notexample.com/"),
        ("read *.example.com", "GET https://www.example.com/", "GET https://example.com/"),
        ("read example.com:443", "GET https://example.com/", "GET https://example.com:444/"),
        ("read http://example.com", "GET https://example.com/", "GET http://example.org/"),
        ("read http://example.com:80", "GET http://example.com/", "GET http://example.com:81/"),
        ("read bücher.test", "GET https://xn--bcher-kva.test/", "GET https://bucher.test/"),
        ("read apple.test", "GET https://ａｐｐｌｅ.test/", "GET https://аpple.test/"),
        ("read 127.0.0.1:81", "GET http://127.0.0.1:81/", "GET http://127.0.0.1/"),
        ("read 192.0.2.1", "GET https://192.0.2.1/", "GET https://3221225985/"),
        ("read [2001:DB8:0::1]", "GET https://[2001:db8::1]/", "GET https://[2001:db8::2]/"),
        ("read *.2.1", "GET https://a.2.1/", "GET https://192.0.2.1/"),
        ("read *", "GET http://anything.test:81/", "PUT https://anything.test/"),
    ],
)
def test_what_a_rule_covers(rule, allowed, refused):
    parsed = parse_rule(rule)
    assert parsed.covers(needed(allowed))
    assert not parsed.covers(needed(refused))
    assert parse_rule(str(parsed)) == parsed
    assert parse_rule(str(needed(allowed))) == needed(allowed)


def test_only_a_star_covers_all_kinds():
    tool = ToolRule("github.list_issues")
    rules = ["*", "mcp github.*", "mcp *", "mcp gitlab.*", "write *"]
    assert [parse_rule(rule).covers(tool) for rule in rules] == [True, True, True, False, False]
    assert [rule for rule in rules if parse_rule(rule).covers(None)] == ["*"]


@pytest.mark.parametrize(
    "entry",
    ["example.com", "get example.com", "read", "read a b", "read example.com/path", "read a*.com",
     "read *.192.0.2.1", "read ftp://example.com", "read u@example.com", "read x.com:99999",
     "mcp github", "mcp [a].b", ""],
)  # fmt: skip
def test_a_bad_entry_is_named(entry):
    with pytest.raises(AnyrtError, match=r"permissions\.allow: '.*' is not a (rule|host)"):
        configured([entry])


def test_a_programs_grant_lapses_when_its_code_is_rewritten_and_the_chats_does_not():
    run = Confined(why="parent", holders=("chat", "program:a@v1"), written_at=20)
    grants = [("program:a@v1", 20), ("program:a@v1", 19), ("program:b@v1", 20), ("chat", 1)]
    held = [holds(Grant(rule="*", holder=holder, at=at), run) for holder, at in grants]
    assert held == [True, False, False, True]


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("Read https://example.com/a?b=1.", "https://example.com/a?b=1"),
        ("(see https://example.com/a), ok?", "https://example.com/a"),
        ("https://example.com/wiki/Go_(game)!", "https://example.com/wiki/Go_(game)"),
        ("[the post](https://example.com/a_(b))", "https://example.com/a_(b)"),
        ("[https://example.com/a](https://example.com/b)", "https://example.com/b"),
        ("<https://example.com/a> or", "https://example.com/a"),
        ("**https://example.com/a**", "https://example.com/a"),
        ("`HTTPS://Example.com`", "https://example.com/"),
        ("this:https://example.com/a#top", "https://example.com/a"),
        ("https://example.com/a\\_b?c=1&amp;d=2", "https://example.com/a_b?c=1&d=2"),
        ("https://example.com/?a=1&copy=2.", "https://example.com/?a=1&copy=2"),
        ("看这个https://example.com/新闻。谢谢", "https://example.com/新闻"),
        ("what is on example.com?", "https://example.com/"),
        ("(www.example.com/blog)", "http://www.example.com/blog"),
        ("localhost:8080/status", "http://localhost:8080/status"),
    ],
)
def test_a_link_is_found_as_people_paste_it(text, url):
    assert parse_url(url) in urls_in(text)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("https://example.com/abc", "https://example.com/ab"),
        ("https://example.com/a", "https://example.com/"),
        ("https://example.com/a", "http://example.com/a"),
        ("https://example.com.au", "https://example.com/"),
        ("ann@example.com", "https://example.com/"),
        ("https://example.com/?next=https://other.test/", "https://other.test/"),
        ("https://example.com@other.test/", "https://other.test/"),
    ],
)
def test_nothing_else_is_taken_for_that_link(text, url):
    assert parse_url(url) not in urls_in(text)


def test_no_character_of_a_program_can_hide_or_leave_its_margin():
    hidden = "\r\x1b\x85\u2028\u202e\u200b\u3164\ufe0f\U000e0041\U000e0100⟨"
    shown = wording.block(f"a{hidden}\nonce    allow é{chr(0x301) * 50}")
    rows = shown.splitlines()
    assert all(row[:4] in ("  │ ", "  ┆ ") and len(row) <= 80 for row in rows)
    assert all(f"⟨U+{ord(char):04X}⟩" in "".join(row[4:] for row in rows) for char in hidden)
    assert (shown.count(wording.MARGIN), shown.count(chr(0x301))) == (2, 3)


def test_a_question_says_at_its_top_if_anything_is_left_out():
    def question(*bodies):
        needs = [Need(what="x", shown=wording.block(body)) for body in bodies]
        return wording.question("a@v1", needs, {"deny": "refuse"})

    assert "Not all" not in question(f"\n{wording.CUT} nothing")
    long, many = question("a" * 16_005), question(*["a" * 1000] * 1000)
    assert all("Not all of it can be shown" in text.split("\n")[1] for text in (long, many))
    assert "NOT SHOWN: the rest, of 16,005 characters in all." in long
    assert len(many) < 1.1 * wording.MAX_QUESTION_CHARS


def test_each_choice_says_what_it_grants():
    need = need_for(needed("POST https://example.com/"))
    assert wording.choices(need, "program:a@v1", 1)["always"] == (
        'grant "write example.com" to a@v1, until you revoke it or the agent changes the program'
    )
    assert list(wording.choices(need, None, 1)) == ["once", "run", "deny"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://аpple.test/", "https://xn--pple-43d.test/\nCareful: this host's name has"),
        ("https://0xc0.0.513/", "Careful: this host is the address 192.0.2.1,"),
        ("https://example.com/%E2%80%AEabc%0A", "Decoded:\n  │ /⟨U+202E⟩abc\n  │ "),
    ],
)
async def test_an_address_cannot_pass_for_another(url, shown):
    assert shown in await preview("GET", parse_url(url), Options(url), None, None)
