"""What to do instead, for the errors that only the sandbox causes."""

import errno
from socket import gaierror
from types import ModuleType

NO_FILES = "there is no file system; keep data in a space or a Blob"
NO_SHELL = "there is no shell, and no other process; do the work in Python"
NO_SOCKETS = "there are no sockets; reach the network with the `http` global or `import requests`"

_IN_A_CELL = "run source text with subcell(code, cell_id)"
_BUILTINS = {
    "open": f"{NO_FILES}, or in io.StringIO",
    "input": "a program's input is the `args` of main(args)",
    "eval": f"use ast.literal_eval, or {_IN_A_CELL}",
    "exec": _IN_A_CELL,
    "compile": _IN_A_CELL,
    "breakpoint": "use print()",
    "display": "use print()",
}
# Modules of which a program has only a part.
_LIMITS = {
    "gc": "memory is managed for it",
    "importlib": "load another program with use('name@v1')",
    "os": f"{NO_FILES}. There is no shell either",
    "platform": "it runs alike on every machine",
    "sys": "its input is the `args` of main(args)",
    "tempfile": NO_FILES,
    "urllib.request": "for more, import requests",
    "threading": "a thread runs to its end when it is started",
}


def advice(error: BaseException) -> str | None:
    """A line to follow the error's own, whose text stays CPython's."""
    match error:
        case NameError(name=str(name)) if name in _BUILTINS:
            return f"A program has no {name}(): {_BUILTINS[name]}."
        case NameError(name="__file__"):
            return f"A program has no __file__: {NO_FILES}."
        case AttributeError(obj=ModuleType(__name__=name) as module) if name in _LIMITS:
            public = ", ".join(each for each in dir(module) if each[0] != "_")
            return f"A program's {name} has only {public}: {_LIMITS[name]}."
        case PermissionError(errno=errno.EPERM, strerror=text) if text != NO_FILES:
            return f"A program cannot open files or sockets: {NO_FILES}, and use `http`."
        case TypeError() | AttributeError() if "'_Environ' object" in str(error.args):
            return "A program's environment is empty and read-only: keep settings in a dict."
        case gaierror() | OSError(args=(gaierror(),)):
            return f"A library cannot connect by itself: {NO_SOCKETS}."
        case SyntaxError(msg=str(text)) if text.startswith(("'await' outside", "'async ")):
            return "Put it in an `async def`, and call that with asyncio.run()."
        case RuntimeError(args=("can't start new thread",)):
            return "A program has one thread: use concurrent.futures, or call the function."
    return None
