"""One run as the host sees it. It answers the worker's frames, and checks each of them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from anyrt.protocol import frames
from anyrt.protocol.frames import HEADER, Job, check_shape, frame, may_be_misshapen
from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.sandbox.bytecode import BytecodeCache, Key
from anyrt.sandbox.library import REQUESTS, Library
from anyrt.sandbox.worker import Frame, Worker, WorkerLost, decode_failure

_T = TypeVar("_T")


@dataclass(slots=True)
class Answer:
    output: Json = None  # may be a msgspec.Raw, except from `module.resolve`
    error: tuple[str, str] | None = None  # type, message
    # Called once the answer is on its way, and before the worker's next frame is read.
    afterwards: Callable[[], None] = lambda: None
    # In a replay: gives the content of an AHEAD frame, or None to leave the last one standing.
    ahead: Callable[[], Json] | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    value: Json
    error: Object | None  # type, message and, for a program's own exception, traceback
    fuel_used: int
    machine_fault: bool = False


class NeedsData(Exception):
    """The run has imported a package that only the data template has. Its worker is gone."""


OnEffect = Callable[[str, Object, int], Awaitable[Answer]]  # name, payload, fuel used so far

decode_effect = msgspec.json.Decoder(tuple[str, Object]).decode
_decode_use = msgspec.json.Decoder(tuple[str, str | None]).decode
_decode_import = msgspec.json.Decoder(tuple[int, str]).decode
_MAX_PIECES_BYTES = (frames.MAX_BLOB_BYTES + 2) // 3 * 4


def parsed(parse: Callable[[bytes], _T], body: bytes) -> _T:
    try:
        value = parse(body)
        if may_be_misshapen(body):
            check_shape(value)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise WorkerLost(f"the worker sent a malformed frame: {error}") from None
    return value


@dataclass(slots=True)
class Execution:
    job: Job
    on_effect: OnEffect
    on_print: Callable[[str], None]
    cache: BytecodeCache
    library: Library
    compile_elsewhere: Callable[[Key], Awaitable[bytes | None]]
    restart_clock: Callable[[], None]
    fuel_used: int = 0
    is_computing: bool = True  # the worker has used more since it last said
    # The modules sent: each one's number by object id and marker, and by number its spec and
    # what that resolved to.
    _numbers: dict[bytes, int] = field(default_factory=dict)
    _sent: list[tuple[str, Object]] = field(default_factory=list)
    _uncached: Key | None = None  # the program, if its own worker is to compile it
    _begun: bool = False
    _pieces: bytearray | None = None
    _printed_bytes: int = 0
    _line: bytearray = field(default_factory=bytearray)  # printed, and not yet ended

    async def first_frames(self) -> bytes:
        """The job with its program, which saves the worker asking for it."""
        return frame(frames.RUN, encode(self.job)) + await self._use(self.job.program, None)

    async def serve(self, worker: Worker, first: Frame) -> Outcome:
        """Answer the worker's frames, from `first` until its last. Raises WorkerLost."""
        self._begun = True
        kind, fuel_used, body = await self.library.serve(worker, first)
        if kind == frames.BYTECODE and self._uncached is not None:
            # The program runs only after this frame, so it cannot have forged it.
            self.cache.put(self._uncached, body)
            kind, fuel_used, body = await worker.receive()
        while True:
            self.is_computing = False
            self.fuel_used = fuel_used = min(fuel_used, self.job.fuel)
            if kind == frames.EFFECT:
                name, payload = parsed(decode_effect, body)
                if self._pieces is not None:
                    payload["data"], self._pieces = self._pieces.decode("latin-1"), None
                answer = await self.on_effect(name, payload, fuel_used)
                try:
                    await worker.send(self._replayed(answer) if answer.ahead else reply(answer))
                finally:
                    answer.afterwards()
                del payload, answer  # they may be large, and the program may now wait for long
                worker.expect_soon()
            elif kind == frames.NOTIFY:
                (await self.on_effect(*parsed(decode_effect, body), fuel_used)).afterwards()
                worker.expect_soon()
            elif kind == frames.RESULT:
                return Outcome(parsed(decode, body), None, fuel_used)
            elif kind == frames.FAILURE:
                return Outcome(None, msgspec.to_builtins(parsed(decode_failure, body)), fuel_used)
            elif kind == frames.USE:
                await worker.send(await self._use(*parsed(_decode_use, body)))
            elif kind == frames.IMPORT:
                await worker.send(await self._import(*parsed(_decode_import, body)))
            elif kind in REQUESTS:
                kind, fuel_used, body = await self.library.serve(worker, (kind, fuel_used, body))
                continue
            elif kind == frames.SOURCE:
                _, found = self._numbered(parsed(int, body))
                await worker.send(reply(Answer(found["source"])))
            elif kind in (frames.PRINT, frames.PRINT_PART):
                self._print(body, ends_line=kind == frames.PRINT)
            elif kind == frames.PIECE:
                self._add_piece(body)
            elif kind == frames.MOVE:
                self._line.clear()  # the next worker prints it again
                raise NeedsData
            else:
                raise WorkerLost(f"the worker sent an unexpected frame of kind {kind}")
            self.is_computing = True
            kind, fuel_used, body = await worker.receive()

    def close(self) -> None:
        if self._line:
            self._flush_line()

    def _replayed(self, answer: Answer) -> bytes:
        """The time that a replay takes was spent before, within the timeout."""
        self.restart_clock()
        ahead = answer.ahead and answer.ahead()
        return (b"" if ahead is None else frame(frames.AHEAD, encode(ahead))) + reply(answer)

    async def _use(self, spec: str, caller: str | None) -> bytes:
        return await self._module({"spec": spec, "frm": caller}, f"<{spec}>")

    async def _import(self, number: int, file: str) -> bytes:
        spec, found = self._numbered(number)
        payload = {"spec": spec, "file": file, "frm": found["objectId"]}
        payload |= {"marker": found["marker"], "package": found.get("package")}
        return await self._module(payload, f"<{spec}/{file}>")

    async def _module(self, payload: Object, filename: str) -> bytes:
        answer = await self.on_effect("module.resolve", payload, self.fuel_used)
        answer.afterwards()
        if answer.error is not None:
            return reply(answer)
        found = answer.output
        version = encode((found["objectId"], found["marker"]))
        number = self._numbers.setdefault(version, len(self._sent))
        data: bytes | None = b""
        if number == len(self._sent):
            self._sent.append((payload["spec"], found))
            data = await self._bytecode((found["source"], filename))
        head = encode((number, found["objectId"], filename, data is None, *found.get("files", ())))
        body = found["source"].encode() if data is None else data
        return frame(frames.MODULE, b"%b\n%b" % (head, body))

    async def _bytecode(self, key: Key) -> bytes | None:
        """None leaves it to the run's own worker, which also reports what is wrong with it."""
        bytecode = self.cache.get(key)
        if bytecode is None and self._begun:
            return await self.compile_elsewhere(key)
        if bytecode is None:
            self._uncached = key
        return bytecode

    def _numbered(self, number: int) -> tuple[str, Object]:
        if not 0 <= number < len(self._sent):
            raise WorkerLost("the worker asked for a source that it was never given")
        return self._sent[number]

    def _print(self, body: bytes, *, ends_line: bool) -> None:
        self._printed_bytes += HEADER.size + len(body)
        if self._printed_bytes > frames.MAX_PRINTED_BYTES:
            raise WorkerLost("the worker printed past the limit")
        self._line += body
        if ends_line:
            self._flush_line()

    def _flush_line(self) -> None:
        self.on_print(self._line.decode(errors="replace"))
        self._line.clear()

    def _add_piece(self, body: bytes) -> None:
        if self._pieces is None:
            self._pieces = bytearray()
        self._pieces += body
        if len(self._pieces) > _MAX_PIECES_BYTES:
            raise WorkerLost("the worker sent a blob past the limit")


def reply(answer: Answer) -> bytes:
    if answer.error is None:
        return frame(frames.OUTPUT, encode(answer.output))
    return frame(frames.ERROR, encode(answer.error))
