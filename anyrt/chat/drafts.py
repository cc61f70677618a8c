"""What a chat's conversation is writing and doing now, put together from its events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from anyrt.agent_space.space import AgentSpace
from anyrt.chat.publisher import PREFIX, subscription
from anyrt.protocol.values import Object
from anyrt.runs.activity import words_of


@dataclass(frozen=True)
class Draft:
    run: str = ""
    reply: int = 0
    text: str = ""
    is_whole: bool = False  # the reply has ended, and is about to be posted
    step: str = ""  # the latest in its cell


def after(draft: Draft, kind: str, data: Object) -> Draft:
    """Text that follows a gap is left out, since the whole will be posted."""
    if kind == "text" and data["offset"] == 0:
        return Draft(data["run"]["id"], data["reply"], data["text"])
    if kind == "text":
        follows = (draft.run, draft.reply, len(draft.text)) == (
            data["run"]["id"],
            data["reply"],
            data["offset"],
        )
        return replace(draft, text=draft.text + data["text"]) if follows else draft
    if kind == "turn":
        return replace(draft, is_whole=True)
    if kind == "steps":
        return Draft(step=words_of(data["steps"][-1]))
    return Draft(step="Running code") if kind == "cell" else Draft()


async def follow(agent: AgentSpace) -> AsyncGenerator[Draft, None]:
    """Those of `agent.chat`, for ever."""
    draft, target = Draft(), subscription("text", "turn", "cell", "steps", "cell_end", "ended")
    async with aclosing(agent.client.subscribe(target)) as frames:
        async for _, event in frames:
            match event:
                case {"data": {"run": {"chat": {"object": agent.chat}}} as data}:
                    yield (draft := after(draft, event["type"].removeprefix(PREFIX), data))
