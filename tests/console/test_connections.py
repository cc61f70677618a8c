"""Webhooks and sign-ins in the console."""

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.daemon import ok
from tests.support.oauth import Provider

ASKS = """
def main(args):
    for scope in args:
        try:
            effect("oauth.connect", {"provider": "acme", "scopes": [scope], "timeout": 0})
        except EffectError:
            pass
"""


@pytest.fixture(scope="module")
def service():
    with Provider() as service:
        yield service


@pytest.fixture(scope="module")
def daemon_toml(service):
    return f'hooks.listen = "127.0.0.1:0"\nhttp.allow = ["{service.host}"]\n{service.settings()}'


def test_a_new_webhook_shows_its_address_and_a_delivery_is_sent_again(page, daemon):
    ok(daemon.control.put("/secrets/local.key.hook", json={"value": "long-secret"}))
    page.goto(f"{daemon.control_url}/#/triggers")
    page.get_by_role("button", name="New trigger").click()
    page.get_by_label("Name", exact=True).fill("Doorbell")
    page.locator("select[name=when]").select_option("webhook")
    page.locator("select[name=verify]").select_option("bearer")
    page.get_by_label("Program").fill("agent:remind@v1")
    page.get_by_label("Arguments").fill('{"text": "Someone is at the door"}')
    page.get_by_role("button", name="Create").click()
    dialog = page.get_by_role("dialog", name="Deliveries to Doorbell")
    address = dialog.locator("code").inner_text().removeprefix("POST ")
    headers = {"authorization": "Bearer long-secret"}
    ok(httpx2.post(address, json={"type": "<b>rang"}, headers=headers, trust_env=False))
    expect(dialog.get_by_text("<b>rang")).to_be_visible()
    page.set_viewport_size({"width": 390, "height": 700})
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    dialog.get_by_role("button", name="Send again").click()
    expect(dialog.get_by_text("done", exact=True)).to_have_count(2)
    ok(daemon.control.post(f"/triggers/{address.rpartition('/')[2]}/disable"))
    dialog.get_by_role("button", name="Send again").first.click()
    expect(dialog.get_by_text("is switched off")).to_be_visible()


def test_more_scopes_get_a_new_card_and_a_pasted_address_signs_in(page, daemon, service):
    daemon.value(ASKS, args=["profile", "phone"])
    cards = [message["text"] for message in daemon.messages() if "sign in" in message["text"]]
    assert ["phone" in card for card in cards] == [False, True]
    page.goto(f"{daemon.control_url}/#/chat")
    page.get_by_role("button", name="Connect").last.click()
    address = page.get_by_role("link", name="Sign in at").get_attribute("href")
    page.get_by_label("The address of that page").fill(service.consent(address))
    page.get_by_role("button", name="Finish").click()
    expect(page.get_by_text("as ada@example.com")).to_have_count(2)


def test_a_corrected_client_id_counts_at_once(daemon):
    for client in ("typo", "right"):
        ok(daemon.control.put("/secrets/connector.oauth.acme.client_id", json={"value": client}))
        begun = ok(daemon.control.post("/oauth/acme/connect", json={}))
        assert f"client_id={client}&" in begun["address"]
