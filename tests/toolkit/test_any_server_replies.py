"""any@v1 given replies that an `any` server may send and the embedded store never does."""

import json

import pytest

from anyrt.deploy.repo import read_shipped
from tests.support.guest import host, main, sandbox  # noqa: F401 - fixtures

SPACE = '{"spaceId": "s1"}'


def refused(status, code):
    return {"status": status, "body": json.dumps({"error": {"code": code, "message": "no"}})}


def answered(**body):
    return {"status": 200, "body": json.dumps(body)}


@pytest.fixture
def server(host):  # noqa: F811
    """Set the replies, in order; returns the host."""

    def script(*replies):
        queue = iter(replies)
        host.programs = {spec: program.code for spec, program in read_shipped().programs.items()}
        host.effects |= {"runtime.get": {"value": "http://store"}, "sleep": {}}
        host.effects |= dict.fromkeys(("http.get", "http.post"), lambda _: next(queue))
        return host

    return script


async def test_a_bundle_that_is_not_ready_is_tried_five_times(server):
    source = main(f"return use('any@v1').bundle_child({SPACE}, 'app/v1', 'seed')")
    busy = refused(409, "bundle.not_ready")
    patient = server(*[busy] * 4, answered(objectId="o1"))
    assert await patient.value(source) == {"objectId": "o1"}
    assert patient.payloads("sleep") == [{"seconds": 2}] * 4
    assert patient.payloads("http.post")[0]["url"].endswith("/s1/bundles/app%2Fv1/children")
    assert "bundle.not_ready" in (await server(*[busy] * 5).error(source))["message"]


async def test_a_newer_server_gets_a_body_without_shared(server):
    newer = server(
        answered(types=[{"id": "t1", "xKey": "note"}]),
        answered(),
        refused(400, "dataset.shared_conflict"),
        answered(partId="p1"),
        answered(datasets=[{"id": "d1", "key": "editor_blocks"}]),
    )
    source = main(f"return use('any@v1').create_type({SPACE}, {{'xKey': 'note'}})")
    assert await newer.value(source) == {"typeId": "t1"}
    assert [request["json"]["datasets"] for request in newer.payloads("http.post")] == [
        [{"module": "editor", "shared": True}],
        [{"module": "editor"}],
    ]


async def test_rejections_inside_an_upserts_pages_are_reported_too(server):
    inner = {"recordIndex": 0, "recordId": "b", "opIndex": -1, "reason": "deleted"}
    terse = server(
        answered(record={"any": {"type": "t1"}}), answered(pages=[{"rejections": [inner]}])
    )
    rows = [{"id": "a", "fields": {}}, {"id": "b", "fields": {}}]
    source = main(f"""
        c = use("any@v1")
        try:
            c.upsert_records({SPACE}, "o1", "rows", {rows})
        except c.AnyError as error:
            return error.details
    """)
    result = await terse.value(source)
    assert (result["created"], result["updated"], result["skipped"]) == (0, 0, 0)
    assert result["rejections"] == [
        {"index": 1, "id": "b", "code": "upsert.rejected", "reason": "deleted"}
    ]


async def test_omitted_lists_read_as_empty_and_a_proxys_page_as_an_error(server):
    source = main(f"""
        c = use("any@v1")
        return c.list_spaces(), c.list_processes(), c.search({SPACE}, "tea")["hits"]
    """)
    assert await server(*[answered()] * 3).value(source) == [[], [], []]
    error = await server({"status": 502, "body": "<h1>Bad Gateway</h1>"}).error(source)
    assert (error["type"], error["message"]) == ("AnyError", "502 bad_reply: <h1>Bad Gateway</h1>")


async def test_a_turn_that_was_sent_twice_is_logged_once(server):
    log = [answered(record={"any": {"type": "t1"}}), answered(), answered(skipped=1)]
    source = main(f"""
        agent = use("any@v1")._part("any_agent")
        agent._chat_bundles["s1", "chat"] = "b"
        agent._children["s1", "b", "bao/log/v1"] = "log"
        return agent.append_turn({SPACE}, "chat", {{"userText": "hi", "traceRef": "run_1"}})
    """)
    assert (await server(*log).value(source))["seq"] == 1
