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
    _ids: dict[tuple[str, str, bool], str] = field(default_factory=dict)

    def add(self, asked: Object, output: Object) -> None:
        self.by_id[output["objectId"]] = output
        if "file" not in asked:
            name = self._name(output["spaceId"], asked["spec"], asked.get("frm"))
            self._ids[name] = output["objectId"]

    def named(self, space_id: str, spec: str, caller_id: str | None) -> Object | None:
        """What that name in that space has given the programs of the caller's release."""
        return self.by_id.get(self._ids.get(self._name(space_id, spec, caller_id), ""))

    def is_main(self, output: Object) -> bool:
        return bool(output["objectId"] == next(iter(self.by_id)))

    def _name(self, space_id: str, spec: str, caller_id: str | None) -> tuple[str, str, bool]:
        return space_id, spec.rpartition(":")[2], "later" in self.by_id.get(caller_id or "", {})
