"""What a message means, and what the host says. No I/O.

- A message is the agent's own if its `agent` group has the agent's name or none.
- Any other message is a break, or input if it has text or attachments.
- A run takes the message that started it and those that it drained from its mailbox.
- A break discards the input before it that no run has taken. Input after it gets a new run.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qs

from anyrt.protocol.values import Object

MAX_AGENT_TURNS = 10  # runs in a row that other agents may start with no person taking part
PAUSED = (
    f"I have answered other agents {MAX_AGENT_TURNS} times in a row, "
    "and will answer them again once a person has written."
)
MAX_MAILBOX_CHARS = 64_000  # input past this waits for the next run
_ERROR_CHARS = 1500


@dataclass(frozen=True)
class Ending:
    status: str  # ok, error or interrupted
    error: Object | None = None
    lost: bool = False  # cut short by a crash or a takeover, not by a person

    @classmethod
    def of(cls, status: str, error: Object | None) -> "Ending":
        unresumed = (error or {}).get("message", "").startswith("cannot be resumed")
        return cls(status, error, lost=status == "interrupted" and unresumed)


LOST = Ending("interrupted", lost=True)


def sender(message: Object) -> str | None:
    """The agent that posted it; None for a person."""
    agent = message.get("agent")
    return None if agent is None else agent.get("name") or ""


def is_own(message: Object, name: str) -> bool:
    return sender(message) in (name, "")


def is_break(message: Object, name: str) -> bool:
    return not is_own(message, name) and (message.get("control") or {}).get("kind") == "break"


def is_input(message: Object, name: str) -> bool:
    said = message.get("text") or message.get("attachments")
    return bool(said) and not is_own(message, name) and not is_break(message, name)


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
    return next((m for m in reversed(later) if m["id"] in drained or is_break(m, name)), None)


def posted_by(run_id: str, later: Sequence[Object], name: str) -> list[Object]:
    return [m for m in later if is_own(m, name) and run_id in m["agent"].get("debugLink", "")]


def is_closed(run_id: str, ending: Ending, later: Sequence[Object], name: str) -> bool:
    """Whether the chat already shows the run's `done: true`, and no typing indicator after it."""
    own = [m for m in later if is_own(m, name)]
    # A loop of the user's may set no `debugLink`; one that returned is taken at its word.
    closers = posted_by(run_id, own, name) or (own if ending.status == "ok" else [])
    return any(m["agent"].get("done") for m in closers) and bool(own[-1]["agent"].get("done"))


def closing_text(ending: Ending) -> str:
    if ending.lost:
        return (
            "I was cut off by a restart or a change of device before I could finish. "
            "Some of the work may have been done; ask again and I will check."
        )
    if ending.status != "error":
        return "Stopped." if ending.status == "interrupted" else "(No reply.)"
    error = ending.error or {}
    cause = f"{error.get('type')}: {error.get('message')}"[:_ERROR_CHARS]
    return "I could not finish:\n\n" + "\n".join(f"    {line}" for line in cause.splitlines())


def agent_group(name: str, space: str, run_id: str, ending: Ending) -> Object:
    group = {"name": name, "done": True, "debugLink": f"any://{space}/{run_id}"}
    return group if ending.status == "ok" else group | {"outcome": ending.status}
