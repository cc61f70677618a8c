import pytest


@pytest.fixture
async def chat(space):
    return await space.chat()


@pytest.fixture
def messages(chat):
    return f"/objects/{chat.host}/chat/messages"


async def test_a_message_from_sending_to_deletion(wire, space, chat, messages):
    me = (await wire.get("/account"))["id"]
    sent = {
        "text": "see any://m/space1/someone",
        "agent": {"name": "bao", "done": False},
        "attachments": {"a-1": {"type": "link", "link": "any://s/space1"}},
        "context": {"spaceId": space.id},
    }
    assert (await space.raw("POST", messages, sent)).status == 201
    (message,) = await chat.query()
    assert sent.items() <= message.items()
    assert (message["creator"], message["mentions"]) == (me, ["someone"])
    assert message["_ver"]["text"] == message["_ver"]["id"]
    path = f"{messages}/{message['id']}"

    await space.post(f"{path}/reactions/%F0%9F%91%8D")
    (message,) = await chat.query()
    assert message["reactions"] == {"👍": {me: message["createdAt"]}}
    assert message["_ver"]["text"] == message["_ver"]["id"]
    await space.post(f"{path}/reactions/%F0%9F%91%8D")
    await space.ok("PATCH", path, {"text": "edited"})
    (message,) = await chat.query()
    assert not {"reactions", "mentions"} & message.keys()
    assert message["_ver"]["text"] > message["_ver"]["id"]

    await space.post(messages, {"control": {"kind": "break"}, "replyToMessageId": message["id"]})
    await space.ok("DELETE", path)
    assert [message["mentions"] for message in await chat.query()] == [[me]]
    assert await space.refused("DELETE", path) == "404 chat.not_found"


async def test_refusals(space, chat, messages):
    link = {"type": "link", "link": "x"}
    for fields, expected in [
        ({"text": ""}, "chat.text_required"),
        ({"text": "é" * 16385}, "chat.text_too_long"),
        ({"replyToMessageId": "x" * 257}, "chat.reply_id_invalid"),
        ({"agent": {"name": "bao"}}, "chat.agent_invalid"),
        ({"agent": {"name": "", "done": True}}, "chat.agent_invalid"),
        ({"agent": {"name": "bao", "done": "yes"}}, "chat.agent_invalid"),
        ({"agent": {"name": "bao", "done": True, "mood": 1}}, "chat.agent_invalid"),
        ({"attachments": [link]}, "chat.attachments_invalid"),
        ({"attachments": {"a b": link}}, "chat.attachments_invalid"),
        ({"attachments": {"a": {"type": "link"}}}, "chat.attachments_invalid"),
        ({"attachments": {f"a{n}": link for n in range(33)}}, "chat.attachments_invalid"),
        ({"context": {"view": "x"}}, "chat.context_invalid"),
        ({"control": {}}, "chat.control_invalid"),
        ({"creator": "x"}, "request.unknown_field"),
    ]:
        assert await space.refused("POST", messages, {"text": "x"} | fields) == f"400 {expected}"
    assert await chat.query() == []
    elsewhere = f"/objects/{await space.new_object('page')}/chat/messages"
    assert await space.refused("POST", elsewhere, {"text": "x"}) == "400 dataset.not_declared"
