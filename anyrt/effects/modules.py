"""`module.resolve`: the source behind a `use()`, or behind a relative import in a package.

A package's modules are given, and so recorded, only when they are imported. They always come from
the version that the run's `use()` found, whatever has been deployed since. For that to hold after a
restart, a run that can be resumed saves them all as one blob, which such runs share.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from anyrt.deploy.resolve import Resolved, Resolver, UnknownProgram
from anyrt.effects.base import Call, Effect, EffectError, Scope, parse
from anyrt.effects.blobs import put_blob, read_blob
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.traces.blobs import Blobs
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


def module_effect(resolver: Resolver) -> Effect:
    async def resolve(call: Call) -> Object:
        scope = call.scope
        if "file" in call.payload:
            found = _module(parse(call.payload, _Import), scope)
        else:
            found = await _program(parse(call.payload, _Use), scope, resolver)
        known = scope.modules.get(found.object_id)
        scope.resolved.setdefault((found.object_id, found.marker), found)
        if known and (_is_same(known, found) or _is_upgrade(known, found, scope)):
            return known | {"cache": "hit"}
        output = scope.modules[found.object_id] = _output(found, scope)
        return output

    return Effect(resolve)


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
    if (program := scope.resolved.get((wanted.frm, wanted.marker))) is None:
        try:
            saved = msgspec.json.decode(read_blob(scope.blobs, wanted.package), type=dict[str, str])
        except msgspec.DecodeError:
            raise EffectError("IOError", f"the blob {wanted.package} holds no modules") from None
        program = Resolved("", wanted.frm, wanted.marker, "", saved)
    if wanted.file not in program.modules:
        raise EffectError("KeyError", f"the program has no module {wanted.file}")
    return program.resolved_modules[wanted.file]


def _is_same(known: Object, found: Resolved) -> bool:
    return (known["marker"], known["sourceHash"]) == (found.marker, found.source_hash)


def _is_upgrade(known: Object, found: Resolved, scope: Scope) -> bool:
    """Whether a boot has replaced a program that the run loaded before it was resumed.

    The run keeps the old one, which the other programs that it has loaded were written for.
    """
    return found.shipped and (found.object_id, known["marker"]) not in scope.resolved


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
        output |= {"files": tuple(found.modules), "package": found.modules_ref["__blob"]}
        if scope.origin in RESUMABLE:  # a ref in a record keeps the blob as long as the trace
            output["saved"] = _saved(found, scope.blobs)
    return dict(sorted(output.items()))  # the order of its record, since a replay serves that


def _saved(package: Resolved, blobs: Blobs) -> Object:
    ref = package.modules_ref
    with suppress(KeyError, OSError):  # an earlier run has usually stored it
        if blobs.path(ref["__blob"]).stat().st_size == ref["bytes"]:
            return ref
    put_blob(blobs, encode(package.modules), ref["mime"])
    return ref
