"""Use the tools of the user's MCP servers.

List a server's tools first, and print only what you need of them: the names, then the
`inputSchema` of those that fit. A failure is {ok: False, error}, never an exception. An image,
sound or resource in a result has its bytes in `blob`, a Blob."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, EffectError, effect, span

__any_tool__ = True

Object = dict[str, Any]


@span(kind="getter", label="Listing MCP servers")
def servers() -> Object:
    """{servers: [{id, url, transport, api_key_ref, description}]}"""
    return _ask("mcp.servers", {})


@span(kind="getter", label="Listing the tools of {server}")
def tools(server: str) -> Object:
    """{ok, tools: [{name, description, inputSchema, annotations?}], instructions?}"""
    return _ask("mcp.tools", {"server": server})


@span(kind="mutator", label="Calling {tool} of {server}")
def call(server: str, tool: str, arguments: Object | None = None) -> Object:
    """{ok, text, content, structuredContent?, isError}. `text` joins the text of `content`."""
    result = _ask("mcp.call", {"server": server, "tool": tool, "arguments": arguments})
    if "content" in result:
        _make_blobs(result["content"])
        result["text"] = "\n".join(b["text"] for b in result["content"] if b["type"] == "text")
        if result["isError"]:
            result["error"] = result["text"] or f"{tool} failed, and did not say why"
    return result


@span(kind="mutator", label="Sending {method} to {server}")
def raw(server: str, method: str, params: Object | None = None) -> Object:
    """{ok, result} of any other method, such as resources/list or resources/read."""
    reply = _ask("mcp.raw", {"server": server, "method": method, "params": params})
    _make_blobs(reply)
    return reply


def _ask(name: str, payload: Object) -> Object:
    try:
        return dict(effect(name, payload))
    except EffectError as error:
        return {"ok": False, "error": f"{error.type}: {error.message}", "type": error.type}
    except (TypeError, ValueError) as error:
        return {"ok": False, "error": f"the arguments are not JSON: {error}", "type": "TypeError"}


def _make_blobs(value: Any) -> None:
    if isinstance(value, dict):
        if Blob.is_ref(value.get("blob")):
            value["blob"] = Blob.from_ref(value["blob"])
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _make_blobs(item)
