"""`module.resolve`: the source behind a `use()`."""

from msgspec import Struct

from anyrt.deploy.resolve import Resolved, Resolver, UnknownProgram
from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

INLINE = "inline"


class _Use(Struct):
    spec: str
    frm: str | None = None  # the calling module's object id


def module_effect(resolver: Resolver) -> Effect:
    async def resolve(call: Call) -> Object:
        use, scope = parse(call.payload, _Use), call.scope
        if scope.inline and (use.spec, use.frm) == (scope.inline[0], None):
            found = Resolved("", INLINE, 0, scope.inline[1])
        else:
            caller = scope.modules.get(use.frm or "", {})
            try:
                found = await resolver.resolve(use.spec, caller.get("spaceId"))
            except UnknownProgram as error:
                raise EffectError("KeyError", str(error)) from None
            except AnyrtError as error:
                raise EffectError("unavailable", f"cannot load {use.spec}: {error}") from None
        output = {  # in the order of its record, since a replay serves that
            "cache": "hit",
            "marker": found.marker,
            "objectId": found.object_id,
            "source": found.source,
            "sourceHash": found.source_hash,
            "spaceId": found.space_id,
        }
        known = scope.modules.get(found.object_id)
        if known is None or known | {"cache": "hit"} != output:
            output = scope.modules[found.object_id] = output | {"cache": "miss"}
        return output

    return Effect(resolve)
