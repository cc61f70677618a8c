"""The webhooks' own port, which serves `POST /hooks/<trigger id>` and nothing else.

Anyone may reach it, so it shares no budget with the other ports, and trusts no caller's Unix user.
"""

import asyncio
import re
from contextlib import aclosing
from functools import partial
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from anyrt.api.http import ApiError, body_chunks, json_reply
from anyrt.hooks.receiver import MAX_BODY_BYTES, Hook, Receiver, Refusal
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.triggers.model import Webhook
from anyrt.triggers.service import Triggers

BODY_S = 30
MAX_HELD_BYTES = 32 * 2**20  # of the bodies that are being read or stored
_UNCOUNTED_BYTES = 2**16  # a smaller body always has room
_PATH = re.compile(r"/hooks/([\w.:-]{1,128})/?", re.ASCII)


class HooksApp:
    def __init__(self, triggers: Triggers, receiver: Receiver) -> None:
        self._triggers, self._receiver = triggers, receiver
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()
        try:
            status, reply = await self._answer(scope, receive, body)
        except Refusal as refusal:
            status, reply = refusal.status, {"error": refusal.told}
        except WireError:
            status, reply = 503, {"error": "try again later"}
        finally:
            self._held -= len(body)
        headers = {"retry-after": "60"} if status in (429, 503) else {}
        headers |= {"allow": "POST"} if status == 405 else {}
        await json_reply(reply, status, headers)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, body: bytearray) -> tuple[int, Object]:
        if not (path := _PATH.fullmatch(scope["path"])):
            raise Refusal(404, "there is no such hook")
        if scope["method"] != "POST":
            raise Refusal(405, "a hook takes POST")
        trigger, record = await self._triggers.find(path[1])
        if not (trigger and record and isinstance(trigger.when, Webhook)):
            raise Refusal(404, "there is no such hook")
        headers = {
            name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]
        }
        query = dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True))
        read = partial(self._read, receive, int(headers.get("content-length", 0)), body)
        return await self._receiver.take(Hook(trigger, trigger.when, record), headers, query, read)

    async def _read(self, receive: Receive, stated: int, body: bytearray) -> bytes:
        too_large = Refusal(413, f"the body is over {MAX_BODY_BYTES >> 20} MiB")
        if stated > MAX_BODY_BYTES:
            raise too_large
        try:
            async with asyncio.timeout(BODY_S), aclosing(body_chunks(receive)) as chunks:
                async for chunk in chunks:
                    body += chunk
                    self._held += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise too_large
                    if len(body) > _UNCOUNTED_BYTES and self._held > MAX_HELD_BYTES:
                        raise Refusal(429, "too many large bodies are arriving at once")
        except (TimeoutError, ApiError):
            raise Refusal(408, f"the body did not arrive whole within {BODY_S} s") from None
        return bytes(body)
