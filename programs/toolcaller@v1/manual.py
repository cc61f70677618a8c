"""What `help` says in a conversation: an overview, a skill, a tool or one function."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .library import Library
from .window import Object

if TYPE_CHECKING:
    from anyrt.guest.api import describe, span, use

_PRINT_CHARS = 1000  # a cell's report holds back one long value, but not several short ones
_OVERVIEW = (
    "help(x) explains a tool, a function or a skill, given itself or its name: "
    'help("agent:any@v1"), help("any.query"), help("data").'
)


@span("help", kind="getter")  # which keeps its look-ups out of the cell's report
def show(topic: object, options: Object) -> None:
    """Print the help on `topic`; None asks for the overview."""
    if topic is None or isinstance(topic, str):
        text = _by_name(Library(use("any@v1"), options), (topic or "").strip())
    else:
        text = describe(topic) or "It has " + ", ".join(n for n in dir(topic) if n[0] != "_")
    piece = ""
    for line in text.splitlines(keepends=True):
        if piece and len(piece) + len(line) > _PRINT_CHARS:
            print(piece.removesuffix("\n"))
            piece = ""
        piece += line
    print(piece)


def usage(name: str, options: Object) -> str:
    """The help on the function whose span is `name`, such as any.query; "" if it is no tool's."""
    owner, _, function = name.rpartition(".")
    tools = Library(use("any@v1"), options).tools()
    return _function([tool for tool in tools if tool["name"] == owner], function)


def _by_name(library: Library, name: str) -> str:
    skills = library.skills()
    if name in skills:
        return str(skills[name]["body"])
    tools = library.tools()
    for tool in tools:
        if name in _names(tool):
            return f'use("{tool["ref"]}")\n{describe(_load(tool))}'
    owner, _, function = name.removesuffix("()").rpartition(".")
    # An owner that is no tool is a variable, as in "c.query".
    owners = [tool for tool in tools if owner in _names(tool)] or tools
    if name and (text := _function(owners, function)):
        return text
    if "@" in name:
        return describe(use(name if ":" in name else f"{library.own}:{name}"))
    opening = f"Nothing is named {name!r}. " if name else ""
    return f"{opening}{_OVERVIEW}\n\n{library.listing(skills)}"


def _names(tool: Object) -> tuple[str, ...]:
    return tool["name"], tool["spec"], tool["ref"], tool["ref"].partition("@")[0]


def _load(tool: Object) -> Any:
    return use(f"{tool['space']}:{tool['spec']}")


def _function(tools: list[Object], name: str) -> str:
    """The help on each function of that name in these tools, or in the classes they define."""
    found = []
    for tool in tools:
        with suppress(Exception):  # a broken tool must not hide the others
            module = _load(tool)
            classes = [getattr(module, each) for each in dir(module) if each[0].isupper()]
            owners = [module, *(c for c in classes if getattr(c, "__module__", "") == tool["name"])]
            members = [getattr(owner, name, None) for owner in owners]
            found += [f"In {tool['ref']}: {describe(each)}" for each in members if callable(each)]
    return "\n\n".join(found)
