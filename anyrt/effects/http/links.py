"""The URLs that a person wrote in the chat."""

import html
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import EffectError, Scope
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.wire import WireError
from anyrt.wire.client import is_outage
from anyrt.wire.dataset import Dataset

MAX_MESSAGES = 1000  # the newest that name the host
_MAX_TRAILING = 8
_MAX_KEPT, _KEPT_S = 256, 1.0

# A word ends at a space, at quotes and brackets that no URL has, and in the middle of `[a](b)`.
_BREAK = re.compile(r'[\s<>"`|“”«»、。，！？（）「」【】]+|\]\(')
_START = re.compile(r"https?://", re.IGNORECASE)
_BARE = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost)(?::\d+)?(?:[/?#]|\W*\Z)")
_OPENING = "([{'*_~‘"
_CLOSING = ".,;:!?)]}'*_~’…"


def urls_in(text: str) -> Iterator[Url]:
    """Each way to read each link: where one ends is not always clear, and it may lack a scheme."""
    for word in _BREAK.split(text):
        if start := _START.search(word):
            links = [word[start.start() :]]
        elif _BARE.match(word := word.lstrip(_OPENING)):
            links = [f"https://{word}", f"http://{word}"]
        else:
            continue
        for link in links:
            unescaped = html.unescape(re.sub(r"\\(?=\W|_)", "", link))  # Markdown's escapes
            for spelling in {link, unescaped}:
                shortest = max(len(spelling.rstrip(_CLOSING)), len(spelling) - _MAX_TRAILING)
                for end in range(shortest, len(spelling) + 1):
                    with suppress(EffectError):
                        yield parse_url(spelling[:end])


class Links:
    """Whatever an agent or a program posts has an `agent` group, which it cannot take away."""

    def __init__(self, agent: AgentSpace) -> None:
        self._agent = agent
        self._found: dict[tuple[str, str], tuple[float, set[Url]]] = {}  # by run and host

    async def has(self, url: Url, scope: Scope) -> bool:
        """A search serves one run for a moment, since a batch asks for many links at a host."""
        run_id, chat_id = scope.run_id, scope.context.get("chat") or self._agent.chat
        until, urls = self._found.get((run_id, url.host), (0.0, set()))
        if until < time.monotonic():
            urls = await self._search(self._agent.in_chat(chat_id).messages, url.host)
            if len(self._found) >= _MAX_KEPT:
                self._found.clear()
            self._found[run_id, url.host] = time.monotonic() + _KEPT_S, urls
        return url in urls

    async def _search(self, messages: Dataset, host: str) -> set[Url]:
        # A label that is not ASCII has another spelling there.
        labels = [each for each in re.split(r"[.:]", host) if not each.startswith("xn--")]
        pattern = f"(?i){max(labels, key=len, default='')}"
        which = {"agent": {"$exists": False}, "text": {"$regex": pattern}}
        try:
            found = await messages.query(filter=which, sort=["-_ver.id"], limit=MAX_MESSAGES)
        except WireError as error:
            if is_outage(error):
                raise
            return set()  # such as a search that took too long; the person is then asked
        return {url for message in found for url in urls_in(message["text"]) if url.host == host}
