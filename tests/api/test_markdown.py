from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.api.markdown import render

TAGS = "p br a span em strong s code pre blockquote ul ol li hr h1 h2 h3 h4 h5 h6"
ALLOWED = {*TAGS.split(), "table", "thead", "tbody", "tr", "th", "td"}
PIECES = [
    *"[]()!<>\"'`*|\\&:# \n",
    *("![a](http://x/y)", "javascript:alert(1)", "JaVaScRiPt&colon;x", "data:image/png;base64,AA"),
    *("<script>", "<img src=x onerror=y>", "<http://x>", "//x", "any://o/a/b", "https://x"),
    *("```", "\n|a|\n|-:|\n", "[a]: ", "[a]", '](x "', " onclick="),
]


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_only_harmless_elements_come_out(text):
    for tag, attributes in elements(render(text)):
        assert tag in ALLOWED
        assert attributes.keys() <= {"href", "target", "rel", "title", "class", "start"}
        assert attributes.get("href", "http://").lower().startswith(("http://", "https://"))


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<b>hi</b> **there**", "<p>&lt;b&gt;hi&lt;/b&gt; <strong>there</strong></p>"),
        ("![cat](https://x/c.png)", "<p>[image: cat]</p>"),
        ("[Plan](any://o/s/o)", '<p><span title="any://o/s/o">Plan</span></p>'),
        ("main.py", "<p>main.py</p>"),
        ("one\ntwo", "<p>one<br>\ntwo</p>"),
    ],
)
def test_rendering(text, html):
    assert render(text).strip() == html


def test_a_bare_address_is_a_link():
    (_, (tag, attributes)) = elements(render("See https://example.com/a_b."))
    assert (tag, attributes["href"]) == ("a", "https://example.com/a_b")


def test_a_column_is_aligned_by_class():
    assert ("td", {"class": "right"}) in elements(render("|n|\n|-:|\n|1|"))
