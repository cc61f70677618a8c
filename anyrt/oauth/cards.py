"""The message that asks the person to sign in. It holds no consent address. No I/O."""

from collections.abc import Sequence
from urllib.parse import parse_qs

from anyrt.agent_space.notices import code
from anyrt.protocol.values import Object

ATTACHMENT = "oauth_request"


def card_text(name: str, scopes: Sequence[str], hosts: Sequence[str], *, again: bool) -> str:
    lines = [f"I need you to sign in to {code(name)}{' again' * again}."]
    if scopes:
        lines[0] += f" I ask for {', '.join(map(code, scopes))}."
    if hosts:
        lines.append(
            f"Its token will be sent only to {', '.join(map(code, hosts))}. "
            "By signing in, you also allow me to read from there without asking."
        )
    lines.append(f"In a terminal, run:\n\n    anyrt oauth connect {name}")
    return "\n\n".join(lines)


def card_attachments(secrets_object: str, ref: str) -> Object:
    return {"oauth": {"type": ATTACHMENT, "link": f"any://o/{secrets_object}?key={ref}"}}


def card_link(message: Object) -> str | None:
    """None unless the message is such a card."""
    attachments = (message.get("attachments") or {}).values()
    return next((each["link"] for each in attachments if each["type"] == ATTACHMENT), None)


def name_in(link: str) -> str:
    return parse_qs(link.partition("?")[2]).get("key", [""])[0].split(".", 2)[-1]
