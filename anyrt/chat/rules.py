"""What a message means. No I/O.

- A message is the agent's own if its `agent` group has the agent's name or none.
- Any other message is an interrupt (the control `break`), or input if it has text or attachments.
- A run takes the message that started it and those that it drained from its mailbox.
- An interrupt discards the input before it that no run has taken. Input after it gets a new run.
"""

from collections.abc import Collection, Sequence
from urllib.parse import parse_qs

from anyrt.oauth.cards import card_link
from anyrt.protocol.values import Object

MAX_AGENT_TURNS = 10  # runs in a row that other agents may start with no person taking part
PAUSED = (
    f"I have answered other agents {MAX_AGENT_TURNS} times in a row, "
    "and will answer them again once a person has written."
)
WAITING = "waiting"  # the `outcome` of the notice that a conversation is parked
MAX_MAILBOX_CHARS = 64_000  # input past this waits for the next run


def sender(message: Object) -> str | None:
    """The agent that posted it; None for a person."""
    agent = message.get("agent")
    return None if agent is None else agent.get("name") or ""


def is_own(message: Object, name: str) -> bool:
    return sender(message) in (name, "")


def is_interrupt(message: Object, name: str) -> bool:
    return not is_own(message, name) and (message.get("control") or {}).get("kind") == "break"


def is_input(message: Object, name: str) -> bool:
    said = message.get("text") or message.get("attachments")
    return bool(said) and not is_own(message, name) and not is_interrupt(message, name)


def is_question(message: Object) -> bool:
    return any(each["type"] == "question" for each in (message.get("attachments") or {}).values())


def is_undo_notice(message: Object) -> bool:
    return any(each["type"] == "undo" for each in (message.get("attachments") or {}).values())


def is_aside(message: Object) -> bool:
    """Whether the host posted it beside a conversation, so that it is no part of the answer."""
    asks = is_question(message) or card_link(message)
    return bool(asks) or is_waiting_notice(message) or is_undo_notice(message)


def is_waiting_notice(message: Object) -> bool:
    return (message.get("agent") or {}).get("outcome") == WAITING


def user_text(message: Object) -> str:
    lines = [f"[from {name}]"] if (name := sender(message)) else []
    lines += [message["text"]] if message.get("text") else []
    for _, attachment in sorted((message.get("attachments") or {}).items()):
        lines.append(f"[attachment {attachment['type']}: {attachment['link']}]")
        if attachment["type"] == "credential_set":
            ref = parse_qs(attachment["link"].partition("?")[2]).get("key", [""])
            lines.append(f"[The key {ref[0]} is now set. Retry the request that lacked it.]")
    return "\n".join(lines)


def injection(message: Object) -> Object:
    return {
        "kind": "inject",
        "text": user_text(message),
        "context": message.get("context"),
        "messageId": message["id"],
    }


def takes_more(mailbox: Sequence[Object]) -> bool:
    """Whether a run with these items still unread would act on another message."""
    stopping = any(item["kind"] == "break" for item in mailbox)
    return not stopping and sum(len(item.get("text", "")) for item in mailbox) <= MAX_MAILBOX_CHARS


def last_handled(later: Sequence[Object], drained: Collection[str], name: str) -> Object | None:
    """Of the messages that came during a run, the last that needs no run of its own."""
    return next((m for m in reversed(later) if m["id"] in drained or is_interrupt(m, name)), None)


def posted_by(run_id: str, later: Sequence[Object], name: str) -> list[Object]:
    return [m for m in later if is_own(m, name) and run_id in m["agent"].get("debugLink", "")]


def may_be_by(run_id: str, message: Object, name: str) -> bool:
    """Whether it is the agent's, and neither another conversation's nor a notice of the host's."""
    if is_aside(message) or not is_own(message, name):
        return False
    return run_id in message["agent"].get("debugLink", run_id)
