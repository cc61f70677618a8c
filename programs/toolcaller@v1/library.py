"""The skills and tools of the agent's overlay and of its own space, as text for the prompt."""

from typing import TYPE_CHECKING, Any

from .window import Object

if TYPE_CHECKING:
    from anyrt.guest.api import describe, use

_SOUL_CHARS = 8000
_FIRST = ("_core", "_any", "_memory", "_space_context", "_meta_skill")
_SEPARATE = ("_soul", "_coding")  # _coding teaches a shell, which this runtime lacks
_DESCRIPTION_CHARS = 200


def render(c: Any, options: Object, *, compact: bool) -> Object:
    """{soul, text, complete}; it is not complete if a tool could not be loaded."""
    own, shipped = options["space"], options["codeSpace"]
    prefixes = {shipped: "agent:"} if own == shipped else {shipped: "agent:", own: ""}
    skills = _skills(c, list(prefixes))
    others = sorted(name for name in skills if name[:1] == "_" and name not in _FIRST + _SEPARATE)
    names = ("_core",) if compact else (*_FIRST, *others)
    sections = [skills[name]["body"] for name in names if name in skills]

    if listed := [_skill_line(skill) for name, skill in skills.items() if name[:1] != "_"]:
        heading = "# Skills\n\nWhen one fits the task, read it first: c.get_markdown(space, id)."
        sections.append("\n".join([heading, *listed]))

    tools = {
        row["spec"]: {**row, "space": space, "call": f'use("{prefix}{row["spec"]}")'}
        for space, prefix in prefixes.items()
        for row in c.list_programs(space, tools_only=True)
    }
    described = [_tool(tool, compact=compact) for tool in tools.values()]
    sections.append("# Tools\n\nhelp(x) prints all there is to know of a tool or a function.")
    return {
        "soul": skills["_soul"]["body"][:_SOUL_CHARS] if "_soul" in skills else "",
        "text": "\n\n".join([*sections, *(text for text, _ in described)]),
        "complete": all(loaded for _, loaded in described),
    }


def _skills(c: Any, spaces: list[str]) -> dict[str, Object]:
    """By name. A later space's skill replaces an earlier one's, unless it is blank."""
    skills = {}
    for space in spaces:
        for skill in c.list_skills(space):
            if body := c.get_markdown(space, skill["objectId"]).strip():
                skills[skill["name"]] = {**skill, "space": space, "body": body}
    return skills


def _skill_line(skill: Object) -> str:
    about = (skill["description"].strip() or skill["body"].lstrip("# ")).partition("\n")[0]
    where = f"space {skill['space']}, id {skill['objectId']}"
    return f"- {skill['name']} ({where}): {about[:_DESCRIPTION_CHARS]}"


def _tool(tool: Object, *, compact: bool) -> tuple[str, bool]:
    """A tool's entry, and whether it loaded."""
    call, summary = tool["call"], tool["summary"]
    if compact:
        return f"{call}: {summary}", True
    try:
        module = use(f"{tool['space']}:{tool['spec']}")
        return f"## {call}\n\n{describe(module)}", True
    except Exception as error:  # the agent can fix a broken tool only if it still runs
        return f"## {call}\n\n{summary}\nIt fails to load: {type(error).__name__}", False
