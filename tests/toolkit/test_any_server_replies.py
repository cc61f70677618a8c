"""any@v1 given replies that an `any` server may send and the embedded store never does."""

import json

import pytest

from anyrt.testing import anyrt, anyrt_sandbox  # noqa: F401 - fixtures
from tests.support.guest import main

SPACE = '{"spaceId": "s1"}'


def refused(status, code):
    return {"status": status, "body": json.dumps({"error": {"code": code, "message": "no"}})}


def answered(**body):
    return {"status": 200, "body": json.dumps(body)}


@pytest.fixture
def serve(anyrt):  # noqa: F811
    """Run a source against a server that gives these replies, in order."""

    def run(source, *replies):
        queue = iter(replies)
        effects = {"sleep": {}} | dict.fromkeys(("http.get", "http.post"), lambda _: next(queue))
        return anyrt.run(source=source, effects=effects, runtime={"any.base_url": "http://store"})

    return run


def test_a_bundle_that_is_not_ready_is_tried_five_times(serve):
    source = main(f"return use('any@v1').bundle_child({SPACE}, 'app/v1', 'seed')")
    busy = refused(409, "bundle.not_ready")
    patient = serve(source, *[busy] * 4, answered(objectId="o1"))
    assert patient.value == {"objectId": "o1"}
    assert patient.calls("sleep") == [{"seconds": 2}] * 4
    assert patient.calls("http.post")[0]["url"].endswith("/s1/bundles/app%2Fv1/children")
    assert "bundle.not_ready" in serve(source, *[busy] * 5).error["message"]


def test_a_newer_server_gets_a_body_without_shared(serve):
    replies = (
        answered(types=[{"id": "t1", "xKey": "note"}]),
        answered(),
        refused(400, "dataset.shared_conflict"),
        answered(partId="p1"),
        answered(datasets=[{"id": "d1", "key": "editor_blocks"}]),
    )
    source = main(f"return use('any@v1').create_type({SPACE}, {{'xKey': 'note'}})")
    newer = serve(source, *replies)
    assert newer.value == {"typeId": "t1"}
    assert [request["json"]["datasets"] for request in newer.calls("http.post")] == [
        [{"module": "editor", "shared": True}],
        [{"module": "editor"}],
    ]


def test_rejections_inside_an_upserts_pages_are_reported_too(serve):
    inner = {"recordIndex": 0, "recordId": "b", "opIndex": -1, "reason": "deleted"}
    replies = answered(record={"any": {"type": "t1"}}), answered(pages=[{"rejections": [inner]}])
    rows = [{"id": "a", "fields": {}}, {"id": "b", "fields": {}}]
    source = main(f"""
        c = use("any@v1")
        try:
            c.upsert_records({SPACE}, "o1", "rows", {rows})
        except c.AnyError as error:
            return error.details
    """)
    result = serve(source, *replies).value
    assert (result["created"], result["updated"], result["skipped"]) == (0, 0, 0)
    assert result["rejections"] == [
        {"index": 1, "id": "b", "code": "upsert.rejected", "reason": "deleted"}
    ]


def test_omitted_lists_read_as_empty_and_a_proxys_page_as_an_error(serve):
    source = main(f"""
        c = use("any@v1")
        return c.list_spaces(), c.list_processes(), c.search({SPACE}, "tea")["hits"]
    """)
    assert serve(source, *[answered()] * 3).value == [[], [], []]
    error = serve(source, {"status": 502, "body": "<h1>Bad Gateway</h1>"}).error
    assert (error["type"], error["message"]) == ("AnyError", "502 bad_reply: <h1>Bad Gateway</h1>")


def test_a_turn_that_was_sent_twice_is_logged_once(serve):
    finding_the_log = [
        answered(bundles=[{"id": "b", "rootId": "chat"}]),
        answered(types=[{"id": "t1", "xKey": "agent_log"}]),
        answered(datasets=[{"key": "agent_turns"}, {"key": "agent_chunks"}]),
        answered(objectId="log"),
    ]
    turn = {"userText": "hi", "traceRef": "run_1"}
    source = main(f"return use('any@v1').append_turn({SPACE}, 'chat', {turn})")
    assert serve(source, *finding_the_log, answered(), answered(skipped=1)).value["seq"] == 1
