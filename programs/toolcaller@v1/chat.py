"""The loop's side of the chat: its messages, the user's view, and what was posted meanwhile."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .window import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, fmt_ts, now, use

_MESSAGE_BYTES = 32_768
_FENCE_BYTES = 128
_LINK_BYTES = 2048
_ATTACHMENTS = 32
_PAGES = (16, 200, 800)  # how far back to look for unprompted posts, a query at a time
_LOGGED_POSTS = 20
_POST_CHARS = 2000
_VIEW = {"spaceId": "space", "objectId": "object", "view": "view"}


class Chat:
    def __init__(self, c: Any, options: Object) -> None:
        self._c = c
        self._space, self._id = options["space"], options["chatId"]
        self._name = options["agentName"]
        self._run = options["traceRef"] or self._id
        self.posted: list[str] = []

    def post(self, text: str, *, done: bool, turn: int, **more: str) -> None:
        """Post a text, in several messages if it is long; only the last can be `done`."""
        pieces = _split(text)
        link = f"any://{self._space}/{self._run}#turn_{turn}"
        for number, piece in enumerate(pieces, 1):
            agent = {"name": self._name, "done": done and number == len(pieces), "debugLink": link}
            body: Object = {"text": piece, "agent": agent | more}
            if found := _attachments(piece):
                body["attachments"] = found
            self.posted += self._send(body)

    def _send(self, body: Object) -> list[str]:
        try:
            return list(self._c.chat_send(self._space, self._id, body)["recordIds"])
        except EffectError as error:
            if error.type != "in_doubt":
                raise
        # A crash hid whether an `any` server took the message, and the chat can tell.
        same = {f"agent.{key}": value for key, value in body["agent"].items()}
        found = self._c.query(
            self._space, self._id, "chat_messages", filter={**same, "text": body["text"]}
        )
        return [row["id"] for row in found if row["id"] not in self.posted] or self._send(body)

    def view(self, context: Object | None) -> Object | None:
        """What the user is looking at: the message's own context, else the client's pointer."""
        try:
            found = context or self._c.get_ui_context(self._space) or {}
        except (self._c.AnyError, ValueError):  # a client's broken pointer must not stop the chat
            return None
        return {key: found[key] for key in _VIEW if found.get(key)} or None

    def file_notes(self, text: str) -> str:
        """A line on each file that came with a message, so that the model knows what it is."""
        lines = []
        for link in re.findall(r"(?m)^\[attachment \S+: (any://f/\S+)\]$", text)[:_ATTACHMENTS]:
            with suppress(self._c.AnyError, EffectError, ValueError):
                row = self._c.get_file(self._space, link)
                name = json.dumps(row.get("name", "")[:200], ensure_ascii=False)
                lines.append(f"\n[{row['fileId']} is {name}, {row['mime']}, {row['size']} bytes]")
        return "".join(lines) + ('\n[help("files") says how to read files]' if lines else "")

    def suffix(self, view: Object | None) -> str:
        seen = ", ".join(f"{_VIEW[key]}: {value}" for key, value in (view or {}).items())
        return f"[now: {fmt_ts(now())}" + (f" | user's view — {seen}]" if seen else "]")

    def log_unprompted(self) -> None:
        """Log what programs have posted under the agent's name, such as reminders, as one turn."""
        posts = self._unprompted()
        if not posts:
            return
        log = self._c.chat_log(self._space, self._id)["objectId"]
        turns = self._c.query(
            self._space, log, "agent_turns", sort=["-id"], limit=50, projection={"messageIds": 1}
        )
        logged = {message_id for turn in turns for message_id in turn.get("messageIds", ())}
        posts = [post for post in reversed(posts) if post["id"] not in logged]
        if not posts:
            return
        # A program may pass on a stranger's words, which must not read as the model's own.
        quotes = (
            post["text"][:_POST_CHARS].replace("\n", "\n> ") for post in posts[-_LOGGED_POSTS:]
        )
        texts = [f"[A program posted this:]\n> {quote}" for quote in quotes]
        if len(posts) > len(texts):
            texts.insert(0, f"[{len(posts) - len(texts)} earlier posts are left out.]")
        turn = use("history@v1").build_turn(
            user_text="",
            outcome={"replies": texts, "stop": "done"},
            message_ids=[post["id"] for post in posts],
            from_agent=self._name,
        )
        self._c.append_turn(self._space, self._id, turn)

    def _unprompted(self) -> list[Object]:
        """The agent's posts from outside any conversation, newest first.

        Only conversations set `debugLink`. The last one logged all that came before its start,
        so the search ends at the close of the one before it.
        """
        posts = []
        closed: set[str] = set()
        where: Object = {}
        for size in _PAGES:
            page = self._c.query(
                self._space, self._id, "chat_messages", filter=where, sort=["-_ver.id"], limit=size
            )
            for message in page:
                agent = message.get("agent") or {}
                # The host's list of what was deleted would outlast an undo of it.
                if agent.get("name") != self._name or "undo" in (message.get("attachments") or {}):
                    continue
                if "debugLink" not in agent:
                    posts += [message] if message.get("text") else []
                elif agent.get("done"):
                    closed.add(agent["debugLink"].partition("#")[0])
                    if len(closed) == 2:
                        return posts
            if len(page) < size:
                break
            where = {"_ver.id": {"$lt": page[-1]["_ver"]["id"]}}
        return posts


def _split(text: str) -> list[str]:
    """Pieces that the chat accepts, cut at a paragraph, a line or a word where there is one.

    A block of code that is cut is closed at the end of one piece, and opened again in the next.
    """
    data = text.replace("\0", "\ufffd").strip().encode("utf-8", "surrogatepass")
    pieces, start, opening = [], 0, b""
    while len(opening) + len(data) - start > _MESSAGE_BYTES:
        end = start + _MESSAGE_BYTES - 2 * _FENCE_BYTES
        gaps = (data.rfind(gap, end - _MESSAGE_BYTES // 2, end) for gap in (b"\n\n", b"\n", b" "))
        end = next((at + 1 for at in gaps if at >= 0), end)
        while data[end] & 0xC0 == 0x80:  # inside a character
            end -= 1
        piece = opening + data[start:end]
        opening, closing = _open_fence(piece)
        pieces.append(piece.removesuffix(b"\n") + closing if closing else piece)
        start = end
    texts = (piece.decode("utf-8", "surrogatepass") for piece in [*pieces, opening + data[start:]])
    return [piece for piece in texts if piece.strip()]


def _open_fence(piece: bytes) -> tuple[bytes, bytes]:
    """The lines that open and close the block of code that a piece ends in, if it does."""
    opened = None
    for line in re.finditer(rb"(?m)^( {0,8})(`{3,40}|~{3,40})([^`\n]{0,60})$", piece):
        if not opened:
            opened = line
        elif line[2].startswith(opened[2]) and not line[3].strip():
            opened = None
    return (opened[0] + b"\n", b"\n" + opened[1] + opened[2]) if opened else (b"", b"")


def _attachments(text: str) -> Object:
    """A link attachment for each Markdown link to an any:// URL, but not to members or spaces."""
    if "any://" not in text:
        return {}
    links = re.findall(r"\]\(\s*<?(any://(?![ms]/)[^\s()<>]+)>?(?:\s+\"[^\"\n]*\")?\s*\)", text)
    links += re.findall(r"any://f/[\w.-]+/[\w.-]*\w", text)  # however a file is named
    fitting = [url for url in links if len(url.encode("utf-8", "surrogatepass")) <= _LINK_BYTES]
    unique = list(dict.fromkeys(fitting))[:_ATTACHMENTS]
    return {f"a{index}": {"type": "link", "link": link} for index, link in enumerate(unique)}
