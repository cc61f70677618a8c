"""A stand-in for Telegram's Bot API on loopback, for what the `telegram-test-api` emulator lacks.

It has long polls that are confirmed by offset and ended by a newer one, files, the documented
limits, and faults on demand. The same server takes notifications, at `/notify/NAME`.
"""

import itertools
import json
import re
import threading
from collections import defaultdict, deque
from contextlib import suppress
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.support.wait import until

TOKEN = "4242:first-secret_part"
_JSON_FIELDS = ("entities", "reply_markup", "link_preview_options", "disable_notification")


class Refusal(Exception):
    def __init__(self, status, description="", **parameters):
        self.status = status
        self.reply = {"ok": False, "error_code": status, "description": description}
        self.reply |= {"parameters": parameters} if parameters else {}


class Hold:
    """A fault that keeps a call from taking effect until `release`, or for ever."""

    def __init__(self):
        self.reached, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def wait(self):
        self.reached.set()
        self._released.wait()


class Telegram:
    def __init__(self):
        self.token = TOKEN
        self.calls = []  # (method, fields) of each that took effect
        self.faults = defaultdict(deque)  # by method or path: a `Refusal` or `Hold` for next calls
        self.blocked = set()
        self.files = {}
        self.notified = defaultdict(list)  # bodies, by the name in the path
        self.pending = []  # updates that are not confirmed
        self.conflicts = self.polls = 0
        self.confirming = True
        self._ids = itertools.count(1)
        self.update_ids = itertools.count(5000)
        self._changed = threading.Condition()
        self._poller = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in, self._server.handle_error = self, lambda *_: None
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.toml = f'channels.telegram_url = "http://{self.address}"\n'

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.end_polls()
        self._server.shutdown()
        self._server.server_close()

    def end_polls(self):
        """As when their time is up."""
        with self._changed:
            self._poller = None
            self._changed.notify_all()

    def write(self, user, text=None, *, chat=None, **fields):
        message = _message(next(self._ids), user, chat) | {"from": _user(user), **fields}
        return self._push(message=message | ({"text": text} if text else {}))

    def reply(self, user, sent, text):
        return self.write(user, text, reply_to_message=_message(sent["message_id"], user))

    def press(self, user, sent, label):
        keys = [key for row in sent["reply_markup"]["inline_keyboard"] for key in row]
        (data,) = [key["callback_data"] for key in keys if key["text"] == label]
        press = {"id": str(next(self._ids)), "from": _user(user), "chat_instance": "1"}
        message = _message(sent["message_id"], user)
        return self._push(callback_query=press | {"data": data, "message": message})

    def upload(self, content, **fields):
        """The description of a file, for a message."""
        file_id = f"f{next(self._ids)}"
        self.files[file_id] = content
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(content), **fields}

    def settle(self):
        """Wait until the bot has dealt with all that was written to it."""
        until(lambda: not self.pending)

    def sent(self, user, method="sendMessage"):
        return [f for name, f in self.calls if name == method and f.get("chat_id") == str(user)]

    def texts(self, user):
        return [fields["text"] for fields in self.sent(user)]

    def wait(self, user, words, method="sendMessage"):
        return until(lambda: [f for f in self.sent(user, method) if words in f["text"]])[-1]

    def target(self, name, scheme="json"):
        return f"{scheme}://{self.address}/notify/{name}"

    def _push(self, **update):
        with self._changed:
            self.pending.append({"update_id": next(self.update_ids), **update})
            self._changed.notify_all()

    def answer(self, path, fields):
        method = path.rpartition("/")[2]
        if self.faults[method]:
            if isinstance(fault := self.faults[method].popleft(), Refusal):
                raise fault
            fault.wait()
        if path.startswith("/notify/") or path == "/":  # ntfy names its topic in the body
            return self.notified[method or fields["topic"]].append(fields)
        if not re.match(f"(/file)?/bot{re.escape(self.token)}/", path):
            raise Refusal(401, "Unauthorized")
        if path.startswith("/file/"):
            return self.files[method]
        if method == "getUpdates":
            return self._poll(int(fields.get("offset", 0)), int(fields["timeout"]))
        fields |= {key: json.loads(fields[key]) for key in _JSON_FIELDS if key in fields}
        if int(fields.get("chat_id", 0)) in self.blocked:
            raise Refusal(403, "Forbidden: bot was blocked by the user")
        if method in ("sendMessage", "editMessageText"):
            _check_text(fields)
        fields["message_id"] = int(fields.get("message_id") or next(self._ids))
        self.calls.append((method, fields))
        if method == "getMe":
            return {**_user(int(self.token.partition(":")[0])), "is_bot": True, "username": "a_bot"}
        if method == "getFile":
            file_id = fields["file_id"]
            return {"file_id": file_id, "file_unique_id": file_id, "file_path": f"d/{file_id}"}
        is_message = "chat_id" in fields and method not in ("sendChatAction", "sendMessageDraft")
        return _message(fields["message_id"], int(fields["chat_id"])) if is_message else True

    def _poll(self, offset, timeout_s):
        with self._changed:
            self.polls += 1
            if self.confirming:
                self.pending = [each for each in self.pending if each["update_id"] >= offset]
            self._poller = me = object()
            self._changed.notify_all()

            def due():
                return [each for each in self.pending if each["update_id"] >= offset]

            self._changed.wait_for(lambda: due() or self._poller is not me, timeout_s)
            if self._poller not in (me, None):
                self.conflicts += 1
                raise Refusal(409, "Conflict: terminated by other getUpdates request")
            return due()[:100]


def _user(user):
    return {"id": user, "is_bot": False, "first_name": f"User {user}"}


def _message(message_id, user, chat=None):
    return {"message_id": message_id, "date": 1, "chat": chat or {"id": user, "type": "private"}}


def _check_text(fields):
    size, entities = len(fields["text"].encode("utf-16-le")) // 2, fields.get("entities", [])
    keys = itertools.chain(*fields.get("reply_markup", {}).get("inline_keyboard", []))
    broken = {
        "message text is empty": not fields["text"].strip(),
        "message is too long": size > 4096,
        "too many entities": len(entities) > 100,
        "entity is out of range": any(e["offset"] + e["length"] > size for e in entities),
        "wrong HTTP URL": any("//localhost" in e.get("url", "") for e in entities),
        "BUTTON_DATA_INVALID": any(len(key["callback_data"].encode()) > 64 for key in keys),
    }
    for problem in filter(broken.get, broken):
        raise Refusal(400, f"Bad Request: {problem}")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            path = self.path.replace("%3A", ":")
            status, reply = 200, self.server.stand_in.answer(path, self._fields(body))
            if not isinstance(reply, bytes):
                reply = json.dumps({"ok": True, "result": reply}).encode()
        except Refusal as refusal:
            status, reply = refusal.status, json.dumps(refusal.reply).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_POST

    def _fields(self, body):
        kind = self.headers.get("content-type", "")
        if not kind.startswith("multipart/"):
            return json.loads(body) if body[:1] == b"{" else dict(parse_qsl(body.decode()))
        fields = {}
        head = f"content-type: {kind}\r\n\r\n".encode()
        for part in BytesParser().parsebytes(head + body).get_payload():
            name = part.get_param("name", header="content-disposition")
            content, file_name = part.get_payload(decode=True), part.get_filename()
            fields[name] = (file_name, content) if file_name else content.decode()
        return fields

    def log_message(self, *_):
        pass


def code_in(done):
    """The pairing code that a command printed."""
    assert done.returncode == 0, done.stderr
    return re.search(r"\w{4}(-\w{4}){3}", done.stdout)[0]


def pair(daemon, telegram, user):
    """Set up the channel, with that user paired."""
    code = code_in(daemon.cli("channel", "add", "telegram", input=telegram.token))
    telegram.write(user, f"/start {code}")
    telegram.wait(user, "now paired")
    telegram.settle()
