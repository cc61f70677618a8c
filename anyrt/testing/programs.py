"""Where a test's programs are found, and whether one needs the store."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anyrt.agent_space.manifest import SHIPPED
from anyrt.deploy.repo import program_files
from anyrt.deploy.resolve import FolderResolver, Resolved, Resolver, UnknownProgram
from anyrt.protocol.errors import AnyrtError
from anyrt.runs import RunRequest

_SHIPPED = SHIPPED / "programs"
_WITHOUT_STORE = {"llm@v1", "webSearch@v1"}  # of the shipped programs
_USE = re.compile(r"""\buse\(\s*(?:(["'])([^"']+)\1\s*\))?""")  # no spec, where it is computed
_NEEDS_DAEMON = re.compile(r"""["'](?:any\.base_url|bao\.space|bao\.status|config\.set)["']""")


class Programs:
    """The test's folder, then the shipped programs, then those that a run saved in the store."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._saved: Resolver | None = None

    def ahead_of(self, saved: Resolver) -> Resolver:
        self._saved = saved
        return self

    async def resolve(self, spec: str, from_space: str | None) -> Resolved:
        try:
            return await FolderResolver(self._folder(), _SHIPPED).resolve(spec, from_space)
        except UnknownProgram:
            if self._saved:
                with suppress(UnknownProgram):
                    return await self._saved.resolve(spec, None)
            raise

    async def need_store(self, request: RunRequest) -> bool:
        """Judged from the text of the program and of those that it names. In doubt, it does."""
        own = program_files(self._folder()).keys()
        with_store = program_files(_SHIPPED).keys() - own - _WITHOUT_STORE
        texts = [request.source or f"use({request.program!r})"]
        seen: set[str] = set()
        while texts:
            text = texts.pop()
            specs = {spec.removeprefix("agent:") for _, spec in _USE.findall(text)} - seen
            if "" in specs or specs & with_store or _NEEDS_DAEMON.search(text):
                return True
            seen |= specs
            for spec in specs & own:
                with suppress(AnyrtError):  # the run will say what is wrong with it
                    found = await self.resolve(spec, None)
                    texts += [found.source, *found.modules.values()]
        return False
