"""Find finished runs in the index, passing over the blocks of it where none can match.

The log only grows at its end, so what a full block holds in a field is worked out once and kept.
A search then costs a few comparisons for each block that it rules out.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from anyrt.protocol.values import Json, encode
from anyrt.query.filters import Filter, Test
from anyrt.query.values import Path
from anyrt.traces.field_stats import FieldStats, may_match, stats_of
from anyrt.traces.index import Block, Index
from anyrt.traces.records import UNREADABLE, Tokens
from anyrt.traces.totals import Summary

_MAX_KNOWN = 2**14
_MAX_NEEDLES = 8  # each is a pass over the text

_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(Summary)}
_TOKENS = {f"tokens.{field.encode_name}": field.name for field in msgspec.structs.fields(Tokens)}
_PATHS = {*_FIELDS, *_TOKENS} - {"tokens"}  # that lead to a number or a text
_known: dict[object, FieldStats | None] = {}  # by a block's version and a path


def candidates(
    index: Index, conditions: Callable[[], Sequence[Filter]], program: str
) -> Iterator[Summary]:
    """The finished runs that may match, last ended first. The filter may narrow on the way."""
    # The line of a matching row holds one of the texts in each of these lists.
    needles = [[encode(program)[1:-1]]] if program else []
    needles += [each for each in _needles(conditions()) if len(each) <= _MAX_NEEDLES][:_MAX_NEEDLES]

    def holds_needles(text: bytes) -> bool:
        return all(any(needle in text for needle in choice) for choice in needles)

    def pick(block: Block) -> Iterable[bytes]:
        stats_at = functools.partial(_stats, block)
        possible = all(may_match(condition, stats_at) for condition in conditions())
        if possible and _may_have(block, program) and holds_needles(block.text):
            return filter(holds_needles, block.lines())
        return ()

    return index.finished(pick)


def _may_have(block: Block, program: str) -> bool:
    stats = _stats(block, ("program",)) if program else None
    return not stats or not stats.complete or any(program in str(name) for name in stats.values)


def _stats(block: Block, segments: Path) -> FieldStats | None:
    """None if they are not known."""
    if (path := ".".join(segments)) not in _PATHS:
        return None if segments[0] in _FIELDS else stats_of({None})
    if (key := (block.version, path)) in _known:
        return _known.get(key)  # another thread may have cleared it meanwhile
    values = _values(block.text, path)
    stats = None if values is None else stats_of(values)
    if block.version:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        _known[key] = stats
    return stats


def _needles(conditions: Sequence[Filter]) -> Iterator[list[bytes]]:
    for each in conditions:
        if isinstance(each, Test):
            if each.operator == "$in" and {type(option) for option in each.operand} == {str}:
                yield list(map(encode, each.operand))
        elif each.holds == "all":
            yield from _needles(each.parts)
        elif each.holds == "any" and all(firsts := [next(_needles([p]), []) for p in each.parts]):
            yield [needle for choice in firsts for needle in choice]


def _values(text: bytes, path: str) -> set[Json] | None:
    """Only the one field is decoded. None if the lines cannot be read in that way."""
    get = operator.attrgetter(f"value.{_TOKENS[path]}" if path in _TOKENS else "value")
    try:
        return set(map(get, _decoder(path.partition(".")[0]).decode_lines(text)))
    except UNREADABLE:
        return None


@functools.cache
def _decoder(name: str) -> msgspec.json.Decoder[Any]:
    shape = msgspec.defstruct(
        "Field", [("value", _FIELDS[name].type)], rename={"value": name}, gc=False
    )
    return msgspec.json.Decoder(shape)
