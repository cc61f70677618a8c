"""Run one of the model's cells, and sum up what it did."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from .window import Object

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect, effects, subcell

_VALUE_CHARS = 4000
_PREVIEW_CHARS = 400
_OUTPUT_CHARS = 32_000
_EFFECT_LINES = 12
_BATCH_FROM = 4
# What a traceback can do without: the lines of carets, and the frames inside the shipped tools.
_NOISE = r'(?m)^ +[~^]+\n|^  File "<(agent:|any@v1|llm@v1).*\n(    .*\n)*'
_MISUSE = ("TypeError", "ValueError", "KeyError", "AttributeError", "AnyError")
_NOT_SHOWN = (
    *("help", "module.resolve", "runtime.get", "uuid4", "fuel.state"),
    *("time.now", "time.zone", "time.zones"),
)


def run(cell_id: str, code: str, options: Object, window: int) -> Object:
    """{ok, digest, mutations}; the cell's effects are grouped in a span named `cell`.

    The output shown has no more characters than the model's `window` has tokens.
    """
    opened = effect("span.begin", {"name": "cell", "input": {"id": cell_id, "code": code}})
    result = subcell(code, cell_id)
    error = result["error"]
    brief = error and {"type": error["type"], "message": error["message"][:_VALUE_CHARS]}
    with suppress(EffectError):  # the cell may have ended the span itself
        effect("span.end", {"ok": result["ok"], "error": brief})
    rows = [row for row in effects.of(span=opened["span"]) if _name(row) not in _NOT_SHOWN]
    sections = [_digest(cell_id, result, rows, window), error and _help(error, rows, options)]
    return {
        "ok": result["ok"],
        "digest": "\n\n".join(filter(None, sections)),
        "mutations": _counts([row for row in rows if _mutates(row)]),
    }


def _digest(cell_id: str, result: Object, rows: list[Object], window: int) -> str:
    """What the model is told of a `subcell` result and of the effect rows under it."""
    sections, most = [], min(_VALUE_CHARS, window * 3 // 4)
    if result["prints"]:
        lines = _prints(cell_id, result["prints"], most, min(_OUTPUT_CHARS, window))
        sections.append("\n".join(["Output:", *lines]))
    if result["last"]:
        sections.append(f"Last value: {_shown(result['last'], cell_id, 'last', most)}")
    if rows:
        sections.append("\n".join(["Side effects:", *_effect_lines(rows)]))
    if error := result["error"]:
        sections.append(_error(error))
    raw = Counter(row["effect"] for row in rows if row.get("effect") not in (None, "sleep"))
    name, count = raw.most_common(1)[0] if raw else ("", 0)
    if count >= _BATCH_FROM and "batch" not in raw:
        call = f'effect("batch", {{"name": "{name}", "payloads": [...]}})'
        sections.append(f"Hint: {count} calls of {name} ran in turn; {call} runs them at once.")
    return "\n\n".join(sections) or "(no output)"


def _error(error: Object) -> str:
    kind, message = error["type"], error["message"]
    frames = re.sub(_NOISE, "", error["traceback"].replace(f"{kind}: {message}", kind))
    if len(frames) > _VALUE_CHARS:  # the cell's own line is first, and the cause last
        frames = f"{frames[: _VALUE_CHARS // 2]}\n…\n{frames[-_VALUE_CHARS // 2 :]}"
    return f"Error: {kind}: {message[:_VALUE_CHARS]}\n{frames}".rstrip()


def _help(error: Object, rows: list[Object], options: Object) -> str:
    """How the tool's function that refused a call is used, which spares a call of `help`."""
    kind, failed = error["type"], [row for row in rows if row["error"]]
    is_misuse = kind in _MISUSE and not error["message"].startswith("404 ")
    if is_misuse and failed and failed[-1]["error"] == kind:
        from . import manual

        with suppress(Exception):  # a store that refuses the look-up must not end the conversation
            if usage := manual.usage(_name(failed[-1]), options):
                return f"Help: {usage}"
    if kind in ("NameError", "AttributeError") or "program not found" in error["message"]:
        return "Help: help() lists the tools and skills, and help(x) what x has."
    return ""


def _prints(cell_id: str, prints: list[Object], most: int, room: int) -> list[str]:
    lines = []
    for index, value in enumerate(prints):
        line = f"#{index} {_shown(value, cell_id, index, most)}"
        room -= len(line) + 1
        if room < 0:
            lines.append(f"… {len(prints) - index} more, from {_getter(cell_id, index)}")
            break
        lines.append(line)
    return lines


def _shown(value: Object, cell_id: str, index: int | str, most: int) -> str:
    if value["size"] <= most:
        return str(value["repr"])
    return (
        f"[{value['size']} characters, {value['schema'][:_PREVIEW_CHARS]}; "
        f"read it in parts from {_getter(cell_id, index)}] {value['repr'][:_PREVIEW_CHARS]}…"
    )


def _getter(cell_id: str, index: int | str) -> str:
    return f"values.get({json.dumps(cell_id)}, {json.dumps(index)})"


def _effect_lines(rows: list[Object]) -> list[str]:
    counts = _counts(rows)
    mutated = [f"mutate {_name(row)} #{row['seq']}" for row in rows if _mutates(row)]
    failed = [f"failed {_name(row)} #{row['seq']}: {row['error']}" for row in rows if row["error"]]
    total = len(counts) + len(mutated) + len(failed)
    if total <= _EFFECT_LINES:
        return counts + mutated + failed
    # Failures matter most, so a run of writes must not push them out.
    failed = failed[: _EFFECT_LINES // 3]
    lines = (counts + mutated)[: _EFFECT_LINES - 1 - len(failed)] + failed
    return [*lines, f"… {total - len(lines)} more"]


def _counts(rows: list[Object]) -> list[str]:
    return [f"{name} ×{count}" for name, count in Counter(map(_name, rows)).items()]


def _name(row: Object) -> str:
    return str(row.get("effect") or row["name"])


def _mutates(row: Object) -> bool:
    return bool(row["class"] == "mutate" and not row["error"])
