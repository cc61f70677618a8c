"""No browser, and nothing on the control port, ever gets a secret's value."""

import json

import pytest

from anyrt.api.secret_values import screen, withhold
from anyrt.protocol.wire import WireError
from tests.support.daemon import ok

REF, VALUE = "local.key.example", "sk-never-shown-1234"


@pytest.fixture(params=["control", "console", "desktop"])
def caller(request, each_daemon):
    """(client, headers)"""
    daemon = each_daemon
    ok(daemon.control.put(f"/secrets/{REF}", json={"value": VALUE, "hosts": ["api.example.com"]}))
    return {
        "control": (daemon.control, {}),
        "console": (daemon.control, {"origin": daemon.control_url}),
        "desktop": (daemon.store, {"origin": "tauri://localhost"}),
    }[request.param]


@pytest.fixture
def send(each_daemon, caller):
    def send(route, **body):
        body = each_daemon.address("agent_secrets") | body
        return caller[0].post(f"{each_daemon.base}/{route}", json=body, headers=caller[1])

    return send


def test_a_query_gives_the_rows_without_values(send):
    for options in ({}, {"projection": {"value": 1, "status": 1}}, {"includeDeleted": True}):
        reply = send("query", **options)
        assert VALUE not in reply.text
        assert [(row["id"], row["status"]) for row in ok(reply)["records"]] == [(REF, "set")]


def test_no_spelling_of_the_request_gives_a_value(each_daemon, caller):
    plain = json.dumps(each_daemon.address("agent_secrets"))
    for route, body in [
        ("query", plain.replace("secrets", "s\\u0065crets")),
        ("query", '{"dataset": "other", ' + plain[1:]),
        ("query", "\ufeff" + plain),
        ("qu%65ry", plain),
    ]:
        reply = caller[0].post(f"{each_daemon.base}/{route}", content=body, headers=caller[1])
        assert (REF in reply.text, VALUE in reply.text) == (True, False), body


def test_a_subscription_gives_changes_without_values(each_daemon, caller):
    target, address = f"{each_daemon.base}/query/subscribe", each_daemon.address("agent_secrets")
    with caller[0].stream("POST", target, json=address, headers=caller[1]) as stream:
        data = (line for line in stream.iter_lines() if line.startswith("data:") and REF in line)
        snapshot = next(data)
        each_daemon.put("agent_secrets", REF, {"value": VALUE + "-new", "label": "Renewed"})
        change = next(data)
    assert "Renewed" in change
    assert VALUE not in snapshot + change


def test_a_value_cannot_be_tested_or_sent_elsewhere(send, each_daemon):
    hosts = {"hosts": ["elsewhere.example"]}
    for reply in [
        send("query", filter={"$or": [{"value": {"$regex": "^sk-n"}}]}),
        send("query", sort=["-value"]),
        send("aggregate", pipeline=[]),
        send("upsert", records=[{"id": REF, "fields": hosts}]),
        send(
            "modify", records=[{"id": REF, "ops": [{"type": "$set", "path": "", "value": hosts}]}]
        ),
    ]:
        assert (reply.status_code, reply.json()["error"]["code"]) == (403, "request.forbidden")
    assert each_daemon.records("agent_secrets")[0]["hosts"] == ["api.example.com"]


def test_a_client_can_still_store_a_value(send, each_daemon):
    fields = {"value": "sk-another-5678", "status": "set", "hosts": ["b.example"]}
    ok(
        send(
            "modify", records=[{"id": REF, "ops": [{"type": "$set", "path": "", "value": fields}]}]
        )
    )
    assert fields.items() <= each_daemon.records("agent_secrets")[0].items()


def test_other_datasets_keep_their_values(each_daemon):
    each_daemon.put("agent_config", "note", {"key": "note", "value": "agent_secrets é"})
    body = each_daemon.address("agent_config") | {"filter": {"value": "agent_secrets é"}}
    reply = each_daemon.control.post(f"{each_daemon.base}/query", content=json.dumps(body))
    assert [row["value"] for row in ok(reply)["records"]] == ["agent_secrets é"]


def test_what_only_an_any_server_would_give_is_withheld():
    assert screen("/v1/spaces/s/query", b'{"DataSet": "t_agent_secrets"}')[1]
    with pytest.raises(WireError, match="filter or sort"):
        screen("/v1/spaces/s/query", b'{"dataset": "t_agent_secrets", "Filter": {"value": "a"}}')
    assert screen("/v1/spaces/s/search", b'{"query": "sk"}')[1]
    hits = [{"dataset": "t_agent_secrets", "data": VALUE}, {"dataset": "prop", "data": "sky"}]
    assert json.loads(withhold(json.dumps({"hits": hits}).encode())) == {"hits": hits[1:]}
