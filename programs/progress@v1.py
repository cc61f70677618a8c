"""Show a progress bar for a long job, and wake the agent when it ends.

Call start, then tick once per chunk of work and at least every 45 s, then done or fail.
`job` is a name of letters, digits and ._- . With `notify=baoSpaceConfig` the ending is
posted to the chat, where the agent answers it. Bars are not stored: an ended one lasts 60 s.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import span, use

__any_tool__ = True

Record = dict[str, Any]

c = use("any@v1")

_ID_CHARS, _TITLE_BYTES, _MESSAGE_BYTES = 128, 256, 1024

_bars: dict[str, "_Bar"] = {}


def _clip(text: Any, size: int) -> str:
    """The registry refuses long text, and a long label should not end a job."""
    return str(text).encode(errors="replace")[:size].decode(errors="ignore")


class _Bar:
    """One row of the registry, with what this run knows of it, to restore it if it expires."""

    def __init__(self, space: str, job: str) -> None:
        self.space, self.job, self.id = space, job, f"{job}.{space}"
        self.title = job
        self.program: str | None = None
        self.state: Record = {}

    def post(self, action: str, body: Record) -> bool:
        """False if the row is not there."""
        try:
            c._call("post", "processes", self.id, action, body=body)
        except c.AnyError as error:
            if error.code != "process.not_found":
                raise
            return False
        return True

    def register(self) -> None:
        body = {"id": self.id, "kind": "agent", "title": self.title, "target": self.space}
        c._call("post", "processes", body={**body, "scope": "account"})
        self.post("progress", self.state)

    def advance(self, changes: Record) -> None:
        self.state.update(changes)
        if not self.post("progress", changes):
            self.register()

    def refresh(self) -> None:
        """Learn what other runs have reported."""
        for row in c._call("get", "processes").get("processes") or []:
            if row["id"] == self.id:
                self.title = row["title"]
                self.state = {key: row[key] for key in ("done", "total", "message") if key in row}

    def retitle(self, label: str) -> None:
        self.title = _clip(label, _TITLE_BYTES).strip() or self.job


def _bar(space: Any, job: str) -> _Bar:
    space_id = c._space_id(space)
    room = _ID_CHARS - len(space_id) - 1
    if not (isinstance(job, str) and len(job) <= room and re.fullmatch(r"[A-Za-z0-9._-]+", job)):
        raise ValueError(f"a job's name is 1 to {room} letters, digits or ._- , not {job!r}")
    bar = _Bar(space_id, job)
    return _bars.setdefault(bar.id, bar)


def _changes(current: float | None, total: float | None, detail: Any) -> Record:
    counts = {"done": current, "total": total}
    changes: Record = {key: max(0, int(n)) for key, n in counts.items() if n is not None}
    return changes if detail is None else {**changes, "message": _clip(detail, _MESSAGE_BYTES)}


def _notify(target: Any, bar: _Bar, outcome: str) -> None:
    """Post under a name that is not the agent's, so that the agent answers."""
    try:
        chat = target.get("chatId") if isinstance(target, Mapping) else None
        agent = {"name": f"trigger:{bar.job}", "done": True}
        message = {"text": f"Job {bar.job} {outcome}", "agent": agent}
        c.chat_send(target, chat or c.general_chat(target), message)
    except Exception as error:  # the job's outcome stands, whatever becomes of its notice
        print(f"the notice for {bar.job} was not posted: {error}")


@span(kind="mutator", label="Starting: {label}")
def start(
    space: Any,
    job: str,
    label: str,
    total: int = 0,
    current: int = 0,
    detail: str = "",
    program: str | None = None,
) -> str:
    """Show the bar, or restart it; total=0 means unknown. Returns the process id.

    `program` names the job's program in the notice of a failure, so that it can be mended.
    """
    bar = _bar(space, job)
    bar.retitle(label)
    bar.program = program
    bar.state = _changes(current, total, detail)
    bar.register()
    return bar.id


@span(kind="mutator", label="Reporting on {job}")
def tick(
    space: Any,
    job: str,
    current: int,
    total: int | None = None,
    detail: str | None = None,
    label: str | None = None,
) -> str:
    """Move the bar to `current`; what is left out stays. Restores a bar that has expired."""
    bar = _bar(space, job)
    changes = _changes(current, total, detail)
    if label is None or label == bar.title:
        bar.advance(changes)
    else:  # only registering again changes a title, and that resets the counts
        bar.refresh()
        bar.retitle(label)
        bar.state.update(changes)
        bar.register()
    return bar.id


@span(kind="mutator", label="Finishing {job}")
def done(space: Any, job: str, notify: Any = None) -> int:
    """End the bar as done. Returns 1, or 0 if there was none; the notice is posted either way."""
    bar = _bar(space, job)
    if notify:
        bar.refresh()
    finished = bar.post("finish", {"status": "done"})
    if notify:
        current, total = bar.state.get("done", 0), bar.state.get("total")
        count = f" — {current}/{total}" if total else f" — {current}" if current else ""
        _notify(notify, bar, f"is DONE{count}")
    return int(finished)


@span(kind="mutator", label="Reporting that {job} failed")
def fail(space: Any, job: str, error: Any, detail: str | None = None, notify: Any = None) -> str:
    """End the bar as failed, with the reason. Returns the process id."""
    bar = _bar(space, job)
    reason = _clip(error, _MESSAGE_BYTES).strip() or "no reason given"
    bar.advance(_changes(None, None, detail))
    bar.post("finish", {"status": "failed", "error": {"message": reason}})
    if notify:
        _notify(notify, bar, f"FAILED: {reason}" + (f" (in {bar.program})" if bar.program else ""))
    return bar.id


@span(kind="getter", label="Listing jobs")
def jobs(space: Any) -> list[Record]:
    """The space's live bars: [{job, label, status, current, total, detail, error}]."""
    suffix = f".{c._space_id(space)}"
    return [
        {
            "job": row["id"].removesuffix(suffix),
            "label": row["title"],
            "status": row["state"],
            "current": row.get("done", 0),
            "total": row.get("total", 0),
            "detail": row.get("message", ""),
            "error": (row.get("error") or {}).get("message"),
        }
        for row in c.list_processes()
        if row["kind"] == "agent" and row["id"].endswith(suffix)
    ]
