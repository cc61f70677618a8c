"""An object's body, kept as one record for each block of markdown."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, invalid, parse, refusal, require
from anyrt.store.data.catalog import Target, hosted
from anyrt.store.data.declarations import EDITOR
from anyrt.store.engines.dialect import in_slot
from anyrt.store.ids import new_record_id
from anyrt.store.router import Call, route
from anyrt.store.routes.objects import OBJECT

MARKDOWN = f"{OBJECT}/editor/{EDITOR}/markdown"
MAX_BLOCKS = 20_000
MAX_CHARS = 4 * 2**20
MAX_EDITS = 1000
MAX_REPLACEMENTS = 100_000
MAX_TOMBSTONES = 200

_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r"#{1,6} ")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")


class Content(Body, frozen=True):
    content: str | None = None


class Edit(Body, frozen=True):
    old_text: str = ""
    new_text: str = ""
    replace_all: bool = False


class Edits(Body, frozen=True):
    edits: tuple[Edit, ...] = ()


class _Cut(NamedTuple):
    start: int
    end: int
    edit: int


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


def _rendered(blocks: list[Object]) -> str:
    return "\n\n".join(block["text"] for block in blocks)


def _editor(call: Call, space: str, object_id: str) -> Target:
    if not (target := hosted(call.session, space, object_id, EDITOR)):
        raise refusal("dataset.not_declared", "the object's type has no editor part")
    return target


def _content(call: Call) -> str:
    if (content := parse(call.body, Content).content) is None:
        raise refusal("request.missing_field", 'content is required, even if it is ""')
    return content


def _check_room(blocks: int, chars: int) -> None:
    if blocks > MAX_BLOCKS or chars > MAX_CHARS:
        message = f"a body holds at most {MAX_BLOCKS} blocks and {MAX_CHARS} characters"
        raise WireError(413, "request.too_large", message)


def _nothing_changed() -> Object:
    return {"inserted": [], "updated": [], "deleted": [], "unchanged": 0}


@route(f"GET {MARKDOWN}")
def read(call: Call, space: str, object_id: str) -> Object:
    if not (target := hosted(call.session, space, object_id, EDITOR)):
        raise WireError(404, "dataset.not_found", "the object's type has no editor part")
    return {"content": _rendered(_blocks(target))}


@route(f"PUT {MARKDOWN}")
def replace(call: Call, space: str, object_id: str) -> Object:
    content, target = _content(call), _editor(call, space, object_id)
    return _rewrite(target, _blocks(target), content)


@route(f"PATCH {MARKDOWN}")
def edit(call: Call, space: str, object_id: str) -> Object:
    edits = parse(call.body, Edits).edits
    require(edits=edits)
    if len(edits) > MAX_EDITS:
        raise invalid(f"one request takes at most {MAX_EDITS} edits")
    target = _editor(call, space, object_id)
    if len(edits) > 100:  # each searches the whole body
        call.session.tx.lift_timeouts()
    old = _blocks(target)
    return _rewrite(target, old, edited(_rendered(old), edits))


@route(f"POST {MARKDOWN}/append")
def append(call: Call, space: str, object_id: str) -> Object:
    texts, target = split_blocks(_content(call)), _editor(call, space, object_id)
    # Blocks are numbered from 0 without gaps, so their count is the next position. Their stored
    # length is a little over that of their text, and far quicker to get.
    count, chars = call.session.totals(target.slot)
    _check_room(count + len(texts), chars + len("\n\n".join(texts)))
    blocks: list[Object] = [
        {"id": new_record_id(), "pos": pos, "text": text} for pos, text in enumerate(texts, count)
    ]
    target.write(blocks, [])
    return _nothing_changed() | {"inserted": [block["id"] for block in blocks]}


def edited(text: str, edits: Sequence[Edit]) -> str:
    """`text` with every edit made. Each is matched against the original."""
    cuts: list[_Cut] = []
    chars = len(text)
    for index, each in enumerate(edits):
        old, new = each.old_text, each.new_text
        require(oldText=old)
        quoted, details = repr(old[:80]), {"editIndex": index}
        if not (found := text.count(old)):
            raise refusal("markdown.no_match", f"{quoted} does not occur", details)
        if not each.replace_all and text.find(old) != text.rfind(old):
            message = f"{quoted} occurs more than once; quote more or set replaceAll"
            details["occurrences"] = max(found, 2)  # `count` leaves out those that overlap
            raise refusal("markdown.ambiguous_match", message, details)
        if len(cuts) + found > MAX_REPLACEMENTS:
            raise invalid(f"one request makes at most {MAX_REPLACEMENTS} replacements")
        chars += found * (len(new) - len(old))
        end = 0
        for _ in range(found):
            end = text.index(old, end) + len(old)
            cuts.append(_Cut(end - len(old), end, index))
    _check_room(0, chars)
    pieces, last = [], _Cut(0, 0, 0)
    for cut in sorted(cuts):
        if cut.start < last.end:
            message = f"two edits cover {text[cut.start : last.end][:80]!r}"
            both = {"editIndices": sorted((last.edit, cut.edit))}
            raise refusal("markdown.overlapping_edits", message, both)
        pieces += [text[last.end : cut.start], edits[cut.edit].new_text]
        last = cut
    return "".join(pieces) + text[last.end :]


def _rewrite(target: Target, old: list[Object], content: str) -> Object:
    texts = split_blocks(content)
    _check_room(len(texts), len(content))
    # The blocks that both versions end with keep their ids; the rest are paired from the top.
    head = _common(old, texts)
    tail = _common(old[head:][::-1], texts[head:][::-1])
    pairs = [
        *zip_longest(old[: len(old) - tail], texts[: len(texts) - tail]),
        *zip(old[len(old) - tail :], texts[len(texts) - tail :], strict=True),
    ]
    result = _nothing_changed()
    changed, pos = [], 0
    for block, text in pairs:
        if text is None:
            result["deleted"].append(block["id"])
            changed.append(target.session.tombstone(block))
            continue
        new = (block or {"id": new_record_id()}) | {"pos": pos, "text": text}
        pos += 1
        if block and block["text"] == text:
            result["unchanged"] += 1
        else:
            result["updated" if block else "inserted"].append(new["id"])
        if new != block:
            changed.append(new)
    if result["deleted"]:
        _drop_tombstones(target)
    target.write(changed, [])
    return result


def _drop_tombstones(target: Target) -> None:
    """No block's id comes twice, so a page that is rewritten all day need not keep them all."""
    session, slot = target.session, target.slot
    sql = f"SELECT ver FROM records r WHERE {in_slot('ver')} AND deleted = 1"
    if len(rows := session.tx.rows(sql, (slot.id,))) > MAX_TOMBSTONES:
        session.remove(slot, [ver for (ver,) in rows], unless_after=session.position(slot))
