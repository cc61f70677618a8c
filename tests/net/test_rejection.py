"""A 401 marks a key only when the key is at fault."""

import pytest

REF = "local.key.test"
VALUE = "tok-Zq81kVv0aa7731c55de"
GOOD = {"ref": REF, "prefix": "Bearer "}
SLIPS = [
    ("/guarded", {"ref": REF}),
    ("/guarded", {"ref": REF, "prefix": "Bearer"}),
    ("/guarded", {"ref": REF, "prefix": "Token "}),
    ("/guarded", {"ref": REF, "header": "X-Api-Key"}),
]


@pytest.fixture
async def keyed(http, web):
    web.token = VALUE
    await http.secrets.set(REF, VALUE, [web.host])
    return http


async def is_rejected_after(http, url, credential, verb="get"):
    assert (await http(verb, url, credential=credential))["status"] == 401
    rejected = (await http.secrets.get(REF)).status == "rejected"
    assert bool(http.scope.wanted_secrets) == rejected
    return rejected


@pytest.mark.parametrize(("path", "credential"), SLIPS)
async def test_a_slip_does_not_mark_a_new_key(keyed, web, path, credential):
    assert not await is_rejected_after(keyed, web.url + path, credential)


@pytest.mark.parametrize(
    ("path", "credential"),
    [
        *SLIPS,
        ("/send?status=401", {"ref": REF, "header": "X-Api-Key"}),
        ("/send?status=401&hex=" + b"Unauthorized; scope does not match".hex(), GOOD),
    ],
)
async def test_a_slip_does_not_mark_a_key_that_has_worked(keyed, web, path, credential):
    await keyed("get", f"{web.url}/guarded", credential=GOOD)
    assert not await is_rejected_after(keyed, web.url + path, credential)


REASONS = [b"The token was revoked", b"Bad credentials", b"invalid_token", b"API token is invalid."]


@pytest.mark.parametrize(
    "path", ["/guarded/2?page=3", *(f"/send?status=401&hex={why.hex()}" for why in REASONS)]
)
async def test_a_revoked_key_is_marked(keyed, web, path):
    await keyed("get", f"{web.url}/guarded/1", credential=GOOD)
    web.token = None
    assert await is_rejected_after(keyed, web.url + path, GOOD)


async def test_a_mistyped_key_is_marked_whatever_its_predecessor_did(keyed, web):
    await keyed("get", f"{web.url}/ok", credential=GOOD)
    await keyed.secrets.set(REF, "mistyped")
    assert await is_rejected_after(keyed, f"{web.url}/guarded", GOOD)


async def test_a_models_key_is_judged_by_calls_to_the_model(open_caller, web):
    tier = {"base_url": f"{web.url}/guarded", "api_key_ref": REF}
    http = await open_caller([web.host], config={"llm.tier.codegen": tier})
    web.token = None
    await http.secrets.set(REF, VALUE, [web.host])
    model = f"{web.url}/guarded/chat/completions"
    assert not await is_rejected_after(http, f"{web.url}/guarded/admin", GOOD, "post")
    assert not await is_rejected_after(http, model, {"ref": REF}, "post")
    assert await is_rejected_after(http, model, GOOD, "post")
