"""What to do instead, for the errors that only the sandbox causes."""

import errno
from types import ModuleType

NO_FILES = "there is no file system; keep data in a space or a Blob"

_BUILTINS = {
    "open": NO_FILES,
    "input": "a program's input is the `args` of main(args)",
    "eval": "use ast.literal_eval or subcell(code, cell_id)",
    "exec": "use subcell(code, cell_id)",
    "compile": "use subcell(code, cell_id)",
    "vars": "use obj.__dict__",
    "globals": "keep the values in a dict",
    "locals": "keep the values in a dict",
    "id": "compare objects with `is`",
    "delattr": "write `del obj.name`",
    "ascii": "write f'{value!a}'",
    "exit": "return from main(args)",
    "quit": "return from main(args)",
}


def advice(error: BaseException) -> str | None:
    """A line to follow the error's own, whose text stays CPython's."""
    match error:
        case NameError(name=str(name)) if name in _BUILTINS:
            return f"A program has no {name}(): {_BUILTINS[name]}."
        case AttributeError(obj=ModuleType(__name__="os")):
            return f"A program's os has only environ, getenv, fspath and PathLike: {NO_FILES}."
        case AttributeError(obj=ModuleType(__name__="sqlite3"), name="Connection"):
            return "Call sqlite3.connect(':memory:'); in an annotation, put quotes around the name."
        case PermissionError(errno=errno.EPERM):
            return f"A program cannot open files: {NO_FILES}."
    return None
