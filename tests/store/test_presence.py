"""Events, processes and devices, on one device and between two."""

import pytest

from anyrt.protocol.wire import WireError
from anyrt.store.routes.devices import winners
from tests.support.wire import Wire


async def test_events_reach_those_who_ask(wire, space, other):
    there = Wire(other)
    async with (
        wire.stream("GET", "/events/subscribe?type=ui.*&type=end") as near,
        there.stream("GET", "/events/subscribe") as far,
        there.stream("GET", f"/events/subscribe?spaceId={space.id}&target=t") as in_space,
    ):
        event = {"type": "ui.open_space", "scope": "device", "data": {"$date": "as it is"}}
        assert await wire.post("/events", event) == {"subscribers": 1}
        assert await wire.post("/events", {"type": "uix", "scope": "account"}) == {"subscribers": 0}
        for target in ("other", "t"):
            addressed = {"scope": "space", "spaceId": space.id, "target": target}
            await wire.post("/events", {"type": "ui", **addressed})
        await there.post("/events", {"type": "end", "scope": "account"})

        sender = {"identity": (await wire.get("/account"))["id"], "self": True}
        assert await near() == ("event", event | {"sender": sender})
        assert (await near())[1]["type"] == "end"
        assert [(await far())[1]["type"] for _ in range(2)] == ["uix", "end"]
        assert (await in_space())[1]["target"] == "t"


async def test_events_are_not_replayed_and_survive_pruning(wire, clock):
    await wire.post("/events", {"type": "early", "scope": "account"})
    async with wire.stream("GET", "/events/subscribe") as take:
        clock.now += 3600
        await wire.store.upkeep.prune()
        for n in range(40):
            await wire.post("/events", {"type": "late", "scope": "account", "data": n})
        assert [(await take())[1].get("data") for _ in range(40)] == list(range(40))


async def test_bad_events(wire):
    for fields, expected in [
        ({"type": ""}, "request.missing_field"),
        ({"type": "Ui"}, "request.invalid_field"),
        ({"type": "a\n"}, "request.invalid_field"),
        ({"type": ".".join("a" * 17)}, "request.invalid_field"),
        ({"scope": "space"}, "request.missing_field"),
        ({"spaceId": "x"}, "request.invalid_field"),
        ({"target": "a:b"}, "request.invalid_field"),
        ({"sender": {}}, "request.unknown_field"),
        ({"data": "x" * 65536}, "events.payload_too_large"),
    ]:
        body = {"type": "a", "scope": "device"} | fields
        assert await wire.refused("POST", "/events", body) == f"400 {expected}", fields
    assert await wire.refused("GET", "/events/subscribe?scope=space") == "400 request.missing_field"


async def test_a_process_reports_finishes_and_expires(wire, other, clock):
    there, process = Wire(other), "/processes/job.1"

    async def row():
        return next(
            (p for p in (await there.get("/processes"))["processes"] if p["id"] == "job.1"), None
        )

    async with there.stream("GET", "/events/subscribe?type=process.*&target=job.1") as take:
        await wire.post(
            "/processes", {"id": "job.1", "kind": "k", "title": "T", "scope": "account"}
        )
        clock.now += 44
        await wire.post(f"{process}/progress", {"done": 1, "total": 4, "message": "m"})
        clock.now += 44
        await wire.post(f"{process}/progress", {"total": 0})
        await there.post(f"{process}/cancel")
        assert (await row())["state"] == "running"
        await wire.post(f"{process}/finish", {"status": "failed", "error": {"message": "no"}})
        events = [(await take())[1] for _ in range(5)]
    names = [event["type"].removeprefix("process.") for event in events]
    assert names == ["started", "progress", "progress", "cancel", "failed"]
    assert events[2]["data"] == {"kind": "k", "title": "T", "done": 1, "message": "m"}
    clock.now += 59
    assert (await row())["error"] == {"message": "no"}
    await wire.post(f"{process}/progress", {})
    assert ((await row())["state"], "error" in await row()) == ("running", False)
    clock.now += 45
    assert await row() is None
    assert await wire.refused("POST", f"{process}/progress", {}) == "404 process.not_found"


async def test_processes_keep_their_order_scope_and_rules(wire, other, clock):
    clock.now += 10_000
    for name, scope in [("a", "account"), ("b", "device"), ("a", "account")]:
        await wire.post("/processes", {"id": name, "kind": "k", "title": "T", "scope": scope})
    assert [p["id"] for p in (await wire.get("/processes"))["processes"]] == ["a", "b"]
    assert [p["id"] for p in (await Wire(other).get("/processes"))["processes"]] == ["a"]
    for path, body, expected in [
        ("", {"id": "a/b", "kind": "k", "title": "T", "scope": "device"}, "invalid_field"),
        ("/a/progress", {"done": -1}, "invalid_field"),
        ("/a/progress", {"message": "x" * 1025}, "invalid_field"),
        ("/a/finish", {"status": "failed"}, "missing_field"),
        ("/a/finish", {"status": "done", "error": {"message": "x"}}, "invalid_field"),
    ]:
        assert await wire.refused("POST", f"/processes{path}", body) == f"400 request.{expected}"
    await wire.post("/processes/a/finish", {"status": "done"})
    clock.now += 60
    assert await wire.get("/processes") == {"processes": []}


async def test_the_latest_claim_wins(place):
    async with place.open("a") as first, place.open("b") as second:
        a, b = Wire(first), Wire(second)
        await a.ok("PUT", "/devices/me", {"name": "desk", "apps": {"bao": {"version": "1"}}})
        assert (await b.get("/devices"))["active"] == {}
        for wire, winner in [(b, "b"), (a, "a")]:
            await wire.post("/devices/activate", {"app": "bao"})
            assert (await b.get("/devices"))["active"] == {"bao": winner}
        await a.ok("PUT", "/devices/me", {"apps": {"bao": None}})
        listing = await a.get("/devices")
        assert (listing["active"], listing["self"]) == ({"bao": "b"}, "a")
        (row,) = (await b.post("/devices/query", {"filter": {"name": "desk"}}))["records"]
        assert (row["id"], row["activeClaims"]["bao"]["seq"]) == ("a", 2)
        assert await a.refused("DELETE", "/devices/a") == "400 device.self_delete"
        await a.ok("DELETE", "/devices/b")
        assert await b.refused("POST", "/devices/activate", {"app": "bao"}) == "409 device.pruned"


def test_ties_between_claims():
    def row(device, seq, at):
        return {"id": device, "apps": {"x": {}}, "activeClaims": {"x": {"seq": seq, "at": at}}}

    assert winners([row("a", 2, 1), row("b", 1, 9)]) == {"x": "a"}
    assert winners([row("a", 1, 2), row("b", 1, 1)]) == {"x": "a"}
    assert winners([row("b", 1, 1), row("a", 1, 1)]) == {"x": "b"}


async def test_a_route_joins_the_callers_transaction(store, wire):
    def claim_then_fail(tx):
        store.call(tx, "POST", "/v1/devices/activate", b'{"app": "undone"}')
        store.call(tx, "DELETE", "/v1/devices/absent")

    with pytest.raises(WireError, match=r"device\.not_found"):
        await store.db.write(claim_then_fail)
    assert "undone" not in (await wire.get("/devices"))["active"]
