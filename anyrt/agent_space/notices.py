"""What the daemon itself says in the chat."""

import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import is_outage

log = structlog.get_logger()

_CODE_CHARS = 300


async def post_notice(
    agent: AgentSpace,
    text: str,
    once: str | None = None,
    *,
    attachments: Object | None = None,
    **group: Json,
) -> None:
    """Under the agent's own name, so that it starts no conversation. Raises only in an outage.

    `group` has further fields for the message's `agent`.
    """
    notice: Object = {"text": text, "agent": {"name": agent.name, "done": True, **group}}
    notice |= {"attachments": attachments} if attachments else {}
    try:
        await agent.post(notice, once=once)
    except WireError as error:
        if is_outage(error):
            raise
        log.warning("chat.notice_refused", error=str(error))


def code(text: object) -> str:
    """Someone else's words as a short Markdown code span, in which they stay text."""
    printable = "".join(c if c.isprintable() else " " for c in str(text)[: 20 * _CODE_CHARS])
    return "`" + " ".join(printable.replace("`", "'").split())[:_CODE_CHARS] + "`"
