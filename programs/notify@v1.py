"""Send a notification to the user's phone or mail.

It goes to the targets that the user has set up. With none, it is posted in the chat, which a
paired messenger shows. Reminders and questions reach the user without this.
"""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect, span, use

__any_tool__ = True

# What Markdown would change in plain text. An address is matched only to be left alone.
_MARKUP = re.compile(r"https?://[^\s<>\[\]]+|([\\`*~<\[|]|&(?=#?\w+;)|\b_+|_+\b|(?m:^[#>]))")


@span(kind="mutator", label="Sending a notification")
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
    escaped = _MARKUP.sub(_escaped, f"{title}\n\n{text}" if title else text)
    c.chat_send(space, c.general_chat(space), {"text": escaped})
    return {"sent": ["chat"], "failed": {}}


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"\\{char}" for char in found[1]) if found[1] else found[0]


def main(args: dict[str, Any]) -> Any:
    """For a trigger. args: {text, title?, to?}."""
    check_keys(args, ("text", "title", "to", "event"), "the arguments")
    return send(args.get("text", ""), args.get("title"), args.get("to"))
