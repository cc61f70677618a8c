"""Which chat a conversation is in, and this device as it looks from one chat."""

from dataclasses import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.durable import Device
from anyrt.protocol.values import Object
from anyrt.runs import RunRequest
from anyrt.wire.client import route


def is_conversation(request: RunRequest) -> bool:
    """The run that logs the turn of a failed one has the same origin, and no trigger."""
    return request.origin == "chat" and bool(request.trigger_id)


def chat_of(context: Object, agent: AgentSpace) -> str:
    return str(context.get("chat") or agent.chat)


def in_chat(device: Device, chat_id: str) -> Device:
    return replace(device, agent=device.agent.in_chat(chat_id))


async def in_chat_of(device: Device, context: Object) -> Device:
    """For a run with that context, which its children inherit. The general chat if its is gone."""
    agent = device.agent
    if (chat_id := chat_of(context, agent)) == agent.chat:
        return device
    target = route("spaces", agent.space, "objects", "query")
    found = await agent.client.post(target, {"filter": {"id": chat_id}})
    return in_chat(device, chat_id) if found.get("records") else device
