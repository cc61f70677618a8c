"""The URLs that a person wrote in the chat."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress

from anyrt.effects.base import EffectError
from anyrt.effects.http.url import Url, parse_url
from anyrt.wire.dataset import Dataset

MAX_MESSAGES = 1000  # the newest that name the host
_MAX_TRAILING = 8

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


async def is_written_by_person(messages: Dataset, url: Url) -> bool:
    """Whatever an agent or a program posts has an `agent` group, which it cannot take away."""
    # Other labels may be spelled in another way there.
    labels = [each for each in re.split(r"[.:]", url.host) if not each.startswith("xn--")]
    which = {
        "agent": {"$exists": False},
        "text": {"$regex": f"(?i){max(labels, key=len, default='')}"},
    }
    found = await messages.query(filter=which, sort=["-_ver.id"], limit=MAX_MESSAGES)
    return any(url in urls_in(message["text"]) for message in found)
