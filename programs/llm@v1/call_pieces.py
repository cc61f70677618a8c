"""The tool calls of a chat completion, put together from the pieces of its stream.

Servers leave out indexes and ids, reuse them, and send again what they have sent. A call that is
taken for two would run twice.
"""

import json

from .tiers import Object


def joined(deltas: list[Object]) -> list[Object]:
    """The tool_call parts, with `args` as JSON text."""
    parts: list[Object] = []
    for call in _grouped(deltas):
        part = {"type": "tool_call", "id": call["id"], "name": call["name"]}
        part["args"] = _arguments(call["args"])
        is_repeat = part["id"] and any(part.items() <= earlier.items() for earlier in parts)
        if (part["name"] or part["args"]) and not is_repeat:
            signed = {"provider_state": {"extra_content": call["extra"]}} if call["extra"] else {}
            parts.append(part | signed)
    return parts


def _grouped(deltas: list[Object]) -> list[Object]:
    calls: list[Object] = []
    at: dict[int, Object] = {}
    for delta in deltas:
        older = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for position, piece in enumerate(delta.get("tool_calls") or older):
            index = position if piece.get("index") is None else piece["index"]
            function, call_id = piece.get("function") or {}, piece.get("id")
            name, args = function.get("name") or "", function.get("arguments") or ""
            text = args if isinstance(args, str) else json.dumps(args)
            call = _continued(piece, name, at.get(index), calls)
            if call and not (name or call_id):
                name = call["announced"]
            if call is None or (name and _starts_another(call, call_id, text)):
                call = {"id": None, "name": "", "args": [], "extra": None}
                calls.append(call)
            at[index] = call
            if not call["name"] or not (call["args"] or call["name"].endswith(name)):
                call["name"] = name if name.startswith(call["name"]) else call["name"] + name
            call["id"] = call["id"] or call_id
            call["args"] += [text] if text else []
            call["announced"] = "" if text else name  # what follows may be another call of it
            call["extra"] = piece.get("extra_content") or call["extra"]
    return calls


def _continued(
    piece: Object, name: str, at_index: Object | None, calls: list[Object]
) -> Object | None:
    """The call that a piece goes on with, unless the piece starts another."""
    call_id = piece.get("id")
    if call_id and (at_index or {}).get("id") != call_id and not (name and "index" in piece):
        return next((call for call in calls if call["id"] == call_id), at_index)
    if at_index is None and calls and not (name or calls[-1]["args"]):
        return calls[-1]  # its arguments have another index than its name
    return at_index


def _starts_another(call: Object, call_id: str | None, args: str) -> bool:
    """Some servers give every call index 0. Some give no ids, and some a new one to each piece."""
    if call_id and call["id"] and call_id != call["id"]:
        return True
    if not args.startswith("{") or (call_id and call["args"] == ["{}"]):
        return False
    return _is_json("".join(call["args"]))


def _arguments(pieces: list[str]) -> str:
    """The pieces, joined. If that is not JSON, without a placeholder or what was sent again."""
    text = "".join(pieces)
    if len(pieces) < 2:
        return text
    readings = [text, text.removeprefix("{}"), text.removesuffix("{}")]
    if pieces[-1].startswith(("".join(pieces[:-1]), pieces[-2])):
        readings.append(pieces[-1])
    return next(filter(_is_json, readings), text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True
