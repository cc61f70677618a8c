"""Keep lasting facts: preferences, decisions with their reasons, lessons.

m = use("agent:memory@v1").memory()
m.save_with_dedup({"category": "preference", "context": "<one line>"}) is the
usual way in. Optional fields: body, tags, entities,
keywords, edges, confidence (0-10), importance (1-10).
m.add(category, context, **fields) saves without looking for duplicates.
m.evolve(item_id, **fields) corrects an item; m.delete(item_id) forgets it.
The tag "profile" puts an item in every prompt: allergies, names, standing wishes.
What merely happened is already in history: do not save it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, instant, now, span, ts_s, use

__any_tool__ = True

Record = dict[str, Any]

_MUTABLE = frozenset(
    ("context", "body", "tags", "edges", "confidence", "importance", "salience", "accessCount")
)
_BY: dict[Any, str] = {
    "extraction": "a guess from what the user said",
    "reflection": "a guess from other notes",
}
_GUESSED_SOURCES = tuple(_BY)
_JUDGE = """\
You keep an assistant's long-term memory free of duplicates. You get a `candidate` note and \
the `existing` notes that are like it. Each says when it was `said`, and `by` whom. Choose one \
action:
- "merge": an existing note states the same fact;
- "supersede": the candidate and an existing note cannot both be true now;
- "create": anything else, related facts included.
Answer {"action": "...", "mergedInto": "<id of that existing note, or null for create>"}."""


class Memory:
    """Writes the agent's memory, which lives in the agent space."""

    def __init__(self, c: Any, llm_chat: Callable[..., Record] | None) -> None:
        self._c = c
        self._llm_chat = llm_chat

    @span("memory.save_with_dedup", kind="mutator", label="Remembering: {candidate.context}")
    def save_with_dedup(self, candidate: Record, recall: Any = None) -> Record:
        """Save a fact, merge it into an item that has it, or supersede one that it outdates."""
        _check(candidate)
        candidate = self._c.check_memory(candidate)
        recall = recall or use("recall@v1").recall(self._c, self._c.bao_space())
        ledger, said = self._ledger(), _said_at(candidate)
        if self._is_withdrawn(candidate, said):
            return {"deduplicated": True, "action": "ignore"}
        similar = [item for _, item in recall.memories(candidate["context"])]
        origins = ledger.of(similar)
        action, old = self._judge(candidate, similar, origins)
        if old:
            # The user may have edited or deleted it while the model was thinking.
            old = next(iter(self._items(old["id"])), None)
            origins |= ledger.of([old] if old else [])
            action = _allowed(action, candidate, said, origins[old["id"]]) if old else "create"
        if old is None or action == "create":
            if self._is_withdrawn(candidate, said):
                return {"deduplicated": True, "action": "ignore"}
            return {"itemId": self._create(candidate), "action": action}
        if action == "merge":
            changes = _merged(old, candidate, said, origins[old["id"]])
            ledger.confirmed(origins[old["id"]], old | changes, candidate, said)
            if changes:
                self._c.evolve_memory(old["id"], changes)
        if action != "supersede":
            return {"deduplicated": True, "mergedInto": old["id"], "action": action}
        marks = use("recall@v1")
        edges = _union(candidate.get("edges"), [{"to": old["id"], "type": "supersedes"}])
        if marks.PROFILE in old.get("tags", ()):
            candidate["tags"] = _union(candidate.get("tags"), [marks.PROFILE])
        item_id = self._create({**candidate, "edges": edges})
        self._c.evolve_memory(old["id"], {"tags": _union(old.get("tags"), [marks.SUPERSEDED])})
        ledger.superseded(old["id"], said)
        return {"itemId": item_id, "action": action}

    @span("memory.add", kind="mutator", label="Remembering: {context}")
    def add(self, category: str, context: str, **fields: Any) -> Record:
        """Save an item without looking for duplicates: {itemId}."""
        item = {"category": category, "context": context, **fields}
        _check(item)
        return {"itemId": self._create(item)}

    @span("memory.evolve", kind="mutator", label="Correcting a memory")
    def evolve(self, item_id: str, **fields: Any) -> Record:
        """Change an item's context, body, tags, edges, confidence, importance or salience.

        New words make an item current again if it was superseded.
        """
        if not fields or not _MUTABLE.issuperset(fields):
            fixed = ", ".join(sorted(fields.keys() - _MUTABLE))
            problem = f"{fixed} cannot be changed" if fixed else "no fields were given"
            raise ValueError(f"{problem}; these can be: {', '.join(sorted(_MUTABLE))}")
        ledger = self._ledger()
        ledger.of(self._items(item_id))
        self._c.evolve_memory(item_id, fields)
        ledger.of(self._items(item_id))
        return {"itemId": item_id}

    @span("memory.delete", kind="mutator", label="Forgetting a memory")
    def delete(self, item_id: str) -> Record:
        """Forget an item for good. Past turns are shown without it from then on."""
        ledger = self._ledger()
        ledger.catch_up()
        if ledger.of(self._items(item_id)):
            ledger.forgetting(item_id)
        self._c.delete_memory(item_id)
        return {"itemId": item_id}

    @span("memory.bump_access", kind="mutator")
    def bump_access(self, item_id: str, current_count: int) -> Record:
        """Count one more use of an item: {itemId, accessCount}."""
        count = (current_count or 0) + 1
        self._c.evolve_memory(item_id, {"accessCount": count})
        return {"itemId": item_id, "accessCount": count}

    def _ledger(self) -> Any:
        return use("origins@v1").ledger(self._c)

    def _items(self, item_id: str) -> list[Record]:
        return list(use("jobs@v1").Brain(self._c).items({"id": item_id}, 1))

    def _create(self, item: Record) -> str:
        return str(self._c.create_memory(item)["recordIds"][0])

    def _is_withdrawn(self, candidate: Record, said: float) -> bool:
        """Whether a guess brings back what was forgotten or corrected after it was said."""
        if candidate.get("source") not in _GUESSED_SOURCES:
            return False
        ledger, text = self._ledger(), candidate["context"]
        forgotten = use("origins@v1").forgotten(self._c)
        if forgotten and (forgotten.told_by(text, said) or 0 < said < forgotten.unknown_until):
            return True
        return bool(ledger.is_outdated(text, said))

    def _judge(
        self, candidate: Record, similar: list[Record], origins: dict[str, Record]
    ) -> tuple[str, Record | None]:
        """The action, and the item that it is about. Only a real doubt costs a model call."""
        if not similar:
            return "create", None
        for item in similar:
            if item["context"].casefold().split() == candidate["context"].casefold().split():
                return "merge", item
        jobs = use("jobs@v1")

        def shown(item: Record, origin: Record) -> Record:
            by = "the user, in an edit" if origin.get("editedAt") else _BY.get(item.get("source"))
            when = {"said": jobs.moment(origin["saidAt"])} if origin["saidAt"] else {}
            return {**jobs.note(item), **when, "by": by or "the assistant, on the user's word"}

        material = {
            "candidate": shown(candidate, {"saidAt": _said_at(candidate)}),
            "existing": [shown(item, origins[item["id"]]) for item in similar],
        }
        verdict = jobs.ask_json(_JUDGE, material, "classify", self._llm_chat)
        action = verdict.get("action")
        if action == "create":
            return action, None
        for item in similar:
            if action in ("merge", "supersede") and item["id"] == verdict.get("mergedInto"):
                return action, item
        raise jobs.UnusableAnswer(f"the model's verdict names no action or no item: {verdict}")


Memory.bump_access.__any_listed__ = False  # type: ignore[attr-defined]


@span(kind="setup")
def memory(c: Any = None, llm_chat: Callable[..., Record] | None = None) -> Memory:
    """A handle for writing memory. `c` is any@v1; `llm_chat` stands in for llm@v1's chat."""
    return Memory(c or use("any@v1"), llm_chat)


def main(args: Record) -> Record:
    """For the console: {add: fields}, {edit: id, fields} or {forget: id}."""
    check_keys(args, ("add", "edit", "fields", "forget"), "the arguments")
    m: Memory = memory()
    if "forget" in args:
        return dict(m.delete(args["forget"]))
    return dict(m.add(**args["add"]) if "add" in args else m.evolve(args["edit"], **args["fields"]))


def _said_at(candidate: Record) -> float:
    """An insight is drawn from old notes, so it is newer than nothing."""
    if candidate.get("source") == "reflection":
        return 0
    given = candidate.get("validFrom")
    return min(ts_s(instant(given)) or 0, now()) if given else now()


def _allowed(action: str, candidate: Record, said: float, origin: Record) -> str:
    """What becomes of the judge's verdict: the later word holds, and no guess undoes an edit."""
    source = candidate.get("source")
    if action != "supersede":
        return action
    if source == "reflection":
        return "create"
    if said < origin["saidAt"]:
        return "ignore"
    return "create" if source in _GUESSED_SOURCES and origin.get("editedAt") else action


def _check(item: Record) -> None:
    for field in ("category", "context"):
        if not isinstance(item.get(field), str) or not item[field].strip():
            raise ValueError(f"a memory needs a {field} that is not blank")


def _union(old: list[Any] | None, new: list[Any] | None) -> list[Any]:
    union = list(old or ())
    for entry in new or ():
        if entry not in union:
            union.append(entry)
    return union


def _merged(old: Record, candidate: Record, said: float, origin: Record) -> Record:
    """The fields of `old` that change when it absorbs `candidate`."""
    offered = {field: value for field, value in candidate.items() if field in _MUTABLE}
    guessed = candidate.get("source") in _GUESSED_SOURCES
    if guessed or said < origin["saidAt"]:  # neither rewords what is known
        offered.pop("context", None)
        offered.pop("body", None)
    if guessed and origin.get("pinned") and "tags" in offered:  # it may have been taken out
        offered["tags"] = [tag for tag in offered["tags"] if tag != use("recall@v1").PROFILE]
    for field in ("tags", "edges"):
        if field in offered:
            offered[field] = _union(old.get(field), offered[field])
    if "confidence" in offered:
        offered["confidence"] = max(offered["confidence"], old.get("confidence", 0))
    return {field: value for field, value in offered.items() if value != old.get(field)}
