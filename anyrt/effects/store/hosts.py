"""Asks for the hosts that a program declares when it is saved or scheduled, not when it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anyrt.agent_space.authorship import confined_by
from anyrt.deploy.lint import HOSTS, declared_hosts
from anyrt.deploy.repo import MAIN
from anyrt.deploy.resolve import Resolver, UnknownProgram
from anyrt.deploy.stored import modules_in, whole_text
from anyrt.effects.store.diffs import diff
from anyrt.permissions import wording
from anyrt.permissions.grants import Grants
from anyrt.permissions.needs import PROGRAM, Need, holds, is_met
from anyrt.permissions.rules import Rule
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.sandbox import Sandbox
from anyrt.traces.records import Confined


class DeclaredHosts:
    def __init__(self, sandbox: Sandbox, resolver: Resolver, grants: Grants) -> None:
        self._sandbox, self._resolver, self._grants = sandbox, resolver, grants

    async def of_save(self, spec: str, old: Object, new: Object) -> list[Need]:
        """The save ends the program's grants, but for those that `granted_to_save` finds."""
        if not (rules := await self._declared(new.get("code"), modules_in(new))):
            return []
        changes = diff(whole_text(old), whole_text(new))
        need = _need(spec, rules, f"It saves the program, with these changes:\n{changes}")
        return [replace(need, replaces=note.at if (note := confined_by(old)) else 0)]

    async def of_schedule(self, spec: str, trigger: str) -> list[Need]:
        try:
            program = await self._resolver.resolve(spec, None)
        except UnknownProgram:
            return []
        if not (rules := await self._declared(program.source, program.modules)):
            return []
        need = _need(spec, rules, f"It schedules the program:\n{wording.block(trigger)}")
        written_at = program.confined_at or 0
        run = Confined(why="trigger", holders=(PROGRAM + spec,), written_at=written_at)
        held = [grant for grant in await self._grants.all() if holds(grant, run)]
        return [] if is_met(Need(what="", shown="", rules=need.rules), held) else [need]

    async def _declared(self, code: object, modules: Mapping[str, str]) -> list[Rule]:
        """By its main file. A declaration that `anyrt check` refuses counts for nothing."""
        if not (isinstance(code, str) and HOSTS in code):
            return []
        checked = await self._sandbox.check(code, MAIN, [MAIN, *modules] if modules else [])
        try:
            return declared_hosts(checked.hosts)
        except AnyrtError:
            return []


def _need(spec: str, rules: Sequence[Rule], shown: str) -> Need:
    listed = ", ".join(f'"{rule}"' for rule in rules)
    what = f"give the program {wording.line(spec[:200])} the hosts that it declares: {listed}"
    return Need(what=what, shown=shown, rules=tuple(rules), holder=PROGRAM + spec)
