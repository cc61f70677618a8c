"""The tools: three of our own, and each function of those that the user has deployed."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .schemas import bound, input_schema

if TYPE_CHECKING:
    from anyrt.guest.api import effect, use

Object = dict[str, Any]
Function = Callable[..., Any]


def run_python(code: str) -> None:
    """Run Python in a sandbox. Gives what it prints, and the value of its last expression.

    Each call starts afresh. The standard library, requests, bs4, yaml, dateutil, openpyxl and pypdf
    import, and pandas and matplotlib if they are installed. There is no file system or shell. The
    user is asked before a request goes to a new host. `c = use("agent:any@v1")` reaches their notes
    and files in `c.bao_space()`; see `help(c)`. To see a chart, save it as "a.png", and end with
    `blob.from_path("a.png")`.
    """


def ask_agent(message: str) -> str:
    """Give the user's own agent a question or a task, and get its answer.

    It has their notes, memory and tools, and may take minutes. Each call starts afresh.
    """
    known = "\n".join(f"- {each['text']}" for each in search_memory(message[:1000]))
    task = f"{message}\n\n[From memory, which may bear on this]\n{known}" if known else message
    done = use("agent:subagent@v1").delegate(use("agent:any@v1").bao_space(), task)
    if done["stop"] == "error":
        raise ValueError(done["report"])
    return str(done["report"])


def search_memory(query: str, limit: int = 8) -> list[Object]:
    """Search what the user's agent remembers about them."""
    found = use("agent:recall@v1").recall().memories(query, limit)
    return [
        {"id": item["id"], "category": item.get("category"), "text": _said(item)}
        for _, item in found
    ]


def _said(item: Object) -> str:
    return ": ".join(filter(None, (item.get("context"), item.get("body"))))


_OWN: dict[str, Function] = {each.__name__: each for each in (run_python, ask_agent, search_memory)}


def listing() -> list[Object]:
    functions = dict(_OWN)
    for prefix, ref in _deployed().items():
        with suppress(Exception):  # a broken tool must not hide the others
            functions = {**dict(_functions(prefix, ref)), **functions}
    return [
        {
            "name": name,
            "description": inspect.getdoc(function) or name,
            "inputSchema": input_schema(function),
            "annotations": {"readOnlyHint": _only_reads(function)},
        }
        for name, function in sorted(functions.items(), key=lambda pair: pair[0] not in _OWN)
    ]


def find(name: str) -> Function | None:
    if name in _OWN:
        return _OWN[name]
    owners = [pair for pair in _deployed().items() if name.startswith(pair[0])]
    return next((f for owner in owners for key, f in _functions(*owner) if key == name), None)


def call(function: Function, arguments: Object) -> Any:
    given = bound(function, arguments)
    value = function(*given.args, **given.kwargs)
    if inspect.iscoroutine(value):
        import asyncio

        return asyncio.run(value)
    return value


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    with suppress(TypeError, ValueError):
        return json.dumps(value, ensure_ascii=False, default=str)
    return repr(value)


def _deployed() -> dict[str, str]:
    """What to `use`, by the start of its functions' names. The shipped ones are left to code."""
    c, found = use("agent:any@v1"), {}
    overlays = effect("runtime.get", {"key": "overlays.aliases"})["value"]
    for space in [*(s for alias, s in overlays.items() if alias != "agent"), c.bao_space()]:
        rows = c.list_programs(space, tools_only=True)
        for row in sorted(rows, key=lambda row: (len(row["version"]), row["version"])):
            found[re.sub(r"[^A-Za-z0-9_-]", "_", row["name"]) + "_"] = f"{space}:{row['spec']}"
    return found


def _functions(prefix: str, ref: str) -> Iterator[tuple[str, Function]]:
    """Those under `@span`, which is what makes a function a tool's."""
    module = use(ref)
    for name in dir(module):
        member = getattr(module, name) if name[0] != "_" and name != "main" else None
        if hasattr(member, "__span_kind__") and re.fullmatch(r"[\w-]{1,64}", prefix + name, re.A):
            yield prefix + name, getattr(module, name)


def _only_reads(function: Function) -> bool:
    return function is search_memory or getattr(function, "__span_kind__", None) == "getter"
