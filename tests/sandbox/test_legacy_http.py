"""A trace of release 0.1.0 holds the errors that its `http` gave, and a replay must give them."""

import pytest

from tests.support.guest import main

pytestmark = pytest.mark.anyio


async def test_http_lacks_what_it_lacked_and_sends_what_it_was_given(host):
    host.timezone = ""
    host.effects["http.post"] = {"status": 200, "headers": {"etag": "1"}, "body": "{}"}
    source = main("""
        r = http.post("https://a.example/", data={"a": 1}, verify=False)
        errors = []
        for call in (lambda: r.status_code, lambda: r.headers["ETag"], lambda: http.get("u", {})):
            try:
                call()
            except Exception as error:
                errors.append(str(error))
        return errors, describe(http.post), r.json()
    """)
    errors, described, parsed = await host.value(source)
    assert errors == [
        "'Response' object has no attribute 'status_code'",
        "'ETag'",
        "Http.get() takes 2 positional arguments but 3 were given",
    ]
    assert (described, parsed) == ("post(url, **kw)\nSend a POST.", {})
    sent = {"url": "https://a.example/", "data": {"a": 1}, "verify": False}
    assert host.payloads("http.post") == [sent]
