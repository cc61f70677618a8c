"""A real daemon's chat, with the commands and the console that a person uses."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.conftest import browser, page  # noqa: F401
from tests.support.daemon import ok
from tests.support.provider import cell, say
from tests.support.wait import until


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return "permissions = {}\n" + module_provider.toml()


def converse(daemon, provider, code, answer):
    """Gives the question, and what the model was told of its cell."""
    provider.script(cell(code), say("Done."))
    daemon.say("Go on")
    [question] = until(lambda: ok(daemon.control.get("/questions")))
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": answer}))
    ok(daemon.control.get(f"/runs/{question['runId']}/result", params={"waitS": 60}))
    return question, str(provider.requests[-1].results[-1])


def test_a_subagent_confines_the_trusted_run_that_called_it(daemon, provider):
    source = """
def main(url):
    use("agent:subagent@v1").delegate(use("agent:any@v1").bao_space(), "Look it up")
    http.post(url)
"""
    url = f"http://{provider.host}/elsewhere"
    provider.script(cell(f"http.get({url!r})"), say("I may not."))
    body = {"source": source, "args": url, "wait": False}
    run_id = ok(daemon.control.post("/run", json=body))["traceRef"]
    [question] = until(lambda: ok(daemon.control.get("/questions")))
    assert f"GET {url}" in question["text"]
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "deny"}))
    ended = ok(daemon.control.get(f"/runs/{run_id}/result", params={"waitS": 60}))
    assert "did not allow this run to send data" in json.dumps(ended)


def test_a_conversation_is_confined_and_its_grants_are_managed(daemon, provider):
    code = f'http.get("http://{provider.host}/elsewhere").status'
    question, told = converse(daemon, provider, code, "deny")
    assert question["text"].startswith(f"Allow the chat agent to read from {provider.host}?")
    assert "permission_denied" in told
    _, told = converse(daemon, provider, code, "once")  # the next conversation may ask again
    assert "permission_denied" not in told
    shown = daemon.cli("trace", "show", question["runId"]).stdout
    for line in "confined, because it is a conversation", "│ Allow the chat", "answered deny":
        assert line in shown

    assert daemon.cli("grant", "add", "read", "*.A.invalid", "--program", "a@v1").returncode == 0
    [grant] = json.loads(daemon.cli("grant", "list", "--json").stdout)
    assert (grant["rule"], grant["holder"], grant["program"]) == (
        "read *.a.invalid",
        "program",
        "a@v1",
    )
    assert "is not a rule" in daemon.control.post("/grants", json={"rule": "a.invalid"}).text
    assert (
        "with its version" in daemon.cli("grant", "add", "read a.invalid", "--program", "a").stderr
    )
    ok(daemon.control.put("/secrets/local.key.a", json={"value": "v", "hosts": ["b.invalid"]}))
    _, of_key = ok(daemon.control.get("/grants"))
    revoked = [daemon.control.delete(f"/grants/{each['id']}") for each in (grant, grant, of_key)]
    assert [each.status_code for each in revoked] == [200, 404, 409]


def test_the_console_shows_what_was_asked_and_manages_grants(daemon, provider, page):  # noqa: F811
    code = f'http.post("http://{provider.host}/elsewhere", body="<img src=x>")'
    question, _ = converse(daemon, provider, code, "deny")
    page.goto(f"{daemon.control_url}/#/runs/{question['runId']}")
    expect(page.get_by_text("Confined, because it is a conversation")).to_be_visible()
    page.locator(".decision summary", has_text="deny").click()
    expect(page.locator(".decision .asked")).to_contain_text("│ <img src=x>")

    page.get_by_role("link", name="Grants").click()
    page.get_by_role("button", name="Add a grant").click()
    page.get_by_label("Host", exact=True).fill("*.d.invalid")
    page.get_by_role("button", name="Grant", exact=True).click()
    expect(page.get_by_role("row", name="d.invalid")).to_contain_text("The chat agent")
    page.get_by_role("button", name="Revoke read *.d.invalid").click()
    expect(page.get_by_role("row", name="d.invalid")).to_have_count(0)
