"""Find finished runs in the index, passing over the parts of it where none can match.

The log only grows at its end, so what a full part holds in a field is worked out once and kept.
A search then costs a few comparisons for each part that it rules out.
"""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import msgspec

from anyrt.protocol.values import Json, Object, encode
from anyrt.traces import pipeline
from anyrt.traces.files import FINISHED
from anyrt.traces.index import Index
from anyrt.traces.pipeline import Spread
from anyrt.traces.records import UNREADABLE, Tokens
from anyrt.traces.totals import Summary

PART_BYTES = 2**18
_MAX_SPREADS = 2**14
_MARK_BYTES = 4096  # enough to hold a run's id
_MAX_NEEDLES = 8  # each is a pass over the text

# For each of its items, the line of a matching row holds one of the item's texts.
Needles = list[list[bytes]]

_decode = msgspec.json.Decoder(Summary).decode
_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(Summary)}
_TOKENS = {f"tokens.{field.encode_name}": field.name for field in msgspec.structs.fields(Tokens)}
_PATHS = {*_FIELDS, *_TOKENS} - {"tokens"}  # that lead to a number or a text
_spreads: dict[tuple[int, int, str], Spread | None] = {}  # by a part's start and mark, and a path


class _Part:
    """The lines that begin within PART_BYTES of `start`."""

    def __init__(self, file: BinaryIO, start: int, *, full: bool) -> None:
        self._file, self._start, self._full = file, start, full
        # Pruning any line of this part, or an earlier one, moves what follows it.
        self._mark = hash(os.pread(file.fileno(), _MARK_BYTES, start + PART_BYTES))

    @functools.cached_property
    def text(self) -> bytes:
        file = self._file
        if file.seek(max(self._start - 1, 0)):
            file.readline()
        room = self._start + PART_BYTES - 1 - file.tell()
        return file.read(room) + file.readline() if room >= 0 else b""

    def spread(self, path: str) -> Spread | None:
        """None if it is not known."""
        if path not in _PATHS:
            return None if path.partition(".")[0] in _FIELDS else pipeline.spread_of({None})
        key = self._start, self._mark, path
        with contextlib.suppress(KeyError):
            return _spreads[key]
        values = _values(self.text, path)
        spread = None if values is None else pipeline.spread_of(values)
        if self._full:
            if len(_spreads) >= _MAX_SPREADS:
                _spreads.clear()
            _spreads[key] = spread
        return spread

    def rows(self, needles: Needles) -> Iterator[Summary]:
        def holds_needles(text: bytes) -> bool:
            return all(any(needle in text for needle in choice) for choice in needles)

        if holds_needles(self.text):
            for line in filter(holds_needles, reversed(self.text.split(b"\n"))):
                with contextlib.suppress(*UNREADABLE):
                    yield _decode(line)


def candidates(index: Index, conditions: Callable[[], Object], program: str) -> Iterator[Summary]:
    """The finished runs that may match, last ended first. The filter may narrow on the way."""
    if not (path := index.traces / FINISHED).exists():
        yield from index.finished()
        return
    needles = [[encode(program)[1:-1]]] if program else []
    needles += [each for each in _needles(conditions()) if len(each) <= _MAX_NEEDLES][:_MAX_NEEDLES]
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        for start in reversed(range(0, size, PART_BYTES)):
            part = _Part(file, start, full=start + PART_BYTES + _MARK_BYTES <= size)
            if _may_have(part, program) and pipeline.may_match(conditions(), part.spread):
                yield from part.rows(needles)


def _may_have(part: _Part, program: str) -> bool:
    spread = part.spread("program") if program else None
    return not spread or not spread.whole or any(program in str(name) for name in spread.values)


def _needles(conditions: Object) -> Iterator[list[bytes]]:
    for key, wanted in conditions.items():
        if key == "$and":
            for each in wanted:
                yield from _needles(each)
        elif key == "$or":
            if all(firsts := [next(_needles(each), []) for each in wanted]):
                yield [needle for choice in firsts for needle in choice]
        else:
            for name, operand in pipeline.tests_of(wanted).items():
                options = {"$eq": [operand], "$in": operand}.get(name)
                if options and all(isinstance(option, str) for option in options):
                    yield list(map(encode, options))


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
