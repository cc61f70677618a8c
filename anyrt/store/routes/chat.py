"""Chat messages and reactions."""

import re
from typing import Any

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, check_size, given, parse, refusal
from anyrt.store.data.catalog import Target, hosted
from anyrt.store.data.declarations import CHAT
from anyrt.store.data.records import is_live
from anyrt.store.ids import new_record_id
from anyrt.store.router import Call, route
from anyrt.store.routes.objects import OBJECT

MESSAGES = f"{OBJECT}/chat/messages"
MAX_TEXT_BYTES = 32768
MAX_ATTACHMENTS = 32
MAX_MENTIONS = 64

_ATTACHMENT_KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MENTION = re.compile(r"any://(?:m/[\w.-]{1,256}|u)/([\w-]{1,256})")
# For each group: its required keys, then the most bytes of each string, or `bool`.
_GROUPS: dict[str, tuple[set[str], dict[str, Any]]] = {
    "agent": ({"name", "done"}, {"name": 256, "done": bool, "debugLink": 2048, "outcome": 64}),
    "attachments": ({"type", "link"}, {"type": 64, "link": 2048}),
    "context": ({"spaceId"}, {"spaceId": 256, "objectId": 256, "view": 64}),
    "control": ({"kind"}, {"kind": 64, "hard": bool}),
}


class Edit(Body, frozen=True):
    text: str = ""


class Message(Edit, frozen=True):
    reply_to_message_id: str = ""
    agent: Any = None
    attachments: Any = None
    context: Any = None
    control: Any = None


def _group(name: str, source: Json) -> Object:
    (required, shapes), code = _GROUPS[name], f"chat.{name}_invalid"
    if type(source) is not dict or source.keys() - shapes.keys():
        raise refusal(code, f"{name} takes an object with the keys {', '.join(shapes)}")
    group = {key: value for key, value in source.items() if value is not None and value != ""}
    if missing := required - group.keys():
        raise refusal(code, f"{name}.{min(missing)} is required")
    for key, value in group.items():
        wanted = bool if shapes[key] is bool else str
        if type(value) is not wanted:
            raise refusal(
                code, f"{name}.{key} must be a {'string' if wanted is str else 'boolean'}"
            )
        if isinstance(value, str):
            check_size(f"{name}.{key}", value, shapes[key], code)
    return group


def _attachments(source: Json) -> Object:
    if (
        type(source) is not dict
        or len(source) > MAX_ATTACHMENTS
        or not all(map(_ATTACHMENT_KEY.fullmatch, source))
    ):
        message = f"attachments maps up to {MAX_ATTACHMENTS} keys like {_ATTACHMENT_KEY.pattern}"
        raise refusal("chat.attachments_invalid", message)
    return {key: _group("attachments", value) for key, value in source.items()}


def _chat(call: Call, space: str, chat_id: str) -> Target:
    if target := hosted(call.session, space, chat_id, CHAT):
        return target
    raise refusal("dataset.not_declared", f"object {chat_id} is not a chat")


def _message(chat: Target, message_id: str) -> Object:
    message = chat.session.get(chat.slot, message_id)
    if message is None or not is_live(message):
        raise WireError(404, "chat.not_found", f"there is no message {message_id!r}")
    return message


def _save_text(chat: Target, message: Object) -> Object:
    """Store a message whose text is new, with its mentions and the version of that text."""
    session, text = chat.session, message.get("text", "")
    if not (text.strip() or message.get("attachments") or "control" in message):
        raise refusal("chat.text_required", "a message needs text, attachments or a control")
    check_size("text", text, MAX_TEXT_BYTES, "chat.text_too_long")
    mentions = _MENTION.findall(text)
    if "replyToMessageId" in message:
        parent = session.get(chat.slot, message["replyToMessageId"])
        mentions += [parent["creator"]] if parent and is_live(parent) else []
    message.pop("mentions", None)
    if mentions:
        message["mentions"] = list(dict.fromkeys(mentions))[:MAX_MENTIONS]
    version = session.next_version()
    message["_ver"] = message.get("_ver", {"id": version}) | {"text": version}
    return chat.write([message | {"modifiedAt": session.timestamp}], [message["id"]])


@route(f"POST {MESSAGES}", 201)
def send(call: Call, space: str, chat_id: str) -> Object:
    body = parse(call.body, Message)
    chat, fields = _chat(call, space, chat_id), given(body)
    check_size("replyToMessageId", body.reply_to_message_id, 256, "chat.reply_id_invalid")
    for name in _GROUPS.keys() & fields.keys():
        source = fields[name]
        fields[name] = _attachments(source) if name == "attachments" else _group(name, source)
    made = {"creator": call.session.account, "createdAt": call.session.timestamp}
    return _save_text(chat, {"id": new_record_id(), "text": "", **fields, **made})


@route(f"PATCH {MESSAGES}/:message")
def edit(call: Call, space: str, chat_id: str, message_id: str) -> Object:
    if not (text := parse(call.body, Edit).text):
        raise refusal("chat.text_required", "an edit needs text")
    chat = _chat(call, space, chat_id)
    return _save_text(chat, _message(chat, message_id) | {"text": text})


@route(f"DELETE {MESSAGES}/:message")
def delete(call: Call, space: str, chat_id: str, message_id: str) -> Object:
    chat = _chat(call, space, chat_id)
    return chat.write([call.session.tombstone(_message(chat, message_id))], [message_id])


@route(f"POST {MESSAGES}/:message/reactions/:emoji")
def react(call: Call, space: str, chat_id: str, message_id: str, emoji: str) -> Object:
    check_size("the emoji", emoji, 64, "chat.emoji_invalid")
    if emoji == "$date":
        raise refusal("chat.emoji_invalid", "$date is reserved")
    chat = _chat(call, space, chat_id)
    message = _message(chat, message_id)
    reactions = message.pop("reactions", {})
    if not reactions.pop(emoji, None):
        reactions[emoji] = {call.session.account: call.session.timestamp}
    return chat.write([message | ({"reactions": reactions} if reactions else {})], [message_id])
