"""Post a reminder to a chat; made to be run by a trigger.

args: {text, space?, chatId?}. The defaults are the agent's space and the space's chat.
One for another of the agent's chats also goes to the general one, which reaches the phone.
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
    general = c.general_chat(space)
    if (chat := args.get("chatId") or general) == general:
        return c.chat_send(space, general, message)
    if c.get_space(space)["id"] != c.bao_space():
        return c.chat_send(space, chat, message)
    sent = c.chat_send(space, general, message)
    try:
        return c.chat_send(space, chat, message)
    except c.AnyError as error:
        if error.code != "object.not_found":  # its own chat has been deleted
            raise
    return sent
