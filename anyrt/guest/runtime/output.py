"""`print` and `values`: what a cell printed is kept for it, and copied to the host."""

import builtins
import io
import sys
from dataclasses import dataclass, field
from typing import Any

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.encoding import stable_repr, utf8
from anyrt.guest.stdlib import legacy
from anyrt.protocol.frames import HEADER, MAX_PRINTED_BYTES, PRINT, PRINT_PART

MAX_PRINTS_PER_CELL = 10_000
_TRUNCATED = f"[output past {MAX_PRINTED_BYTES >> 20} MiB is dropped]".encode()


@dataclass(slots=True)
class Cell:
    prints: list[tuple[object, str]] = field(default_factory=list)  # with its text at the time
    last: object = None
    line: list[tuple[object, str]] = field(default_factory=list)  # prints that did not end theirs


cells: dict[str, Cell] = {}
active: list[Cell] = []  # innermost last
_bytes_left = 0  # bytes that the host will still take; negative once it has been told so


def begin() -> None:
    global _bytes_left
    _bytes_left = MAX_PRINTED_BYTES - 2 * HEADER.size - len(_TRUNCATED)
    cells.clear()
    active[:] = [cells.setdefault("main", Cell())]


def _send(text: str, kind: int) -> None:
    global _bytes_left
    if _bytes_left < 0:
        return
    data = utf8(text[:_bytes_left])
    if len(data) < _bytes_left:
        ipc.send(kind, data)
        _bytes_left = max(0, _bytes_left - len(data) - HEADER.size)
    else:
        ipc.send(PRINT, data[:_bytes_left].decode(errors="ignore").encode() + _TRUNCATED)
        _bytes_left = -1


def print(  # noqa: A001
    *objects: object,
    sep: str | None = " ",
    end: str | None = "\n",
    file: Any = None,
    flush: bool = False,
    **unknown: object,
) -> None:
    """Show values. One is kept as the object, for `values.get`; several are joined by `sep`."""
    if unknown and not legacy.active:
        raise TypeError(f"print() got an unexpected keyword argument {min(unknown)!r}")
    # Standard output is another under `contextlib.redirect_stdout`.
    if (sys.stdout if file is None else file) is not STREAM or (legacy.active and file is not None):
        builtins.print(*objects, sep=sep, end=end, file=file, flush=flush)
    elif (sep == " " and end == "\n") or legacy.active:
        _show(objects)
    elif isinstance(sep, str | None) and isinstance(end, str | None):
        _show(objects, " " if sep is None else sep, "\n" if end is None else end)
    else:
        raise TypeError("sep and end must each be None or a string")


def _show(objects: tuple[object, ...], sep: str = " ", end: str = "\n") -> None:
    if _bytes_left < 0 and len(active) == 1:
        return  # nobody would see it
    if len(objects) == 1:
        (value,) = objects
        text = stable_repr(value) if type(value).__str__ is object.__str__ else str(value)
    elif legacy.active:
        value = text = sep.join(o if isinstance(o, str) else stable_repr(o) for o in objects)
    else:
        value = text = sep.join(
            stable_repr(o) if type(o).__str__ is object.__str__ else str(o) for o in objects
        )
    if end == "\n" and not active[-1].line:
        _keep(value, text)
        _send(text, PRINT)
    elif text := text + end:
        active[-1].line.append((value, text))
        _send(text.removesuffix("\n"), PRINT if text.endswith("\n") else PRINT_PART)
        if text.endswith("\n"):
            _keep_line()


def end_line() -> None:
    """A cell's last line ends with the cell."""
    if active[-1].line:
        _keep_line()
        _send("", PRINT)


def _keep_line() -> None:
    line = active[-1].line
    text = "".join(text for _, text in line).removesuffix("\n")
    _keep(line[0][0] if len(line) == 1 else text, text)
    line.clear()


def _keep(value: object, text: str) -> None:
    prints = active[-1].prints
    if len(prints) < MAX_PRINTS_PER_CELL:
        prints.append((value, text))
    elif len(prints) == MAX_PRINTS_PER_CELL:
        notice = f"[prints past {MAX_PRINTS_PER_CELL:,} are dropped]"
        prints.append((notice, notice))


class Stream(io.TextIOBase):
    """Standard output and error."""

    encoding = "utf-8"
    _unfinished = ""

    def write(self, text: str, /) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        lines, newline, rest = text.rpartition("\n")
        if newline:
            _show((self._unfinished + lines,))
            self._unfinished = ""
        if legacy.active:
            self._unfinished += rest
        elif rest:
            _show((rest,), end="")
        return len(text)

    def writable(self) -> bool:
        return True

    def reconfigure(self, **options: object) -> None:
        """There is nothing to set."""


STREAM: object = Stream()


class Values:
    """The objects that earlier cells printed or ended with."""

    def get(self, cell_id: str, i: int | str = "last") -> Any:
        """A cell's i-th printed object, or its last value."""
        if cell_id not in cells:
            raise KeyError(f"no cell {cell_id!r}; there are: {', '.join(map(str, cells))}")
        cell = cells[cell_id]
        if i == "last" and cell.last is not None:
            return cell.last
        if isinstance(i, int) and -len(cell.prints) <= i < len(cell.prints):
            return cell.prints[i][0]
        raise KeyError(f"cell {cell_id!r} has no value {i!r}; it printed {len(cell.prints)}")

    def list(self) -> dict[str, dict[str, int | bool]]:
        """For each cell that has values: how many prints, and whether it has a last value."""
        return {
            cell_id: {"n_prints": len(cell.prints), "has_last": cell.last is not None}
            for cell_id, cell in cells.items()
            if cell.prints or cell.last is not None
        }


values = Values()
