"""The registry of running processes. A row that nobody reports on expires."""

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, check_match, check_size, given, invalid, parse, require
from anyrt.store.live import bus
from anyrt.store.router import Call, route
from anyrt.store.routes.events import NAME, Addressed, check_address

RUNNING_S = 45
FINISHED_S = 60
MAX_PROCESSES = 4096
ENDINGS = ("done", "failed", "cancelled")


class Registration(Addressed, frozen=True):
    id: str = ""
    kind: str = ""
    title: str = ""


class Progress(Body, frozen=True):
    done: int | None = None
    total: int | None = None
    message: str | None = None


class Failure(Body, frozen=True):
    code: str = ""
    message: str = ""


class Finish(Body, frozen=True):
    status: str = ""
    error: Failure | None = None


class Cancel(Body, frozen=True):
    identity: str = ""


def _rows(call: Call, condition: str = "TRUE", *params: object) -> list[Object]:
    session = call.session
    sql = f"SELECT peer, doc FROM processes WHERE expires > ? AND {condition} ORDER BY seen"
    rows = [(device, decode(doc)) for device, doc in session.tx.rows(sql, (session.now, *params))]
    return [row for device, row in rows if row["scope"] != "device" or device == session.device]


def _not_found(process_id: str) -> WireError:
    return WireError(404, "process.not_found", f"no process {process_id!r}; register it again")


def _find(call: Call, process_id: str) -> Object:
    call.session.tx.lock(bus.TOPIC)  # each change is an event too
    if not (rows := _rows(call, "id = ?", process_id)):
        raise _not_found(process_id)
    return rows[0]


def _emit(call: Call, row: Object, name: str, data: Json) -> Object:
    address: Object = {key: row[key] for key in ("scope", "spaceId") if key in row}
    event: Object = {"type": f"process.{name}", **address, "target": row["id"], "data": data}
    return {"subscribers": call.bus.publish(call.session, event)}


def _save(call: Call, row: Object, name: str) -> Object:
    session = call.session
    row = {key: value for key, value in row.items() if value or key == "done"}
    row["updatedAt"] = int(session.now)
    expires = session.now + (RUNNING_S if row["state"] == "running" else FINISHED_S)
    session.tx.send("DELETE FROM processes WHERE expires <= ?", (session.now,))
    session.tx.send(
        "INSERT INTO processes"
        " VALUES (?, ?, (SELECT coalesce(max(seen), 0) + 1 FROM processes), ?, ?)"
        " ON CONFLICT (id) DO UPDATE"
        " SET peer = excluded.peer, expires = excluded.expires, doc = excluded.doc",
        (row["id"], session.device, expires, encode(row).decode()),
    )
    shown = ("kind", "title", "target", "done", "total", "message", "error")
    return _emit(call, row, name, {key: row[key] for key in shown if key in row})


@route("GET /v1/processes")
def listing(call: Call) -> Object:
    return {"processes": _rows(call)}


@route("POST /v1/processes", durable=False)
def register(call: Call) -> Object:
    body = parse(call.body, Registration)
    require(id=body.id, kind=body.kind, title=body.title)
    check_match("id", body.id, NAME)
    check_match("kind", body.kind, NAME)
    check_size("title", body.title, 256)
    check_address(call, body)
    call.session.tx.lock(bus.TOPIC)
    others = "SELECT count(*) FROM processes WHERE expires > ? AND id <> ?"
    if call.session.tx.value(others, (call.session.now, body.id)) >= MAX_PROCESSES:
        message = f"{MAX_PROCESSES} processes are running or ended within {FINISHED_S} s"
        raise WireError(429, "process.too_many", message)
    row = {"identity": call.session.account, "self": True, **given(body)}
    started = {"state": "running", "done": 0, "startedAt": int(call.session.now)}
    return _save(call, row | started, "started")


@route("POST /v1/processes/:id/progress", durable=False)
def progress(call: Call, process_id: str) -> Object:
    body = parse(call.body, Progress)
    if min(body.done or 0, body.total or 0) < 0:
        raise invalid("done and total cannot be negative")
    check_size("message", body.message or "", 1024)
    row = _find(call, process_id) | given(body) | {"state": "running", "error": None}
    return _save(call, row, "progress")


@route("POST /v1/processes/:id/finish", durable=False)
def finish(call: Call, process_id: str) -> Object:
    body = parse(call.body, Finish)
    require(status=body.status)
    if body.status not in ENDINGS:
        raise invalid(f"status must be one of {', '.join(ENDINGS)}")
    if body.status == "failed":
        require(**{"error.message": body.error and body.error.message})
    elif body.error:
        raise invalid("error goes only with the status `failed`")
    error = given(body.error) if body.error else {}
    for key, text in error.items():
        check_size(f"error.{key}", text, 1024)
    row = _find(call, process_id) | {"state": body.status, "error": error}
    return _save(call, row, body.status)


@route("POST /v1/processes/:id/cancel", durable=False)
def cancel(call: Call, process_id: str) -> Object:
    identity = parse(call.body, Cancel).identity
    row = _find(call, process_id)
    if identity not in ("", row["identity"]):
        raise _not_found(process_id)
    return _emit(call, row, "cancel", {"identity": row["identity"]})
