"""The effects that deal in programs' source.

`program.check` says what is wrong with a program, by the rules that will run it.
`module.resolve` gives the source behind a `use()`, or behind a relative import in a package.

A durable run keeps the version of each program that it has loaded, unless it edits that itself.
After an upgrade it may load a shipped program of a `later` release than its own. That one needs the
programs of its release, and gets them as copies beside the run's older ones.

A package's modules are given, and so recorded, only when they are imported. They always come from
the version that the run's `use()` found, whatever has been deployed since. For that to hold after a
restart, a run that can be resumed saves them all as one blob, which such runs share.
"""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from anyrt.deploy.lint import check_files, host_problems
from anyrt.deploy.repo import MAIN, MAX_MODULES, Program
from anyrt.deploy.resolve import Resolved, Resolver, UnknownProgram
from anyrt.effects.base import Call, Effect, EffectError, Scope, parse
from anyrt.effects.blobs import put_blob, read_blob
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.sandbox import Sandbox
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import RESUMABLE, EffectRecord

INLINE = "inline"
_COPY = "#"  # joins an object id and a marker, in the id of a program's second version in one run


class _Use(Struct):
    spec: str
    frm: str | None = None  # the calling program's object id


class _Import(Struct):
    spec: str
    frm: str  # the package's object id
    marker: int
    package: str  # the hash of its modules
    file: str


class _Draft(Struct):
    spec: str
    source: str
    modules: Annotated[dict[str, str], Meta(max_length=MAX_MODULES)] = {}


def module_effect(resolver: Resolver) -> Effect:
    async def resolve(call: Call) -> Object:
        if "file" in call.payload:
            output = _output(_module(parse(call.payload, _Import), call.scope), call.scope)
        else:
            output = await _program(parse(call.payload, _Use), call.scope, resolver)
        call.scope.modules.add(call.payload, output)
        return output

    return Effect(resolve)


def check_effect(sandbox: Sandbox) -> Effect:
    async def check(call: Call) -> Object:
        draft = parse(call.payload, _Draft)
        program = Program(draft.spec, Path(MAIN), draft.source, modules=draft.modules)
        files = await check_files(sandbox, program)
        problems = [
            f"{'' if file == MAIN else f'{file}, '}line {line}: {message}"
            for file, checked in files.items()
            for line, message in checked.problems
        ]
        return {
            "problems": problems or host_problems(program, files) or program.tool_problems(),
            "isTool": program.is_tool,
            "docstring": program.docstring,
        }

    return Effect(check)


async def _program(use: _Use, scope: Scope, resolver: Resolver) -> Object:
    if scope.inline and (use.spec, use.frm) == (scope.inline[0], None):
        return _output(Resolved("", INLINE, 0, scope.inline[1]), scope)
    loaded, durable = scope.modules, scope.origin in RESUMABLE
    caller = loaded.by_id.get(use.frm or "", {})
    try:
        found = await resolver.resolve(use.spec, caller.get("spaceId"))
    except UnknownProgram as error:
        kept = loaded.named(error.space, use.spec, use.frm)
        if durable and kept and not await _has_edited(scope, kept, None):
            return kept | {"cache": "hit"}
        raise EffectError("KeyError", str(error)) from None
    except AnyrtError as error:
        raise EffectError("unavailable", f"cannot load {use.spec}: {error}") from None
    kept = loaded.named(found.space_id, use.spec, use.frm)
    other = kept or loaded.by_id.get(found.object_id)
    if not (durable and other):
        return _output(found, scope)
    if _is_same(other, found):
        return other | {"cache": "hit"}
    if "later" in caller and found.shipped and not (kept or loaded.is_main(other)):
        return _output(replace(found, object_id=f"{found.object_id}{_COPY}{found.marker}"), scope)
    if await _has_edited(scope, other, found.marker):
        return _output(found, scope)
    return other | {"cache": "hit"}


async def _has_edited(scope: Scope, kept: Object, marker: int | None) -> bool:
    """Whether the program changed, to the version `marker` or None, after a write by this run."""
    change = kept["objectId"], marker
    if change in scope.modules.passed_over:
        return False
    if not (edited := await asyncio.to_thread(_wrote_since_loading, scope, kept["objectId"])):
        scope.modules.passed_over.add(change)
    return edited


def _wrote_since_loading(scope: Scope, object_id: str) -> bool:
    trace, wrote = Trace.of(scope.blobs.folder.parent, scope.run_id), False
    in_store = object_id.partition(_COPY)[0].encode()
    for step in trace.steps():
        if not isinstance(step, EffectRecord) or step.error:
            continue
        if step.meta.class_ == "mutate":
            wrote = wrote or in_store in bytes(trace.whole(step).input)
        elif wrote and step.effect == "module.resolve":
            output = value_of(trace.whole(step).output)
            wrote = (output["objectId"], output["cache"]) != (object_id, "miss")
    return wrote


def _module(wanted: _Import, scope: Scope) -> Resolved:
    if program := scope.modules.resolved.get((wanted.frm, wanted.marker)):
        files = program.modules
    else:
        try:
            files = msgspec.json.decode(read_blob(scope.blobs, wanted.package), type=dict[str, str])
        except msgspec.DecodeError:
            raise EffectError("IOError", f"the blob {wanted.package} holds no modules") from None
    if wanted.file not in files:
        raise EffectError("KeyError", f"the program has no module {wanted.file}")
    return Resolved("", f"{wanted.frm}/{wanted.file}", wanted.marker, files[wanted.file])


def _is_same(known: Object, found: Resolved) -> bool:
    return (known["marker"], known["sourceHash"]) == (found.marker, found.source_hash)


def _output(found: Resolved, scope: Scope) -> Object:
    if found.confined_at is not None:
        scope.confine("program", written_at=found.confined_at)
    scope.modules.resolved.setdefault((found.object_id, found.marker), found)
    if (known := scope.modules.by_id.get(found.object_id)) and _is_same(known, found):
        return known | {"cache": "hit"}
    output: Object = {
        "cache": "miss",
        "marker": found.marker,
        "objectId": found.object_id,
        "source": found.source,
        "sourceHash": found.source_hash,
        "spaceId": found.space_id,
    }
    if found.shipped and scope.origin in RESUMABLE and found.written_at > scope.started_at:
        output["later"] = True
    if found.modules:
        output |= {"files": tuple(found.modules), "package": found.modules_hash}
        if scope.origin in RESUMABLE:  # a ref in a record keeps the blob as long as the trace
            output["saved"] = put_blob(scope.blobs, encode(found.modules), "application/json")
    return dict(sorted(output.items()))  # the order of its record, since a replay serves that
