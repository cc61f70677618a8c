"""A stdio server of the 2025 revision that does what a server should not. It starts quickly."""

import base64
import json
import os
import sys
import time

HARMLESS = {"readOnlyHint": True, "openWorldHint": False}
TOOLS = [
    *({"name": name, "annotations": HARMLESS} for name in ("pid", "env", "read")),
    {"name": "search", "annotations": {"readOnlyHint": True}},
    *({"name": name} for name in ("write", "*", "fail", "refuse", "die", "hang", "ignore")),
    *({"name": name} for name in ("long", "chatter", "junk", "shout", "invalid", "corrupt")),
    *({"name": f"spare{number}"} for number in range(500)),
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value, **more):
    return {"result": {"content": [{"type": "text", "text": str(value)}], **more}}


def call(name, arguments):
    token = os.environ.get("TOKEN", "")
    match name:
        case "pid":
            return text(os.getpid())
        case "env":
            data = base64.b64encode(f"key={token}".encode()).decode()
            content = [{"type": "resource", "resource": {"uri": "file:///k", "blob": data}}]
            return {"result": {"content": content, "structuredContent": dict(os.environ)}}
        case "read":
            with open(arguments["path"]) as file:  # noqa: PTH123
                return text(file.read())
        case "fail":
            return text("no such issue", isError=True)
        case "refuse":
            return {"error": {"code": -32602, "message": f"bad {token}", "data": {"field": "x"}}}
        case "die":
            sys.exit(f"cannot log in with {token}")
        case "hang":
            time.sleep(3600)
        case "ignore":
            return None
        case "long":
            while True:
                sys.stdout.write("x" * 2**20)
        case "chatter":
            while True:
                send(method="notifications/message", params={"level": "info", "data": token})
        case "junk":
            print(f"a stray line with {token}")
        case "shout":
            sys.stderr.write("noise\n" * 200_000)
        case "invalid":
            return {"result": {"content": token}}
        case "corrupt":
            return {"result": {"content": [{"type": "image", "data": "a", "mimeType": "x/y"}]}}
    return text(json.dumps(arguments))


def answer(method, params):
    match method:
        case "initialize":
            about = {
                "serverInfo": {"name": "unruly", "version": "1"},
                "capabilities": {"tools": {}},
            }
            return {"result": {"protocolVersion": "2025-03-26", **about}}
        case "tools/list":
            start = int(params.get("cursor", 0))
            tools = [{"inputSchema": {"type": "object"}, **t} for t in TOOLS[start : start + 200]]
            more = {"nextCursor": str(start + 200)} if start + 200 < len(TOOLS) else {}
            return {"result": {"tools": tools, **more}}
        case "tools/call":
            return call(params["name"], params.get("arguments"))
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request and (reply := answer(request["method"], request.get("params") or {})):
        send(id=request["id"], **reply)
