"""A key that would be ignored is refused, and the nearest one is named."""

import pytest

TRY = """
def main(args):
    try:
        effect(*args)
    except EffectError as error:
        return str(error)
"""


def mocking(*records):
    return {"name": "s", "input": {"mock": {"records": records}}}


@pytest.mark.parametrize(
    ("name", "payload", "cause"),
    [
        ("blob.put", {"data": "", "mimetype": "a/b"}, "`mimetype`; did you mean `mime`?"),
        ("trace.runs", {"filters": {}}, "did you mean `filter`?"),
        ("batch", {"name": "uuid4", "payloads": [], "width": 2}, "The keys are name, payloads"),
        ("span.end", {"ok": False, "error": {"msg": ""}}, "did you mean `error.message`?"),
        ("span.begin", mocking({"effect": "a", "ouput": 1}), "did you mean `records.output`?"),
        ("span.begin", mocking({"effect": "blob.put", "output": 1}), "is never mocked"),
        ("span.begin", mocking(*[{"effect": "a", "output": 1, "repeat": True}] * 2), "reached"),
    ],
)
def test_in_a_payload(daemon, name, payload, cause):
    assert cause in daemon.value(TRY, args=[name, payload])


@pytest.mark.parametrize(
    ("method", "target", "body", "cause"),
    [
        ("POST", "/run", {"program": "a@v1", "arguments": {}}, "did you mean `args`?"),
        ("POST", "/break/run_0", {"Hard": True}, "did you mean `hard`?"),
        ("POST", "/markdown", {"texts": [], "text": "a"}, "did you mean `texts`?"),
        ("POST", "/break/run_0?hard=true", None, "takes no query"),
        ("GET", "/triggers?kind=cron", None, "takes no query"),
        ("GET", "/runs?trigger=a", None, "did you mean `triggerId`?"),
        ("GET", "/runs?status=ok&status=failed", None, "more than once"),
    ],
)
def test_in_a_request(daemon, method, target, body, cause):
    reply = daemon.control.request(method, target, json=body)
    assert (reply.status_code, cause in reply.json()["error"]) == (400, True)
