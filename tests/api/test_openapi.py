import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from anyrt.api.handlers import Handlers
from anyrt.client import routes
from tests.support.daemon import ok
from tests.support.wait import until

CHECKS = (
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
)
ENDLESS = "GET /runs/stream"
CALLS_OUT = ("POST /providers/models", "PUT /tiers/{tier}")  # to the address in the request
OPERATIONS = {f"{route.method} {route.path}": route for route in routes.ROUTES}
NEEDS_A_SERVICE = re.compile(
    r"/(connect|finish|check|resend|models|tiers/.*)$"
)  # tested with those


@pytest.fixture(scope="module")
def schema(daemon):
    schema = schemathesis.openapi.from_dict(ok(daemon.control.get("/openapi.json")))
    schema.config.update(base_url=daemon.control_url)
    return schema


def operation(schema, route):
    method, path = route.split()
    return schema[path][method]


def test_the_document_is_valid_and_names_every_route(schema):
    schema.validate()
    paths = schema.raw_schema["paths"]
    documented = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert documented == set(OPERATIONS)


def test_a_route_has_exactly_one_handler():
    handle = Handlers()
    handle(routes.run)(print)
    with pytest.raises(LookupError, match="POST /run has a handler already"):
        handle(routes.run)(repr)
    with pytest.raises(LookupError, match=r"POST /break/\{run_id\} has no handler"):
        handle.routes()


def test_each_route_answers_real_things_as_documented(schema, daemon):
    fails = "def main(args):\n    raise ValueError"
    run_id = daemon.run(fails)["traceRef"]
    ids = {"run_id": run_id, "seq": 1, "trigger_id": "mine", "ref": "local.key.a"}
    asks = 'runs = use("agent:runs@v1")\nmain = lambda args: (runs.ask("Go?"), runs.wait("end"))'
    waiting = ok(daemon.control.post("/run", json={"source": asks, "wait": False}))["traceRef"]
    (question,) = until(lambda: ok(daemon.control.get("/questions")))
    ids |= {"name": "go", "question_id": question["id"]}
    ids["grant_id"] = ok(daemon.control.post("/grants", json={"rule": "read a.invalid"}))["id"]
    writes = 'subcell("", "a")\nmain = lambda args: effect("config.set", {"key": "a", "value": 1})'
    confined = daemon.run(writes)["traceRef"]
    trigger = {"kind": "cron", "spec": {"every_s": 9e6}}
    hook = {"kind": "webhook", "spec": {"verify": "bearer", "secret": "local.key.a"}}
    ok(daemon.control.post("/triggers", json=hook | {"id": "hook", "program": "absent@v1"}))
    ids["chat_id"] = ok(daemon.control.post("/chats", json={}))["id"]
    bodies = {
        "PATCH /chats/{chat_id}": {"title": "Rome"},
        "POST /run": {"source": fails},
        "POST /triggers": trigger | {"id": "mine", "program": "absent@v1"},
        "POST /triggers/preview": trigger,
        "PUT /secrets/{ref}": {"value": "v"},
        "POST /questions/{question_id}": {"answer": "yes"},
        "POST /spend": {"limitUsd": 50},
        "POST /grants": {"rule": "write b.invalid", "program": "a@v1"},
        "POST /runs/{run_id}/undo": {},
        "POST /markdown": {"texts": ["a"]},
    }
    last = (
        "GET /triggers/{trigger_id}/runs",
        "GET /secrets",
        "GET /runs",
        "DELETE /triggers/{trigger_id}",
    )
    for route in [*(each for each in OPERATIONS if each not in last), *last]:
        if route not in (ENDLESS, "POST /break/{run_id}") and not NEEDS_A_SERVICE.search(route):
            named = {name: ids[name] for name in re.findall(r"{(\w+)}", route)}
            named |= {"run_id": waiting} if "signals" in route else {}
            named |= {"name": "google"} if "/oauth" in route else {}
            named |= {"trigger_id": "hook"} if "/deliveries" in route else {}
            named |= {"run_id": confined} if route.endswith("}/undo") else {}
            body = (
                {"body": bodies[route], "media_type": "application/json"} if route in bodies else {}
            )
            case = operation(schema, route).Case(path_parameters=named, **body)
            assert case.call_and_validate(checks=CHECKS).status_code < 300, route


@pytest.mark.parametrize("mode", schemathesis.GenerationMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize(
    "route",
    [
        name
        for name, each in OPERATIONS.items()
        if each.parameters.keys() & {"body", "query"} and name not in (ENDLESS, *CALLS_OUT)
    ],
)
def test_generated_requests_are_answered_as_documented(schema, route, mode):
    @settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation(schema, route).as_strategy(generation_mode=mode))
    def check(case):
        case.call_and_validate(checks=CHECKS)

    check()
