"""Tool calls written as text, for models that have no tool calling of their own.

fenced: a code fence whose info string is the tool's name. It holds the value itself if the tool
takes one string, else a JSON object.
xml: <tool_call>{"name": ..., "arguments": {...}}</tool_call>.
"""

import json
import re

from .tiers import Object


def flatten(
    messages: list[Object], system: str, tools: list[Object], mode: str
) -> tuple[list[Object], str]:
    """Rewrite calls and results as text, and teach `tools` in the system prompt."""
    by_name = {tool["name"]: tool for tool in tools}
    flat = []
    for message in messages:
        parts = [_flat(p, by_name, mode) for p in message["parts"] if p["type"] != "thinking"]
        flat.append({"role": message["role"], "parts": parts})
    return flat, "\n\n".join(filter(None, [system, _manual(tools, mode)]))


def extract(parts: list[Object], tools: list[Object], mode: str) -> list[Object]:
    """Turn the calls in a reply's text into parts; their `args` may still be JSON text."""
    by_name = {tool["name"]: tool for tool in tools}
    if mode == "xml":
        pattern = r"<tool_call>(?P<body>.*?)(?:</tool_call>|\Z)"
    else:
        names = "|".join(map(re.escape, by_name))
        pattern = (
            rf"^(?P<fence>```+)[ \t]*(?P<name>{names})[ \t\r]*\n"
            r"(?P<body>.*?)(?:^(?P=fence)[ \t\r]*$|\Z)"
        )
    result = []
    for part in parts:
        if part["type"] != "text":
            result.append(part)
            continue
        # What follows an invented result is invention too.
        text, position = part["text"].partition("<tool_result")[0], 0
        for match in re.finditer(pattern, text, re.DOTALL | re.MULTILINE):
            call = _xml(match["body"]) if mode == "xml" else _fenced(match, by_name)
            result += _prose(text[position : match.start()])
            result.append({"type": "tool_call", "id": None, **call})
            position = match.end()
        result += _prose(text[position:] if position else part["text"])
    return result


def _prose(text: str) -> list[Object]:
    return [{"type": "text", "text": text.strip()}] if text.strip() else []


def _xml(body: str) -> Object:
    try:
        call = json.loads(body, strict=False)
        return {"name": str(call["name"]), "args": call.get("arguments", {})}
    except (ValueError, LookupError, TypeError, RecursionError):
        error = 'write <tool_call>{"name": ..., "arguments": {...}}</tool_call> with valid JSON'
        return {"name": "unknown", "args": {}, "error": error}


def _fenced(match: "re.Match[str]", tools: dict[str, Object]) -> Object:
    sole, body = _sole_string(tools[match["name"]]), match["body"].rstrip()
    return {"name": match["name"], "args": {sole: body} if sole else body}


def _sole_string(tool: Object | None) -> str | None:
    """The name of the tool's parameter, if it has just one and that is a string."""
    properties: Object = tool["input_schema"].get("properties", {}) if tool else {}
    strings = [name for name, schema in properties.items() if schema.get("type") == "string"]
    return strings[0] if len(strings) == len(properties) == 1 else None


def _flat(part: Object, tools: dict[str, Object], mode: str) -> Object:
    if part["type"] == "tool_call":
        text = _written(part["name"], part["args"], tools.get(part["name"]), mode)
    elif part["type"] == "tool_result":
        failed = ' error="true"' if part.get("is_error") else ""
        text = f'<tool_result id="{part["call_id"]}"{failed}>\n{part["content"]}\n</tool_result>'
    else:
        return part
    return {"type": "text", "text": text}


def _written(name: str, args: Object, tool: Object | None, mode: str) -> str:
    if mode != "fenced":
        call = json.dumps({"name": name, "arguments": args}, ensure_ascii=False)
        return f"<tool_call>{call}</tool_call>"
    sole = _sole_string(tool)
    body = str(args.get(sole, "")) if sole else json.dumps(args, ensure_ascii=False)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", body))])
    return f"{fence}{name}\n{body}\n{fence}"


def _manual(tools: list[Object], mode: str) -> str:
    if not tools:
        return ""
    sections = [
        "# Calling tools\n\nWrite a call exactly as shown, then stop: its result comes in the "
        "next message. A reply without a call is your final answer."
    ]
    for tool in tools:
        schema = tool["input_schema"]
        sample = {name: f"<{name}>" for name in schema.get("properties", {})}
        lines = [f"{tool['name']}: {tool.get('description', '')}"]
        if not _sole_string(tool):
            lines.append(f"Arguments: {json.dumps(schema, sort_keys=True)}")
        sections.append("\n".join([*lines, _written(tool["name"], sample, tool, mode)]))
    return "\n\n".join(sections)
