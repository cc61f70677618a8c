"""The guest rules, as pure functions."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyrt.agent_space.manifest import shipped_manifest
from anyrt.effects.base import EffectError
from anyrt.effects.store.rules import Protected, check, find_route

PROTECTED = Protected(
    agent_name="bao",
    space="home",
    read_only_spaces=frozenset({"overlay"}),
    secrets_object="vault",
    host_objects=frozenset({"chat", "root", "vault", "conf", "trig", "runs"}),
    host_types=frozenset({"tS", "tC", "tT"}),
    config=("conf", "tC_agent_config"),
    triggers=("trig", "tT_agent_triggers"),
    standing=lambda: shipped_manifest().triggers,
)
S = "/v1/spaces/home"
CHAT = f"{S}/objects/chat/chat/messages"
TRIGGERS = {"objectId": "trig", "dataset": "tT_agent_triggers"}
CONFIG = {"objectId": "conf", "dataset": "tC_agent_config"}


def judge(line, body=None):
    return check(PROTECTED, find_route(*line.split(" ", 1)), body)


REFUSED = [
    (f"POST {S}/query", {"objectId": "x", "dataset": "tS_agent_secrets"}),
    (f"POST {S}/query", {"objectId": "x", "dataset": " Agent_Secrets "}),
    (f"POST {S}/query", {"objectId": "vault", "dataset": "x"}),
    (f"POST {S}/query", {"objectId": "x", "dataset": "x", "DATASET": "tS_agent_secrets"}),
    (f"POST {S}/query", {"objectId": "x", "dataſet": "tS_agent_secrets"}),
    (f"POST {S}/%71uery", {"objectId": "vault"}),
    ("POST /v1/spaces/other/query", {"objectId": "x", "dataset": "t9_agent_secrets"}),
    (f"POST {S}/modify", {"objectId": "tS", "dataset": "tS_agent_secrets"}),
    (f"GET {S}/objects/%76ault", None),
    (f"GET {S}/properties/vault", None),
    (f"POST {S}/upsert", {"objectId": "runs", "dataset": "tT_agent_runs"}),
    (f"POST {S}/upsert", {"objectId": "runs", "dataset": "tT_agent_triggers"}),
    (f"POST {S}/upsert", TRIGGERS | {"records": [{"id": "a"}, {"id": "chat-watch"}]}),
    (f"POST {S}/modify", TRIGGERS | {"records": [{"ID": "chat-watch"}]}),
    (f"POST {S}/delete-records", TRIGGERS | {"recordIds": ["chat-watch-g2"]}),
    (f"POST {S}/modify", TRIGGERS | {"records": [{"id": " :2:chat-watch-g\u0663 "}]}),
    (f"POST {S}/upsert", {"objectId": "x", "dataset": "t9_agent_manifests"}),
    *(
        (f"POST {S}/delete-records", TRIGGERS | {"recordIds": ["mine", name]})
        for name in (*shipped_manifest().triggers, ":2:extraction")
    ),
    (f"PATCH {S}/objects/chat/editor/editor_blocks/markdown", {}),
    (f"POST {S}/objects/root/editor/editor_blocks/markdown/append", {}),
    (f"POST {S}/delete-records", CONFIG | {"recordIds": ["llm.tier.codegen"]}),
    (f"POST {S}/modify", {"objectId": "chat", "dataset": "chat_messages"}),
    *((f"DELETE {S}/objects/{name}", None) for name in ("chat", "root", "trig", "tS")),
    (f"POST {S}/properties/conf/set/any", {"patch": {"type": "page"}}),
    (f"PATCH {S}/types/tS/datasets/d", {"set": {"search.text": "status"}}),
    ("PATCH /v1/spaces/other/types/t/datasets/d", {"set": {"search.text": ["value"]}}),
    (f"POST {S}/types/tT/parts", {"key": "x"}),
    (f"POST {S}/types/mine/parts", {"key": "x", "datasets": [{"key": "agent_secrets"}]}),
    (f"POST {S}/types/mine/parts/p/datasets", {"key": "agent_secrets"}),
    ("POST /v1/spaces/other/types", {"xKey": "agent_secrets"}),
    (f"POST {S}/bundles", {"id": "b", "parts": [{"datasets": [{"key": "agent_secrets"}]}]}),
    ("POST /v1/spaces/overlay/upsert", {"objectId": "o", "dataset": "t_program_source"}),
    ("POST /v1/spaces/overl%61y/objects", {"type": "page"}),
    ("POST /v1/catalog/general-chat/setup", {"spaceId": "overlay"}),
    (f"POST {CHAT}", {"control": {"kind": "break"}}),
    (f"POST {CHAT}", {"text": "x", "Agent": None}),
    ("POST /v1/events", {"type": "bao.status", "scope": "account"}),
    ("PUT /v1/devices/me", {}),
    ("POST /v1/devices/activate", {"app": "bao"}),
    ("DELETE /v1/devices/other", None),
    (f"DELETE {S}", None),
    (f"POST {S}/invites", None),
    ("POST /v1/spaces/join", {"inviteToken": "t"}),
    ("POST /v1/shutdown", None),
    ("POST /run", {"source": ""}),
    ("GET /", None),
    ("GET v1", None),
    (f"POST {S}//query", {}),
    (f"POST {S}/query/", {}),
    (f"POST {S}/./query", {}),
    ("POST /v1/spaces/x%2F..%2Foverlay/upsert", {}),
    ("POST /v1/spaces/overl%2561y/upsert", {}),
    ("POST /v1/spaces/overlay;x/upsert", {}),
    (f"POST {S}/bundles/..%2F..%2Foverlay%2Fbundles%2Fb/children", {}),
]


@pytest.mark.parametrize(("line", "body"), REFUSED, ids=str)
def test_refused(line, body):
    with pytest.raises(EffectError, match=r"^forbidden: a program may not"):
        judge(line, body)


@pytest.mark.parametrize(
    ("line", "body"),
    [
        (f"POST {S}/query", {"objectId": "runs", "dataset": "tT_agent_runs"}),
        (f"POST {S}/upsert", TRIGGERS | {"records": [{"id": "chat-watcher"}]}),
        (f"POST {S}/upsert", CONFIG | {"records": [{"id": "a"}]}),
        (f"POST {S}/bundles/bao%2Fv1/children", {"seed": "bao/brain/v1", "type": "t"}),
        ("POST /v1/spaces/overlay/query", {"objectId": "o", "dataset": "t_program_source"}),
        (f"POST {CHAT}", {"text": "x", "agent": {"name": "trigger:a", "done": False}}),
        (f"POST {CHAT}/m1/reactions/{quote('👍')}", None),
        ("POST /v1/events", {"type": "ui.open_space"}),
        ("POST /v1/processes/job.home/progress", {}),
        (f"DELETE {S}/objects/page1", None),
        ("GET /v1/devices", None),
    ],
    ids=str,
)
def test_allowed_unchanged(line, body):
    assert (judge(line, body) or None) == (body or None)


@pytest.mark.parametrize("given", [{}, {"agent": None}, {"agent": {}}])
def test_a_message_cannot_pass_as_a_persons(given):
    assert judge(f"POST {CHAT}", {"text": "x"} | given)["agent"] == {"name": "bao", "done": True}


@pytest.mark.parametrize("kind", ["credential_request", "credential_set"])
def test_credential_messages_are_not_a_programs(kind):
    with pytest.raises(EffectError, match=r"^host_only"):
        judge(f"POST {CHAT}", {"attachments": {"a": {"type": kind, "link": "x"}}})


@pytest.mark.parametrize("line", [f"POST {S}/query/subscribe", "GET /v1/events/subscribe"])
def test_what_is_not_supported_says_so(line):
    with pytest.raises(EffectError, match=r"^not_supported"):
        judge(line, {})


KEYS = st.sampled_from(
    "objectId dataset records recordIds id parts datasets key set agent attachments type".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(["trig", "tT_agent_triggers", "value"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.dictionaries(KEYS, VALUES, max_size=5))
def test_any_body_is_passed_or_refused(body):
    for line in {line for line, _ in REFUSED}:
        try:
            passed = judge(line, body)
        except EffectError:
            continue
        assert passed.keys() >= body.keys()
