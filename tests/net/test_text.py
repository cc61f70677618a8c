"""Text from the web is read as a browser reads it, and its bytes are not lost."""

import pytest

from tests.support.replay import assert_replays

JAPANESE = '<meta charset="Shift_JIS"><p>日本語のページ①'
FEED = '<?xml version="1.0" encoding="ISO-8859-1"?><t>Größe</t>'
QUOTING = '<meta charset="koi8-r">Größe'


@pytest.mark.parametrize(
    ("text", "charset", "content_type"),
    [
        (JAPANESE, "cp932", "text/html"),
        (JAPANESE, "cp932", ""),
        (JAPANESE, "utf-8", "text/html; charset=utf-8"),
        (JAPANESE, "utf-8-sig", "text/html; charset=latin1"),
        (JAPANESE, "cp932", "text/html; charset=nonsense"),
        (
            '<meta http-equiv=Content-Type content="text/html; charset=gb2312">镕',
            "gbk",
            "text/html",
        ),
        ("“€5”", "cp1252", 'text/html; Charset="ISO-8859-1"'),
        (FEED, "latin-1", "text/xml"),
        (FEED, "latin-1", "application/atom+xml"),
        ("<t>Größe</t>", "latin-1", "application/rss+xml; charset=ISO-8859-1"),
        ('"Größe"', "latin-1", "application/ld+json; charset=ISO-8859-1"),
        ('"Größe"', "utf-16", "application/json"),
        ("Größe", "utf-16", ""),
        ("Artikel;Größe\nHose;übergroß\n", "cp1252", "text/csv"),
        ("Größe", "utf-8", "text/plain"),
        (f"data: {QUOTING}", "utf-8", "text/event-stream"),
        (f"write({QUOTING!r})", "utf-8", "text/javascript"),
        (f"[{QUOTING!r}]", "utf-8", "application/json"),
        (
            f'<?xml version="1.0" encoding="UTF-8"?><t><![CDATA[{QUOTING}]]></t>',
            "utf-8",
            "application/rss+xml",
        ),
    ],
)
async def test_the_text_and_its_bytes(http, web, text, charset, content_type):
    data = text.encode(charset)
    reply = await http("get", f"{web.url}/send", params={"hex": data.hex(), "type": content_type})
    assert reply["body"] == text
    if charset == "utf-8":
        assert "blob" not in reply
    else:
        assert http.scope.blobs.read(reply["blob"]["__blob"]) == data


def test_a_program_has_the_bytes_of_any_reply_and_so_has_its_replay(start_daemon, web):
    daemon = start_daemon(f'http.allow = ["{web.host}"]')
    source = """
        def main(args):
            replies = http.get_many(args["items"])
            return [[r.content.hex(), r.blob is None] for r in replies], replies[0].text
    """
    bodies = [
        (JAPANESE.encode("cp932").hex(), "text/html"),
        (b"a\xff".hex(), "text/plain; charset=utf-8"),
        (b"\x89PNG".hex(), "image/png"),
        ('"é"'.encode().hex(), "application/json"),
    ]
    items = [{"url": f"{web.url}/send", "params": {"hex": h, "type": t}} for h, t in bodies]
    got, text = daemon.value(source, args={"items": items})
    assert got == [[data, kind == "application/json"] for data, kind in bodies]
    assert text == JAPANESE
    assert_replays(daemon)
