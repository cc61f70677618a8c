"""What anyrt offers to an MCP client, such as an editor.

main({}) lists the tools, and main({name, arguments}) calls one. Both give MCP's own results.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, subcell, values

Object = dict[str, Any]

_MAX_CHARS = 100_000
_MAX_IMAGE_BYTES = 5 * 2**20
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def main(args: Object) -> Object:
    name, arguments = args.get("name"), args.get("arguments", {})
    if name == "run_python":
        if arguments.keys() != {"code"}:
            raise TypeError("run_python takes one argument, code")
        return _run_python(arguments["code"])
    subcell("", "start")  # confines the run, since a client's model chooses the calls
    from . import tools

    if name is None:
        return {"tools": tools.listing()}
    if (function := tools.find(name)) is None:
        return {"unknown": name}
    value = tools.call(function, arguments)
    has_failed = isinstance(value, dict) and value.get("ok") is False
    return _result(tools.text_of(value), value, failed=has_failed)


def _run_python(code: str) -> Object:
    cell = subcell(code, "code")
    lines = [each["repr"] for each in cell["prints"]]
    if error := cell["error"]:
        lines.append(error["traceback"] or f"{error['type']}: {error['message']}")
    elif cell["last"]:
        lines.append(cell["last"]["repr"])
    last = values.get("code", "last") if cell["last"] else None
    return _result("\n".join(lines), last, failed=not cell["ok"])


def _result(text: str, value: Any, *, failed: bool) -> Object:
    """With a picture, if `value` is one."""
    if len(text) > _MAX_CHARS:  # an error is at the end
        half, cut = _MAX_CHARS // 2, len(text) - _MAX_CHARS
        text = f"{text[:half]}\n[{cut:,} characters are left out]\n{text[-half:]}"
    content = [{"type": "text", "text": text}]
    if isinstance(value, Blob) and value.mime in _IMAGES and value.size <= _MAX_IMAGE_BYTES:
        import base64

        data = base64.b64encode(bytes(value)).decode()
        content.append({"type": "image", "data": data, "mimeType": value.mime})
    return {"content": content, "isError": failed}
