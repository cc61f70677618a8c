import signal

from playwright.sync_api import expect

from tests.console.steps import press, send, visit
from tests.support.daemon import ok
from tests.support.provider import cell, say, status


def answering(request):
    return say("It is 42.") if request.results or "Hello" in request.text else cell("6 * 7")


def test_an_empty_start_leads_to_a_tested_local_model_and_an_answer(page, start_daemon, provider):
    daemon = start_daemon()
    provider.pages["/v1/models"] = {"data": [{"id": "small"}]}
    provider.default = status(400, "the model is not loaded")
    visit(page, daemon, "chat")
    press(page, "Choose a model")
    page.get_by_label("Provider").select_option("local")
    expect(page.get_by_label("Key", exact=True)).to_be_hidden()
    page.get_by_label("Address").fill(f"http://{provider.host}")
    press(page, "Test and save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("is not loaded")
    assert provider.host not in str(daemon.records("agent_config"))

    provider.default = answering
    press(page, "Test and save")
    expect(page.locator(".toast")).to_contain_text("small answered and called a tool")
    send(page, "Hello")
    expect(page.locator(".message").last).to_contain_text("It is 42.")
    assert "authorization" not in provider.requests[-1].headers

    daemon.stop()
    again = start_daemon((daemon.folder / "anybao.toml").read_text(), folder=daemon.folder)
    assert again.ask("Hello again")["text"] == "It is 42."


def test_a_tier_is_changed_and_a_key_pasted_as_its_model_is_not_stored(page, daemon, provider):
    provider.default = answering
    visit(page, daemon, "settings")
    press(page, "Edit vision")
    page.get_by_label("Model").fill(pasted := "sk-ant-api03-" + "a1B2" * 12)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("looks like a key")
    page.get_by_label("Model").fill("sharper")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="vision")).to_contain_text("sharper")
    (row,) = daemon.records("agent_config", filter={"id": "llm.tier.vision"})
    assert row["value"].items() >= provider.tier("vision", model="sharper").items()
    assert pasted not in str(daemon.records("agent_config"))


def test_a_secret_with_no_hosts_or_a_taken_name_is_asked_about(page, daemon):
    def stored():
        return {each["ref"]: each["hosts"] for each in ok(daemon.control.get("/secrets"))}

    def add(hosts):
        press(page, "Add a secret")
        for label, text in ("Name", "local.key.shop"), ("Value", "v"), ("Hosts", hosts):
            page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
        page.get_by_role("button", name="Save").dblclick()

    visit(page, daemon, "settings")
    add("")
    expect(page.get_by_role("alert")).to_contain_text("Name the hosts that may get it")
    assert "local.key.shop" not in stored()
    page.get_by_label("Hosts").fill("a.example")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="local.key.shop")).to_contain_text("a.example")

    add("b.example")
    expect(page.get_by_role("alert")).to_contain_text("There is a secret named local.key.shop")
    assert stored()["local.key.shop"] == ["a.example"]
    page.get_by_label("Replace the one").check()
    press(page, "Save")
    expect(page.get_by_role("row", name="local.key.shop")).to_contain_text("b.example")


def test_a_frozen_daemon_is_called_offline(page, daemon):
    visit(page, daemon, "devices")
    expect(page.locator("#presence")).to_have_text("Ready")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_text("The daemon cannot be reached")).to_be_visible()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    expect(page.locator("#presence")).to_have_text("Ready")


def test_a_page_first_opened_while_the_daemon_is_away_or_starting_loads(page, daemon):
    page.route("**/pages/grants.js", lambda route: route.abort())
    visit(page, daemon, "devices")
    starting = {"status": 503, "json": {"error": "not ready: starting"}}
    page.route(f"{daemon.control_url}/", lambda route: route.fulfill(**starting))
    with page.expect_response(f"{daemon.control_url}/"):
        page.get_by_role("link", name="Grants").click()
    with page.expect_response(f"{daemon.control_url}/"):
        expect(page.get_by_role("link", name="Grants")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_role("heading", name="Grants", exact=True)).to_be_visible()


def test_todays_limit_is_changed_and_a_target_is_listed_without_its_address(page, daemon, provider):
    visit(page, daemon, "runs")
    page.get_by_role("button", name="Change today's limit").press("Enter")
    page.get_by_label("US dollars").fill("12.5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("of the $12.50 allowed")).to_be_visible()
    added = daemon.cli("notify", "add", "phone", input=f"ntfy://{provider.host}/private-topic\n")
    assert added.returncode == 0, added.stderr
    visit(page, daemon, "settings")
    expect(page.get_by_role("row", name="phone")).to_contain_text("ntfy")
    assert "private-topic" not in page.content()
