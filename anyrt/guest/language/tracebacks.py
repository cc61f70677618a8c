"""Errors as a program's author wants them: the program's own frames, with their source text."""

import inspect
import io
import linecache
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, TracebackType
from typing import Any

from anyrt.guest.language.advice import advice
from anyrt.protocol.values import Object

MAX_FRAMES = 8
MAX_TEXT_CHARS = 64 * 1024  # of a message, and of a traceback

_sources: dict[str, Callable[[], str]] = {}
_lines: dict[str, list[str]] = {}


def register(filename: str, source: Callable[[], str]) -> None:
    """Mark a file name as the guest's. Its source is asked for only if a line is needed."""
    _sources[filename] = source
    _lines.pop(filename, None)


def is_guest(filename: str) -> bool:
    return filename in _sources


def _getlines(filename: str, module_globals: object = None) -> list[str]:
    if filename in _sources and filename not in _lines:
        text = _sources[filename]().removeprefix("\ufeff")
        _lines[filename] = io.StringIO(text, newline=None).readlines()
    return _lines.get(filename, [])


def _clip(text: str) -> str:
    half = MAX_TEXT_CHARS // 2
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:half]} […] {text[-half:]}"


def message_of(error: BaseException) -> str:
    try:
        return _clip(str(error))
    except Exception:
        return "<exception str() failed>"


def _format(error: BaseException) -> str:
    """With the innermost frames of each exception in the chain."""
    if isinstance(error, SyntaxError) and not error.text and error.filename in _sources:
        error.text = linecache.getline(error.filename, error.lineno or 0) or None
    summary = traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)
    pending: list[Any] = [summary]
    while pending:
        if each := pending.pop():
            del each.stack[:-MAX_FRAMES]
            pending += [each.__cause__, each.__context__, *(each.exceptions or ())]
    hint = advice(error)
    return "".join(summary.format()) + (f"{hint}\n" if hint else "")


def report(error: BaseException) -> Object:
    """`{type, message, traceback}`."""
    try:
        text = _clip(_format(error))
    except Exception:  # such as a SyntaxError that the program filled with nonsense
        text = ""
    return {"type": type(error).__name__, "message": message_of(error), "traceback": text}


def _of_guest(entry: TracebackType | None) -> TracebackType | None:
    """The traceback without the frames of libraries and of the runtime."""
    entries, kept = [], None
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        if entry.tb_frame.f_code.co_filename in _sources:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def _is_asked_by_package() -> bool:
    """An installed package may go by its own frames, as pyparsing does."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "traceback"):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename in _sources:
        return False
    top = str(frame.f_globals.get("__name__")).partition(".")[0]
    return top != "anyrt" and top not in sys.stdlib_module_names


def install() -> None:
    """Make `traceback` and `inspect` find guest source, and show no other frames."""
    summarise, extract = traceback.TracebackException.__init__, traceback.StackSummary.extract
    extract_all = traceback.extract_tb

    def summarise_guest(
        self: Any, exc_type: Any, exc_value: Any, exc_traceback: Any, **options: Any
    ) -> None:
        if isinstance(exc_value, ModuleNotFoundError) and exc_type.__name__ == "ImportError":
            exc_type = ImportError  # or Python 3.15 would reword a refusal of the import gate
        summarise(self, exc_type, exc_value, _of_guest(exc_traceback), **options)

    def extract_guest(frame_gen: Iterable[tuple[FrameType, int]], **options: Any) -> Any:
        if _is_asked_by_package():
            return extract(frame_gen, **options)
        return extract((at for at in frame_gen if at[0].f_code.co_filename in _sources), **options)

    def extract_tb(tb: TracebackType | None, limit: int | None = None) -> Any:
        return extract_all(tb if _is_asked_by_package() else _of_guest(tb), limit)

    traceback.TracebackException.__init__ = summarise_guest  # type: ignore[method-assign]
    traceback.StackSummary.extract = staticmethod(extract_guest)  # type: ignore[method-assign]
    vars(traceback).update(extract_tb=extract_tb)
    vars(linecache).update(getlines=_getlines, lazycache=lambda *_: False)
