"""What a person does in the console."""

from playwright.sync_api import expect


def visit(page, daemon, place):
    page.evaluate("document.querySelector('.page')?.remove()")  # or it could pass for the next
    page.goto(f"{daemon.control_url}/#/{place}")
    expect(page.locator(".page")).to_have_attribute("aria-busy", "false")


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def press(scope, name):
    scope.get_by_role("button", name=name).click()


def fits(page):
    return page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")


def lose_one_reply(page, address):
    """The next POST to `address` takes effect, and its reply never arrives."""
    left = [True]

    def lose(route):
        if route.request.method == "POST" and left:
            left.clear()
            route.fetch()
            route.abort()
        else:
            route.fallback()

    page.route(address, lose)
