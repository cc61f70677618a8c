"""The effects that deal in programs' source.

`program.check` says what is wrong with a program, by the rules that will run it.
`module.resolve` gives the source behind a `use()`, or behind a relative import in a package.

A package's modules are given, and so recorded, only when they are imported. They always come from
the version that the run's `use()` found, whatever has been deployed since. For that to hold after a
restart, a run that can be resumed saves them all as one blob, which such runs share.
"""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from anyrt.deploy.lint import check_files
from anyrt.deploy.repo import MAIN, MAX_MODULES, Program
from anyrt.deploy.resolve import Resolved, Resolver, UnknownProgram
from anyrt.effects.base import Call, Effect, EffectError, Scope, parse
from anyrt.effects.blobs import put_blob, read_blob
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.sandbox import Sandbox
from anyrt.traces.records import RESUMABLE

INLINE = "inline"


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
        scope = call.scope
        if "file" in call.payload:
            found = _module(parse(call.payload, _Import), scope)
        else:
            found = await _program(parse(call.payload, _Use), scope, resolver)
        known = scope.modules.get(found.object_id)
        scope.resolved.setdefault((found.object_id, found.marker), found)
        if known and _is_kept(known, found, scope):
            return known | {"cache": "hit"}
        output = scope.modules[found.object_id] = _output(found, scope)
        return output

    return Effect(resolve)


def check_effect(sandbox: Sandbox) -> Effect:
    async def check(call: Call) -> Object:
        draft = parse(call.payload, _Draft)
        program = Program(draft.spec, Path(MAIN), draft.source, modules=draft.modules)
        problems = [
            f"{'' if file == MAIN else f'{file}, '}line {line}: {message}"
            for file, checked in (await check_files(sandbox, program)).items()
            for line, message in checked.problems
        ]
        return {
            "problems": problems or program.tool_problems(),
            "isTool": program.is_tool,
            "docstring": program.docstring,
        }

    return Effect(check)


async def _program(use: _Use, scope: Scope, resolver: Resolver) -> Resolved:
    if scope.inline and (use.spec, use.frm) == (scope.inline[0], None):
        return Resolved("", INLINE, 0, scope.inline[1])
    try:
        return await resolver.resolve(use.spec, scope.modules.get(use.frm or "", {}).get("spaceId"))
    except UnknownProgram as error:
        raise EffectError("KeyError", str(error)) from None
    except AnyrtError as error:
        raise EffectError("unavailable", f"cannot load {use.spec}: {error}") from None


def _module(wanted: _Import, scope: Scope) -> Resolved:
    if program := scope.resolved.get((wanted.frm, wanted.marker)):
        files = program.modules
    else:
        try:
            files = msgspec.json.decode(read_blob(scope.blobs, wanted.package), type=dict[str, str])
        except msgspec.DecodeError:
            raise EffectError("IOError", f"the blob {wanted.package} holds no modules") from None
    if wanted.file not in files:
        raise EffectError("KeyError", f"the program has no module {wanted.file}")
    return Resolved("", f"{wanted.frm}/{wanted.file}", wanted.marker, files[wanted.file])


def _is_kept(known: Object, found: Resolved, scope: Scope) -> bool:
    """Whether the run keeps the version that it has, because it is the same or a boot replaced it.

    The other programs that a resumed run has loaded were written for the old one.
    """
    upgraded = found.shipped and (found.object_id, known["marker"]) not in scope.resolved
    return upgraded or (known["marker"], known["sourceHash"]) == (found.marker, found.source_hash)


def _output(found: Resolved, scope: Scope) -> Object:
    output: Object = {
        "cache": "miss",
        "marker": found.marker,
        "objectId": found.object_id,
        "source": found.source,
        "sourceHash": found.source_hash,
        "spaceId": found.space_id,
    }
    if found.modules:
        output |= {"files": tuple(found.modules), "package": found.modules_hash}
        if scope.origin in RESUMABLE:  # a ref in a record keeps the blob as long as the trace
            output["saved"] = put_blob(scope.blobs, encode(found.modules), "application/json")
    return dict(sorted(output.items()))  # the order of its record, since a replay serves that
