"""What a confined run's call to an MCP server needs. No I/O."""

import json
import re

from anyrt.permissions import wording
from anyrt.permissions.needs import Need
from anyrt.permissions.rules import ToolRule
from anyrt.protocol.values import Object

LISTINGS = ("ping", "prompts/list", "resources/list", "resources/templates/list", "tools/list")


def is_read_only(tool: Object | None) -> bool:
    return bool(tool and (tool.get("annotations") or {}).get("readOnlyHint") is True)


def is_harmless(tool: Object) -> bool:
    """It changes nothing, and sends nothing on. By default a tool may do both."""
    return is_read_only(tool) and tool["annotations"].get("openWorldHint") is False


def tool_need(server_id: str, tool: str, sent: Object) -> Need:
    return _need(f"call the tool {wording.line(tool)} of the MCP server", server_id, tool, sent)


def method_need(server_id: str, method: str, sent: Object) -> Need:
    return _need(f"send {wording.line(method)} to the MCP server", server_id, method, sent)


def _need(verb: str, server_id: str, name: str, sent: Object) -> Need:
    # In a rule, a name such as `*` must not stand for others.
    plain = re.sub(r"[^\w./-]|[./]\Z|\A\Z", _spelled, name, flags=re.ASCII)
    text = wording.block(json.dumps(sent, indent=2, ensure_ascii=False))
    return Need(
        what=f"{verb} {server_id}",
        shown=f"{server_id}.{wording.line(name)}\nArguments:\n{text}",
        rules=(ToolRule(f"{server_id}.{plain}"),),
    )


def _spelled(found: re.Match[str]) -> str:
    return f"/x{found[0].encode(errors='replace').hex()}"
