"""Record the values that depend on a worker's interpreter, such as the text of a traceback.

A pin is no step of the run: it has no number, and a trace may lack one or have one to spare.
"""

from msgspec import Raw, Struct

from anyrt.effects.base import Call, parse
from anyrt.protocol.values import Json, canonical
from anyrt.runs.chain.recorder import Recorder
from anyrt.traces.records import Pin, key_of

_SMALL_CHARS = 1024
_MAX_LARGE_CHARS = 16 * 2**20  # of all the larger pins that one attempt records


class _Asked(Struct):
    name: str
    about: Json
    text: str


def pin_of(call: Call) -> Pin:
    asked = parse(call.payload, _Asked)
    key = key_of(asked.name, canonical(asked.about))
    output = Raw(canonical(asked.text))
    return Pin(seq=call.seq, cell="main", name=asked.name, key=key, output=output)


class Pins:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._room = recorder, _MAX_LARGE_CHARS

    async def answer(self, call: Call) -> Json:
        recorder, pin = self._recorder, pin_of(call)
        if len(pin.output) > _SMALL_CHARS:
            self._room -= len(pin.output)
            if self._room < 0:
                return None
        if recorder.totals.in_flight:  # a call that was recorded without it comes next
            return None
        recorder.write(pin)
        if recorder.writer.size > recorder.caps.trace_bytes:
            raise recorder.overflow()
        return pin.output
