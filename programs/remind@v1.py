"""Post a reminder to a chat; made to be run by a trigger.

args: {text, space?, chatId?}. The defaults are the agent's space and the space's chat.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, use


def main(args: dict[str, Any]) -> Any:
    check_keys(args, ("text", "space", "chatId", "event"), "the arguments")
    text = str(args.get("text") or "").strip()
    if not text:
        raise ValueError("a reminder needs args.text")
    c = use("any@v1")
    space = args.get("space") or c.bao_space()
    message = {"text": f"⏰ Reminder: {text}"}  # sent as the agent, which does not answer itself
    try:
        return c.chat_send(space, args.get("chatId") or c.general_chat(space), message)
    except c.AnyError as error:
        if error.code != "object.not_found":
            raise
    return c.chat_send(space, c.general_chat(space), message)  # its own chat has been deleted
