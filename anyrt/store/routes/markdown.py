"""An object's body, kept as one record for each block of markdown."""

import re
from itertools import zip_longest

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, parse, refusal
from anyrt.store.catalog import Target, hosted
from anyrt.store.declarations import EDITOR
from anyrt.store.router import Call, route
from anyrt.store.routes.objects import OBJECT
from anyrt.store.values import new_record_id

MARKDOWN = f"{OBJECT}/editor/{EDITOR}/markdown"
MAX_BLOCKS = 20_000

_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r"#{1,6} ")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")


class Content(Body, frozen=True):
    content: str | None = None


def split_blocks(content: str) -> list[str]:
    """Paragraphs, headings and top-level list items; fenced code stays whole."""
    blocks: list[list[str]] = [[]]
    fence = ""
    for line in content.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        if fence:
            blocks[-1].append(line)
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif not line.strip():
            blocks.append([])
        elif _HEADING.match(line):
            blocks += [[line], []]
        elif _ITEM.match(line):
            blocks.append([line])
        else:
            blocks[-1].append(line)
            fence = opening[1] if (opening := _FENCE.match(line)) else ""
    return ["\n".join(lines) for lines in blocks if lines]


def _blocks(target: Target) -> list[Object]:
    return sorted(target.session.all(target.slot), key=lambda block: block["pos"])


def _common(blocks: list[Object], texts: list[str]) -> int:
    pairs = list(zip(blocks, texts, strict=False))
    return next((n for n, (block, text) in enumerate(pairs) if block["text"] != text), len(pairs))


@route(f"GET {MARKDOWN}")
def read(call: Call, space: str, object_id: str) -> Object:
    if not (target := hosted(call.session, space, object_id, EDITOR)):
        raise WireError(404, "dataset.not_found", "the object's type has no editor part")
    return {"content": "\n\n".join(block["text"] for block in _blocks(target))}


@route(f"PUT {MARKDOWN}")
def replace(call: Call, space: str, object_id: str) -> Object:
    if (content := parse(call.body, Content).content) is None:
        raise refusal("request.missing_field", 'content is required; "" empties the body')
    if not (target := hosted(call.session, space, object_id, EDITOR)):
        raise refusal("dataset.not_declared", "the object's type has no editor part")
    old, texts = _blocks(target), split_blocks(content)
    if len(texts) > MAX_BLOCKS:
        raise WireError(413, "request.too_large", f"a body holds at most {MAX_BLOCKS} blocks")
    # The blocks that both versions end with keep their ids; the rest are paired from the top.
    head = _common(old, texts)
    tail = _common(old[head:][::-1], texts[head:][::-1])
    pairs = [
        *zip_longest(old[: len(old) - tail], texts[: len(texts) - tail]),
        *zip(old[len(old) - tail :], texts[len(texts) - tail :], strict=True),
    ]
    result: Object = {"inserted": [], "updated": [], "deleted": [], "unchanged": 0}
    changed, pos = [], 0
    for block, text in pairs:
        if text is None:
            result["deleted"].append(block["id"])
            changed.append(call.session.tombstone(block))
            continue
        new = (block or {"id": new_record_id()}) | {"pos": pos, "text": text}
        pos += 1
        if block and block["text"] == text:
            result["unchanged"] += 1
        else:
            result["updated" if block else "inserted"].append(new["id"])
        if new != block:
            changed.append(new)
    target.write(changed, [])
    return result
