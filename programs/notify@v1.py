"""Send a notification to the user's phone or mail.

It goes to the targets that the user has set up. With none, it is posted in the chat, which a
paired messenger shows. Reminders and questions reach the user without this.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect, span, use

__any_tool__ = True


@span(kind="mutator")
def send(text: str, title: str | None = None, to: str | None = None) -> Any:
    """Send plain text of up to 4,000 bytes, at most 60 times an hour. `to` names one target.

    Returns {sent: [name], failed: {name: reason}}, and raises if no target took it.
    """
    try:
        return effect("notify.send", {"text": text, "title": title, "to": to})
    except EffectError as error:
        if error.type != "no_target" or to is not None:
            raise
    c = use("any@v1")
    space = c.bao_space()
    c.chat_send(space, c.general_chat(space), {"text": f"{title}\n\n{text}" if title else text})
    return {"sent": ["chat"], "failed": {}}


def main(args: dict[str, Any]) -> Any:
    """For a trigger. args: {text, title?, to?}."""
    check_keys(args, ("text", "title", "to", "event"), "the arguments")
    return send(args.get("text", ""), args.get("title"), args.get("to"))
