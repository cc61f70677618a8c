"""Write your own programs, schedule them, and set reminders.

A program is Python with the same globals as a cell. Load it with use("name@v1"); a schedule calls
its main(args), in a run of its own, where baoSpaceConfig is not bound: pass it in args. To list
it as a tool, set `__any_tool__ = True`, give it and each public function a docstring, and each
function @span(kind="getter") or @span(kind="mutator"). Save programs in the agent's space. A time
`at` is unix seconds, ISO text or a datetime. One without an offset, and `cron`, are in the user's
zone unless `tz` names another. A mistake raises ValueError and saves nothing. List the hosts
that it calls, as __any_hosts__ = ["a.com", "write b.com"]: the user is asked when it is saved.
"""

import ast
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, effect, fmt_ts, now, span, ts_s, use, uuid4

__any_tool__ = True

Record = dict[str, Any]
Files = dict[str, str]  # a program's sources by path

c = use("any@v1")

_RESPONDER = "internal:chat-watch"
_GENERATION = "^:[0-9]+:"  # begins the record of a schedule whose id was used before
_SHOWN = ("kind", "spec", "program", "args", "retry", "lastRunAt", "lastStatus", "lastError")
_EVENT_KEYS = ("objectId", "dataset", "spaceId", "filter")
_SOURCE_BYTES = 1_000_000  # it is stored by one request, of 1 MiB at most
_LATE_S = 60  # a time further in the past is a mistake, usually of zone or year
_REMINDER_BYTES = 32_000  # a chat message holds 32 KiB
_LOCK_S = 20  # an editor that holds the lock for longer was stopped in the middle
_ENTRY = "program.py"
_NAME = r"\w[^/:@]{0,199}"
_MAIN = r"^(def +main\b|main *[:=]|from +\.\S* +import +(\([^)]*|.*)\bmain\b)"
_MODULES_NOTE = "\n# Its other files, which get_source and edit_program take as a spec: "
_KINDS = {"name": "string", "version": "string", "summary": "string", "any_tool": "boolean"}
_PROGRAM_TYPE = {
    "xKey": "program",
    "name": "Program",
    "properties": [{"xKey": k, "kind": v, "meta": {"index": "none"}} for k, v in _KINDS.items()],
    "datasets": [
        {"key": key, "idRule": "user", "dynamic": True, "fields": [{**field, "mutableBy": "any"}]}
        for key, field in (
            ("program_source", {"key": "code", "kind": "string"}),
            ("program_manifest", {"key": "manifest", "kind": "object"}),
        )
    ],
}


def _ask(name: str, payload: Record) -> Record:
    """Have the host check something; what it refuses is the caller's mistake."""
    try:
        return dict(effect(name, payload))
    except EffectError as error:
        if error.type not in ("ValueError", "KeyError"):
            raise
        raise ValueError(error.message) from None


def _has_main(source: str) -> bool:
    return re.search(_MAIN, source, re.MULTILINE) is not None


def _tool_problems(source: str) -> list[str]:
    problems = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name != "main" and node.name[0] != "_":
            if not any(ast.unparse(each).startswith("span(") for each in node.decorator_list):
                problems.append(f'line {node.lineno}: {node.name} needs @span(kind="...")')
            if not ast.get_docstring(node):
                problems.append(f"line {node.lineno}: {node.name} needs a docstring")
    return problems


def _checked(spec: str, files: Files) -> Record:
    """{summary, isTool} of a program that may be saved."""
    if not all(isinstance(source, str) for source in files.values()):
        raise ValueError("source must be the program's text")
    if len(json.dumps(files)) > _SOURCE_BYTES:
        raise ValueError(f"{spec} was not saved: it is over {_SOURCE_BYTES:,} bytes as JSON")
    source, modules = files[_ENTRY], _modules(files)
    found = _ask("program.check", {"spec": spec, "source": source, "modules": modules})
    problems = found["problems"] or (_tool_problems(source) if found["isTool"] else [])
    if problems:
        raise ValueError(f"{spec} was not saved: {'; '.join(problems)}")
    return {"summary": found["docstring"].partition("\n")[0].strip(), "isTool": found["isTool"]}


def _objects(space: str, spec: str) -> list[str]:
    """The ids under this spec, oldest first: that one counts."""
    return [row["objectId"] for row in c.list_programs(space) if row["spec"] == spec]


def _parts(given: Any) -> tuple[str, str]:
    """The name and the version, if any, in "count-pages@v2", "Count pages" or "count_pages.py"."""
    text = "-".join(given.split()).removesuffix(".py") if isinstance(given, str) else ""
    name, _, version = text.partition("@")
    return name, version


def _existing(sc: Any, given: str) -> tuple[str, str, list[str]]:
    """The space, spec and objects of a program. A name will do where it has one version."""
    space, (name, version) = c._space_id(sc), _parts(given)
    rows = c.list_programs(space)
    found = [row for row in rows if row["name"] == name and version in ("", row["version"])]
    specs = sorted({row["spec"] for row in found})
    if len(specs) == 1:
        return space, specs[0], [row["objectId"] for row in found]
    if specs:
        raise ValueError(f"{given!r} has several versions; name one of {specs}")
    raise ValueError(
        f"{given!r} is not among the programs of this space: {[r['spec'] for r in rows]}"
    )


def _refuse_shadowing(space: str, spec: str) -> None:
    for alias, overlay in effect("runtime.get", {"key": "overlays.aliases"})["value"].items():
        if overlay != space and _objects(overlay, spec):
            raise ValueError(f"{alias}:{spec} exists; choose another name")


def _source_record(space: str, object_id: str) -> Record:
    rows = c.query(space, object_id, "program_source", filter={"id": "main"})
    return dict(rows[0]) if rows else {}


def _files(record: Record) -> Files:
    modules = {module["path"]: module["code"] for module in record.get("modules") or ()}
    return {_ENTRY: record.get("code", ""), **modules}


def _modules(files: Files) -> Files:
    return {path: source for path, source in files.items() if path != _ENTRY}


def _locate(sc: Any, name: str) -> tuple[str, str, str, str, Files]:
    """The space, object, spec, path and files meant by "digest@v1" or "digest@v1/feeds.py"."""
    spec, _, path = str(name).partition("/")
    space, spec, (object_id, *_) = _existing(sc, spec)
    files = _files(_source_record(space, object_id))
    if path and path not in files:
        raise ValueError(f"{path!r} is not among the files of {spec}: {list(files)}")
    return space, object_id, spec, path or _ENTRY, files


@contextmanager
def _edit_lock(space: str, object_id: str) -> Iterator[Files]:
    """Wait for earlier editors, and give the files as they left them.

    The store has no conditional write, so editors queue in a list beside the source.
    """

    def queue(op: str, ticket: str) -> None:
        ops = [{"type": op, "path": "editors", "value": ticket}]
        change = {"id": "main", "upsert": True, "ops": ops}
        c.modify(space, {"objectId": object_id, "dataset": "program_source", "records": [change]})

    mine, ahead, since = uuid4(), None, 0.0
    try:
        while True:
            record = _source_record(space, object_id)
            if mine not in record.get("editors", ()):
                queue("$addToSet", mine)
            elif record["editors"][0] == mine:
                break
            elif record["editors"][0] != ahead:
                ahead, since = record["editors"][0], now()
            elif now() - since > _LOCK_S:
                queue("$pull", record["editors"][0])
            else:
                time.sleep(0.05)
        yield _files(record)
    finally:
        queue("$pull", mine)


def _save(space: str, object_id: str, spec: str, files: Files, found: Record) -> Record:
    """Store the source, load it once, and list it as a tool only if that worked."""
    fields: Record = {"code": files[_ENTRY]}
    if modules := _modules(files):
        fields["modules"] = [{"path": path, "code": code} for path, code in modules.items()]
    c.upsert_record(space, object_id, "program_source", "main", fields)
    result = {"ok": True, "objectId": object_id, "spec": spec, "anyTool": found["isTool"]}
    try:
        use(f"{space}:{spec}")
        result["probe"] = "ok"
    except (Exception, SystemExit) as error:
        hint = "It is saved but fails to load. Mend it with edit_program or update_program."
        probe = f"{type(error).__name__}: {error}"
        result.update(ok=False, saved=True, anyTool=False, probe=probe, hint=hint)
    listed = {"summary": found["summary"], "any_tool": result["anyTool"]}
    c.update_object(space, object_id, {"program": listed})
    return result


@span(kind="mutator", label="Saving the program {body.name}")
def create_program(sc: Any, body: Record) -> Record:
    """Check, save and load {name, source, version? ("v1")}. Returns {ok, spec, probe}.

    If loading raises, the program is still saved: `ok` is False and `probe` is the error.
    """
    check_keys(body, ("name", "source", "version"), "a program")
    name, named_version = _parts(body.get("name"))
    if not (re.fullmatch(_NAME, name) and name.isprintable()):
        raise ValueError(f"a program's name is like daily-digest, not {body.get('name')!r}")
    version = re.sub("^(?=[0-9])", "v", str(body.get("version") or named_version or "v1"))
    if not re.fullmatch(r"v[0-9]{1,9}", version):
        raise ValueError(f"a version is v and a number, such as v1, not {version!r}")
    if named_version not in ("", version):
        raise ValueError(f"the name says {named_version} and the version {version}; give one")
    spec = f"{name}@{version}"
    files: Record = {_ENTRY: body.get("source")}
    space, found = c._space_id(sc), _checked(spec, files)
    _refuse_shadowing(space, spec)
    if not _objects(space, spec):
        c.create_type(space, _PROGRAM_TYPE)
        identity = {"program": {"name": name, "version": version}}
        draft = {"type": "program", "name": name, "initialProperties": identity}
        object_id = c.create_object(space, draft)["objectId"]
        if _objects(space, spec)[0] == object_id:
            try:
                return _save(space, object_id, spec, files, found)
            except EffectError as error:
                if error.type == "permission_denied":  # or the name would stay taken
                    c.delete_object(space, object_id)
                raise
        c.delete_object(space, object_id)  # another run made it at the same moment
    raise ValueError(f"{spec} exists; change it with update_program or edit_program")


@span(kind="getter", label="Reading {spec}")
def get_source(sc: Any, spec: str) -> str:
    """The text of a program, such as "digest@v1".

    A program with modules ends with a comment that names them, such as "digest@v1/feeds.py".
    Give that as `spec` to read, update or edit one. Changing one file keeps the others.
    """
    *_, spec, path, files = _locate(sc, spec)
    others = ", ".join(f"{spec}/{each}" for each in _modules(files))
    return files[path] + (_MODULES_NOTE + others if others and path == _ENTRY else "")


def _change(sc: Any, name: str, rewrite: Callable[[str], str]) -> Record:
    """Replace the text of one file by what `rewrite` makes of it."""
    space, object_id, spec, path, seen = _locate(sc, name)
    _refuse_shadowing(space, spec)

    def changed(files: Files) -> tuple[Files, Record]:
        files = {**files, path: rewrite(files[path])}
        return files, _checked(spec, files)

    planned = changed(seen)  # before the lock is taken, so that a mistake writes nothing
    with _edit_lock(space, object_id) as files:
        return _save(space, object_id, spec, *(planned if files == seen else changed(files)))


@span(kind="mutator", label="Rewriting {spec}")
def update_program(sc: Any, spec: str, source: str) -> Record:
    """Replace a program's source, with the checks and result of create_program."""
    if isinstance(source, str):  # the comment that get_source adds is not part of it
        source = re.sub(re.escape(_MODULES_NOTE) + r"(\S+\.py(, )?)+", "", source)
    return _change(sc, spec, lambda _: source)


@span(kind="mutator", label="Editing {spec}")
def edit_program(sc: Any, spec: str, edits: list[Record]) -> Record:
    """Apply [{oldText, newText, replaceAll?}] to the source, all or none."""
    edits = list(edits)

    def edit(before: str) -> str:
        try:
            after: str = c.apply_edits(before, edits)
        except ValueError as error:
            raise ValueError(f"{spec} was not changed: {error}") from None
        if _has_main(before) and not _has_main(after):
            raise ValueError(f"{spec} was not changed: the edits remove main")
        return after

    return _change(sc, spec, edit)


@span(kind="mutator", label="Deleting {spec}")
def delete_program(sc: Any, spec: str) -> Record:
    """Delete a program for good. Its schedules stay, and will fail: unschedule them."""
    space, spec, found = _existing(sc, spec)
    for object_id in found:
        c.delete_object(space, object_id)
    return {"ok": True, "objectId": found[0], "spec": spec}


def _triggers() -> tuple[str, str, str]:
    """Where triggers are kept: the first three arguments of a record call."""
    space = c.bao_space()
    return space, c.bundle_child(space, "bao/v1", "bao/triggers/v1")["objectId"], "agent_triggers"


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError as error:
        raise ValueError(error.args[0]) from None


def _timing(choices: Record, tz: Any) -> Record:
    """A trigger's `kind` and `spec`."""
    given = {key: value for key, value in choices.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"give exactly one of {', '.join(choices)}")
    [(key, value)] = given.items()
    value = value.total_seconds() if isinstance(value, timedelta) else value
    tz = tz.key if isinstance(tz, ZoneInfo) else tz
    if tz and key in ("every_s", "event"):
        raise ValueError(f"tz has no meaning with {key}; for a time of day, give cron")
    if key == "event":
        if isinstance(value, Mapping):
            check_keys(value, _EVENT_KEYS, "event")
        return {"kind": "event", "spec": value}
    if key == "in_s":
        if type(value) not in (int, float) or not value >= 0:
            raise ValueError(f"in_s is a number of seconds, 0 or more, not {value!r}")
        key, value = "at", now() + value
    if tz and key == "at" and isinstance(value, int | float | dict) and (seconds := ts_s(value)):
        value = datetime.fromtimestamp(seconds, _zone(tz))
    elif isinstance(value, datetime) and value.fold and not value.tzinfo:
        # Only an offset tells the second 02:30 of a night from the first.
        value = value.replace(tzinfo=_zone(tz)) if tz else value.astimezone()
    spec = {key: value.isoformat() if hasattr(value, "isoformat") else value}
    if key != "every_s" and isinstance(spec[key], str):
        spec["tz"] = tz or effect("runtime.get", {"key": "agent.timezone"})["value"]
    return {"kind": "once" if key == "at" else "cron", "spec": spec}


def _add(record: Record) -> Record:
    due = _ask("trigger.check", {"record": record})["nextRunAt"]
    if record["kind"] == "once" and due < now() - _LATE_S:
        raise ValueError(f"{fmt_ts(due)} is in the past")
    program = record["program"]
    if not _has_main(_ask("module.resolve", {"spec": program, "frm": None})["source"]):
        raise ValueError(f"{program} has no main(args) to run")
    # Several schedules may have one name.
    slug = "-".join(re.findall(r"[a-z0-9]+", record["name"].lower()))[:40] or "job"
    trigger_id = f"{slug}-{uuid4()[:8]}"
    c.upsert_record(*_triggers(), trigger_id, {**record, "enabled": True})
    return {"id": trigger_id, "nextRunAt": due, "next": None if due is None else fmt_ts(due)}


@span(kind="mutator", label="Setting a reminder: {text}")
def remind(
    sc: Any,
    text: str,
    in_s: float | None = None,
    *,
    at: Any = None,
    every_s: float | None = None,
    cron: str | None = None,
    tz: str | None = None,
) -> Record:
    """Post `text` to the chat later: remind(baoSpaceConfig, "tea", in_s=120) gives {id, next}."""
    if not (isinstance(text, str) and text.strip()) or len(text.encode()) > _REMINDER_BYTES:
        raise ValueError(f"a reminder's text is 1 to {_REMINDER_BYTES} bytes")
    timing = _timing({"in_s": in_s, "at": at, "every_s": every_s, "cron": cron}, tz)
    chat = (sc.get("chatId") if isinstance(sc, Mapping) else None) or c.general_chat(sc)
    args = {"space": c._space_id(sc), "chatId": chat, "text": text}
    name = f"remind: {' '.join(text.split())[:60]}"
    return _add({"name": name, **timing, "program": "agent:remind@v1", "args": args})


@span(kind="mutator", label="Scheduling a program")
def schedule(
    program: str,
    args: Record | None = None,
    *,
    in_s: float | None = None,
    at: Any = None,
    every_s: float | None = None,
    cron: str | None = None,
    tz: str | None = None,
    event: Record | None = None,
    name: str | None = None,
    limits: Record | None = None,
    retry: Record | None = None,
) -> Record:
    """Run main(args) once (in_s, at), again and again (every_s, cron) or on an event: {id, next}.

    `cron` is a crontab line, such as "0 9 * * mon-fri". `event` is {objectId, dataset, spaceId?,
    filter?}: each new record of that dataset starts a run, with args["event"] describing it.
    `limits` is {timeoutS?, fuelPerRun?, maxCostPerRun?}. `retry`, {attempts, backoffS?}, runs a
    failed run again. Three failures in a row disable it.
    """
    timing = _timing({"in_s": in_s, "at": at, "every_s": every_s, "cron": cron, "event": event}, tz)
    if event is not None and isinstance(args, Mapping) and "event" in args:
        raise ValueError('args["event"] is where the program gets each event; use another key')
    if isinstance(program, str) and ":" not in program:
        stem, version = _parts(program)
        program = f"{stem}@{version}" if version else _existing(c.bao_space(), program)[1]
    record = {
        "name": str(name or program),
        **timing,
        "program": program,
        "args": {} if args is None else args,
    }
    optional = {"limits": limits, "retry": retry}
    return _add(record | {key: value for key, value in optional.items() if value is not None})


@span(kind="getter", label="Listing schedules")
def list_schedules(include_spent: bool = False) -> list[Record]:
    """Reminders and jobs: [{id, name, kind, spec, program, enabled, lastStatus?, lastError?}].

    `include_spent` adds the one-time ones that have run.
    """
    wanted: Record = {"program": {"$ne": _RESPONDER}}
    if not include_spent:
        wanted["$nor"] = [{"kind": "once", "enabled": False, "lastRunAt": {"$gt": 0}}]
    return [_listed(row) for row in c.query(*_triggers(), filter=wanted, sort=["_ver.id"])]


def _listed(row: Record) -> Record:
    schedule_id = re.sub(_GENERATION, "", row["id"])
    return {
        "id": schedule_id,
        "name": row.get("name") or schedule_id,
        **{key: row[key] for key in _SHOWN if row.get(key) is not None},
        "enabled": row.get("enabled") is not False,
    }


def _record_of(schedule_id: str) -> Record:
    """A schedule's record. Callers need it to exist, since a write would create it."""
    if isinstance(schedule_id, str) and re.fullmatch(r"[!-~]+", schedule_id):
        # Two queries, because the store answers an $or by reading every record.
        reused = {"$gt": ":", "$lt": ";", "$regex": f"{_GENERATION}{re.escape(schedule_id)}$"}
        for record_id in (schedule_id, reused):
            for row in c.query(*_triggers(), filter={"id": record_id}):
                return dict(row)
    raise ValueError(f"no schedule has the id {schedule_id!r}; see list_schedules()")


@span(kind="mutator", label="Switching {schedule_id}")
def enable_schedule(schedule_id: str, enabled: bool = True) -> Record:
    """Resume a schedule, or pause it with enabled=False, which also switches off a memory job."""
    if enabled not in (True, False):
        raise ValueError(f"enabled is True or False, not {enabled!r}")
    record = _record_of(schedule_id)
    if enabled and record.get("kind") == "once" and record.get("spentAt"):
        raise ValueError(f"{schedule_id} was for one time and has run: schedule it anew")
    c.upsert_record(*_triggers(), record["id"], {"enabled": bool(enabled)})
    return {"id": schedule_id, "enabled": bool(enabled)}


@span(kind="mutator", label="Removing {schedule_id}")
def unschedule(schedule_id: str) -> Record:
    """Delete a reminder or schedule. To change one, delete it and make another."""
    try:
        c.delete_records(*_triggers(), [_record_of(schedule_id)["id"]])
    except EffectError as error:
        if error.type != "forbidden":
            raise
        raise ValueError(f"{schedule_id} is built in and cannot be deleted: pause it") from None
    return {"ok": True, "id": schedule_id}
