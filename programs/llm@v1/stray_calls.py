"""Calls that a server left in a reply's text, because it could not parse the model's markup.

Only what is plainly a call, and ends the reply, is run. A doubtful one is given an `error`, which
sends it back to the model. One that is quoted, or in mid-sentence, stays text.
"""

import json
import re
from itertools import islice
from typing import Any

from .tiers import Object

_RESEND = "this call was written as text; make it again as a tool call"
_MOST_STARTS = 500
_BARE_CALL = r'([\w.-]+)\(|\[?\s*\{[^\n]{0,80}?\s*"name":\s*"([\w.-]+)"\s*,\s*"(?:arg|par)'
_CODE = r"(?s:```.*?(?:```|\Z))|`[^`\n]*`"
_MARKUP = (
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|toolcall)>|\[TOOL_(?:CALLS|REQUEST)\]|<function="
    r"|<\|(?:python_tag|tool_call\w*)\|?>|<\uff5c(?:tool|DSML)|<invoke |<\|channel\|>commentary to="
)
_TAGGED_CALL = (
    r'<function=([\w.-]+)>|invoke name="([\w.-]+)"|<tool_call>\s*([\w.-]+)\s*(?=<arg_key>)'
)
_TAGGED_ARGUMENT = (
    r'(?s)(?:<parameter=|<\S{0,8}parameter name="|<arg_key>)(\w+)(?:</arg_key>\s*<arg_value)?[^>]*>'
    r"\n?((?:(?!<parameter[= ]|<arg_key>).)*?)\n?</(?:\S{0,8}parameter|arg_value)>"
)


def recover(parts: list[Object], names: set[str]) -> list[Object]:
    """`parts`, with the calls of the tools `names` taken out of their text."""
    result = []
    for part in parts:
        start, calls = _find(part["text"], names) if part["type"] == "text" else (0, [])
        if not calls:
            result.append(part)
            continue
        if prose := part["text"][:start].strip():
            result.append({"type": "text", "text": prose})
        result += [{"type": "tool_call", "id": None, **call} for call in calls]
    return result


def _find(text: str, names: set[str]) -> tuple[int, list[Object]]:
    """Where the calls begin, and the calls."""
    text = re.split(r"<tool_(?:result|response)", text)[0].rstrip()  # such a result is invented
    name = "|".join(map(re.escape, sorted(names)))
    bare = rf'^[ \t]*(?:(?:\[\s*)?\{{\s*"|(?:{name})(?:\(| ?\{{))'
    starts = re.finditer(rf"(?P<code>{_CODE})|(?P<markup>{_MARKUP})|{bare}", text, re.MULTILINE)
    for match in islice(starts, _MOST_STARTS):
        before, rest = text[: match.start()], text[match.start() :].strip()
        if match["code"]:
            calls = _in_block(rest, names) if match.end() == len(text) else []
            if calls and before.strip():
                calls = [_unread(calls[0]["name"])]
        elif match["markup"]:
            calls = _in_markup(rest, names, opens_line=not before.rpartition("\n")[2].strip())
        else:
            calls = _bare(rest, names)
        if calls:
            return match.start(), calls
    return 0, []


def _unread(name: str) -> Object:
    return {"name": name, "args": {}, "error": _RESEND}


def _in_markup(text: str, names: set[str], *, opens_line: bool) -> list[Object]:
    is_last = text.endswith((">", "}", "]"))
    if is_last and (calls := _tagged(text) or _in_json(text, names)):
        return calls
    named = [name for name in sorted(names) if name in text]
    return [_unread(named[0] if named else "unknown")] if opens_line or (is_last and named) else []


def _in_block(block: str, names: set[str]) -> list[Object]:
    info, _, body = block.strip("`").partition("\n")
    if body and info.strip() in names:
        return [_unread(info.strip())]
    body = body.strip().removeprefix("<tool_call>").removesuffix("</tool_call>")
    return _bare(body.strip(), names)


def _bare(text: str, names: set[str]) -> list[Object]:
    """The calls of a text that is nothing but calls: in JSON, or as `name(...)`."""
    head = re.match(_BARE_CALL, text)
    name = head and (head[1] or head[2])
    if text.endswith(("}", "]", "})")) and (calls := _in_json(text, names)):
        return calls
    is_last = text.endswith(")" if head and head[1] else ("}", "]"))
    return [_unread(name)] if name and name in names and is_last else []


def _tagged(text: str) -> list[Object]:
    """Calls whose arguments are in tags, as Qwen, GLM and DeepSeek write them."""
    heads = list(re.finditer(_TAGGED_CALL, text))
    calls = []
    for head, end in zip(heads, [*(each.start() for each in heads[1:]), None], strict=False):
        if args := dict(re.findall(_TAGGED_ARGUMENT, text[head.end() : end])):
            calls.append({"name": head[1] or head[2] or head[3], "args": args})
    return calls


def _in_json(text: str, names: set[str]) -> list[Object]:
    """Each JSON object that is a call, or that follows a tool's name as its arguments."""
    calls, at, decoder = [], 0, json.JSONDecoder(strict=False)
    while (start := text.find("{", at)) >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        named = [name for name in sorted(names) if name in text[at:start]]
        call = _call(value, names) or (named and {"name": named[0], "args": value})
        if not call:
            break
        calls.append(call)
        at = end
    return calls


def _call(value: Object, names: set[str]) -> Object | None:
    inner: Any = value.get("function")
    fields = inner if isinstance(inner, dict) else value
    name = fields.get("name") or fields.get("tool") or inner
    keys = [key for key in ("arguments", "parameters", "args", "input") if key in fields]
    if isinstance(name, str) and name in names and keys and "description" not in fields:
        return {"name": name, "args": fields[keys[0]]}
    return None
