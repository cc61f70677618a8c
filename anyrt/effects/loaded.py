"""The programs that one run has loaded."""

from dataclasses import dataclass, field

from anyrt.deploy.resolve import Resolved
from anyrt.protocol.values import Object


@dataclass(slots=True)
class Loaded:
    """Each is given as `module.resolve` gave it, with its source. A replay restores them."""

    by_id: dict[str, Object] = field(default_factory=dict)  # the last version of each
    # The following are known only since the last resume.
    resolved: dict[tuple[str, int], Resolved] = field(default_factory=dict)  # by id and marker
    passed_over: set[tuple[str, int | None]] = field(default_factory=set)  # others' edits, likewise
    _ids: dict[tuple[object, ...], str] = field(default_factory=dict)

    def add(self, asked: Object, output: Object) -> None:
        self.by_id[output["objectId"]] = output
        if "file" not in asked:
            self._ids[self._meaning(asked["spec"], asked.get("frm"))] = output["objectId"]

    def named(self, spec: str, caller_id: str | None) -> Object | None:
        """What `use(spec)` has given this caller, or another in which the spec means the same."""
        return self.by_id.get(self._ids.get(self._meaning(spec, caller_id), ""))

    def _meaning(self, spec: str, caller_id: str | None) -> tuple[object, ...]:
        caller = self.by_id.get(caller_id or "", {})
        return spec, caller.get("spaceId") or None, "later" in caller
