"""The skills and tools of the agent's overlay and of its own space, as text for the model."""

from typing import Any

from .window import Object

_SOUL_CHARS = 8000
_FIRST = ("_core", "_any", "_memory", "_space_context", "_meta_skill")
_SEPARATE = ("_soul", "_coding")  # _coding teaches a shell, which this runtime lacks
_NOT_IN_COMPACT = ("_any", "_space_context", "_meta_skill", "_programs")
_NAMED_WHEN_SET_UP = ("agent:mcp@v1",)  # by a section of the prompt; help() always lists them
_DESCRIPTION_CHARS = 200
_LIST_CHARS, _COMPACT_LIST_CHARS = 6000, 1500


class Library:
    """What is in the agent's own space replaces what the overlay has under that name."""

    def __init__(self, c: Any, options: Object) -> None:
        self._c, self.own = c, options["space"]
        self._prefixes = {options["codeSpace"]: "agent:"}
        self._prefixes.setdefault(self.own, "")

    def skills(self) -> dict[str, Object]:
        """By name, each with its `body`. One that is blank replaces nothing."""
        skills = {}
        for space in self._prefixes:
            for skill in self._c.list_skills(space):
                if body := self._c.get_markdown(space, skill["objectId"]).strip():
                    skills[skill["name"]] = {**skill, "space": space, "body": body}
        return skills

    def tools(self) -> list[Object]:
        """Each with its `space`, and with `ref`, which a cell passes to `use`."""
        tools = {
            row["spec"]: {**row, "space": space, "ref": prefix + row["spec"]}
            for space, prefix in self._prefixes.items()
            for row in self._c.list_programs(space, tools_only=True)
        }
        return sorted(tools.values(), key=lambda tool: (":" not in tool["ref"], tool["spec"]))

    def listing(self, skills: dict[str, Object], chars: float = float("inf")) -> str:
        """One line for each tool, and for each skill that is read on demand."""
        left_out = _NAMED_WHEN_SET_UP if chars < float("inf") else ()
        tools = [f"- {t['ref']}: {t['summary']}" for t in self.tools() if t["ref"] not in left_out]
        named = [_skill_line(skill) for name, skill in skills.items() if name[:1] != "_"]
        sections = [
            _list('# Tools\n\nLoad one with use("<name>"), and read it with help().', tools, chars),
            _list(
                '# Skills\n\nWhen one fits the task, first read it: help("<name>").', named, chars
            ),
        ]
        return "\n\n".join(filter(None, sections))

    def render(self, *, compact: bool) -> Object:
        """{soul, text}, the library's part of the system prompt."""
        skills = self.skills()
        others = sorted(n for n in skills if n[:1] == "_" and n not in _FIRST + _SEPARATE)
        sections = [
            skill["body"]
            for name in (*_FIRST, *others)
            if (skill := skills.get(name)) and not (compact and self._can_be_spared(skill))
        ]
        sections.append(self.listing(skills, _COMPACT_LIST_CHARS if compact else _LIST_CHARS))
        soul = skills["_soul"]["body"][:_SOUL_CHARS] if "_soul" in skills else ""
        return {"soul": soul, "text": "\n\n".join(sections)}

    def _can_be_spared(self, skill: Object) -> bool:
        return skill["name"] in _NOT_IN_COMPACT and skill["space"] != self.own


def _skill_line(skill: Object) -> str:
    about = (skill["description"].strip() or skill["body"].lstrip("# ")).partition("\n")[0]
    return f"- {skill['name']}: {about[:_DESCRIPTION_CHARS]}"


def _list(heading: str, lines: list[str], chars: float) -> str:
    """As many lines as fit in `chars`, so that a large library cannot crowd out the talk."""
    shown: list[str] = []
    for line in lines:
        if (chars := chars - len(line) - 1) < 0:
            shown.append(f"- and {len(lines) - len(shown)} more, which help() lists")
            break
        shown.append(line)
    return "\n".join([heading, *shown]) if lines else ""
