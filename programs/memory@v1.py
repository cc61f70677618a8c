"""Keep lasting facts: preferences, decisions with their reasons, lessons.

m = use("agent:memory@v1").memory()
m.save_with_dedup({"category": "preference", "context": "<one line>"}) is the
usual way in. Optional fields: body, tags, entities,
keywords, edges, confidence (0-10), importance (1-10).
m.add(category, context, **fields) saves without looking for duplicates.
m.evolve(item_id, **fields) corrects an item; m.delete(item_id) forgets it.
What merely happened is already in history: do not save it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import span, use

__any_tool__ = True

Record = dict[str, Any]

_MUTABLE = frozenset(
    ("context", "body", "tags", "edges", "confidence", "importance", "salience", "accessCount")
)
_GUESSED_SOURCES = ("extraction", "reflection")
_JUDGE = """\
You keep an assistant's long-term memory free of duplicates. You get a `candidate` note and \
the `existing` notes that share words with it. Choose one action:
- "merge": an existing note states the same fact;
- "supersede": the candidate makes an existing note untrue or out of date;
- "create": anything else, related facts included.
Answer {"action": "...", "mergedInto": "<id of that existing note, or null for create>"}."""


class Memory:
    """Writes the agent's memory, which lives in the agent space."""

    def __init__(self, c: Any, llm_chat: Callable[..., Record] | None) -> None:
        self._c = c
        self._llm_chat = llm_chat

    @span("memory.save_with_dedup", kind="mutator")
    def save_with_dedup(self, candidate: Record, recall: Any = None) -> Record:
        """Save a fact, merge it into an item that has it, or supersede one that it outdates."""
        _check(candidate)
        candidate = self._c.check_memory(candidate)
        recall = recall or use("recall@v1").recall(self._c, self._c.bao_space())
        similar = [item for _, item in recall.memories(candidate["context"])]
        action, old = self._judge(candidate, similar)
        if old is None:
            return {"itemId": self._create(candidate), "action": action}
        if action == "merge":
            if changes := _merged(old, candidate):
                self._c.evolve_memory(old["id"], changes)
            return {"deduplicated": True, "mergedInto": old["id"], "action": action}
        edges = _union(candidate.get("edges"), [{"to": old["id"], "type": "supersedes"}])
        item_id = self._create({**candidate, "edges": edges})
        tags = _union(old.get("tags"), [use("recall@v1").SUPERSEDED])
        self._c.evolve_memory(old["id"], {"tags": tags})
        return {"itemId": item_id, "action": action}

    @span("memory.add", kind="mutator")
    def add(self, category: str, context: str, **fields: Any) -> Record:
        """Save an item without looking for duplicates: {itemId}."""
        item = {"category": category, "context": context, **fields}
        _check(item)
        return {"itemId": self._create(item)}

    @span("memory.evolve", kind="mutator")
    def evolve(self, item_id: str, **fields: Any) -> Record:
        """Change an item's context, body, tags, edges, confidence, importance or salience."""
        if not fields or not _MUTABLE.issuperset(fields):
            fixed = ", ".join(sorted(fields.keys() - _MUTABLE))
            problem = f"{fixed} cannot be changed" if fixed else "no fields were given"
            raise ValueError(f"{problem}; these can be: {', '.join(sorted(_MUTABLE))}")
        self._c.evolve_memory(item_id, fields)
        return {"itemId": item_id}

    @span("memory.delete", kind="mutator")
    def delete(self, item_id: str) -> Record:
        """Forget an item for good."""
        self._c.delete_memory(item_id)
        return {"itemId": item_id}

    @span("memory.bump_access", kind="mutator")
    def bump_access(self, item_id: str, current_count: int) -> Record:
        """Count one more use of an item: {itemId, accessCount}."""
        count = (current_count or 0) + 1
        self._c.evolve_memory(item_id, {"accessCount": count})
        return {"itemId": item_id, "accessCount": count}

    def _create(self, item: Record) -> str:
        return str(self._c.create_memory(item)["recordIds"][0])

    def _judge(self, candidate: Record, similar: list[Record]) -> tuple[str, Record | None]:
        """The action, and the item that it is about. Only a real doubt costs a model call."""
        if not similar:
            return "create", None
        for item in similar:
            if item["context"].casefold().split() == candidate["context"].casefold().split():
                return "merge", item
        jobs = use("jobs@v1")
        material = {"candidate": jobs.note(candidate), "existing": list(map(jobs.note, similar))}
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


def _merged(old: Record, candidate: Record) -> Record:
    """The fields of `old` that change when it absorbs `candidate`."""
    offered = {field: value for field, value in candidate.items() if field in _MUTABLE}
    if candidate.get("source") in _GUESSED_SOURCES:  # a guess never rewords what is known
        offered.pop("context", None)
        offered.pop("body", None)
    for field in ("tags", "edges"):
        if field in offered:
            offered[field] = _union(old.get(field), offered[field])
    if "confidence" in offered:
        offered["confidence"] = max(offered["confidence"], old.get("confidence", 0))
    return {field: value for field, value in offered.items() if value != old.get(field)}
