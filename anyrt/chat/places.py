"""Which chat a conversation is in, and this device as it looks from one chat."""

from dataclasses import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.durable import Device
from anyrt.protocol.values import Object
from anyrt.runs import RunRequest


def is_conversation(request: RunRequest) -> bool:
    """The run that logs the turn of a failed one has the same origin, and no trigger."""
    return request.origin == "chat" and bool(request.trigger_id)


def chat_of(context: Object, agent: AgentSpace) -> str:
    return str(context.get("chat") or agent.chat)


def in_chat(device: Device, chat_id: str) -> Device:
    return replace(device, agent=device.agent.in_chat(chat_id))
