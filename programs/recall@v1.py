"""Find memories, past conversation and pages, by meaning, words, time or links.

r = use("agent:recall@v1").recall(), or .recall(space=...) for another space
r.search(query, scopes=("agent", "history", "basic", "email"), limit=10) -> hits
r.hydrate(hits) -> [(hit, record)]
r.memories(query, limit=8) -> [(hit, item)], without superseded ones
r.by_period(from_ts, to_ts) -> memories, turns and chunks, in time order
r.neighbors(object_id) -> {forward, backlinks}: links in objects' properties
Scope "agent" is memory, "history" is past turns and their summaries.
Ask in a whole sentence. A date such as 2027-03 or 2027-03-02 favours turns of then."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from functools import cached_property
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import effect, instant, span, ts_s, use

__any_tool__ = True

Record = dict[str, Any]
Found = tuple[Record, Record]

SUPERSEDED = "superseded"  # the tag of a memory that a newer one has replaced
PROFILE = "profile"  # the tag of a memory that is in every prompt

_MEMORY = "agent_memory_items"
_QUERY_CHARS = 400
_LONGEST_WORDS = 12
# The embedded store's `similarity`: from here on a hit needs no word of the text, and below
# there a word or two in common are chance. `scripts/bench recall` measures both.
_ALIKE, _UNLIKE = 0.39, 0.15
_STANDING_OUT, _BY = 0.25, 0.2  # less is enough for a memory that is far ahead of the fourth
_OBJECT_LINK = re.compile(r"any://(?:o/)?(?:[^/?#]{5,}/)?([^/?#]{5,})(?:[?#].*)?")


class Recall:
    """Reads one space, and the agent's memory wherever that space is."""

    def __init__(self, c: Any, space: Any, brain_id: str | None, chat_id: str | None) -> None:
        self._c = c
        self._space = space
        self._brain_id = brain_id
        self._chat_id = chat_id

    @span("recall.search", kind="getter", label="Searching for “{query}”")
    def search(
        self,
        query: str,
        scopes: Sequence[str] = ("agent", "history", "basic", "email"),
        limit: int = 10,
    ) -> list[Record]:
        """Hits {data, scope, key, objectId, recordId, score}, best first."""
        if not query.strip():
            raise ValueError("the query is blank")
        by_space: dict[str, list[str]] = {}
        for scope in [scopes] if isinstance(scopes, str) else scopes:
            by_space.setdefault(self._space_for(scope), []).append(scope)
        rankings = [
            self._c.search(space, query, scopes=within, limit=limit)["hits"]
            for space, within in by_space.items()
        ]
        # Scores of two replies do not compare, so their hits take turns.
        return [hit for rank in zip_longest(*rankings) for hit in rank if hit][:limit]

    @span("recall.hydrate", kind="getter", label="Reading what was found")
    def hydrate(self, hits: Sequence[Record]) -> list[Found]:
        """Each hit with its record, in order; hits whose record is gone are dropped."""
        return self._with_records(hits)

    @span("recall.memories", kind="getter", label="Recalling “{query}”")
    def memories(self, query: str, limit: int = 8) -> list[Found]:
        """(hit, item) for the current memories that bear on `query`, best first."""
        found = self.reading(self.similar(query, "agent", 2 * limit), limit)
        return list(islice((pair for pair in found if self.is_current(pair[1])), limit))

    def similar(self, text: str, scope: str, limit: int) -> list[Record]:
        """Hits for what bears on any text, in one scope."""
        if not (limit and (terms := self.terms(text))):
            return []
        search = self._c.search.__wrapped__  # its span would copy the hits into the trace
        hits = search(self._space_for(scope), terms, [scope], limit, enrich=False)["hits"]
        return self.bearing(text, hits)

    def bearing(self, text: str, hits: list[Record]) -> list[Record]:
        """Those hits that bear on a text. A search gives its best, however poor they are."""
        if not hits:
            return []
        words = use("words@v1")
        asked, names = words.telling(self.terms(text)), words.names(self.terms(text))

        ranked = sorted((hit.get("similarity", 0) for hit in hits), reverse=True)
        for_memory = min(_ALIKE, max(_STANDING_OUT, sum(ranked[3:4]) + _BY))

        def bears(hit: Record) -> bool:
            similarity = hit.get("similarity")
            shared = asked & words.telling(hit["data"])
            # A long history has any one word somewhere, and every kind of small talk.
            few = 1 if hit["scope"] != "history" or len(asked) <= 2 else 2
            if similarity is None:
                return len(shared) >= few or bool(shared & names)
            if len(shared) == len(asked) > 0 or len(shared) > 2:
                return True
            if similarity >= (for_memory if hit["scope"] == "agent" else _ALIKE):
                return bool(asked)
            return similarity >= _UNLIKE and (len(shared) >= few or bool(shared & names))

        return list(filter(bears, hits))

    def reading(self, hits: list[Record], first: int) -> Iterator[Found]:
        """As `hydrate`, but the hits after the `first` few are read only if they are asked for."""
        yield from self._with_records(hits[:first])
        yield from self._with_records(hits[first:])

    def is_current(self, item: Record) -> bool:
        """Whether no newer memory has replaced this one."""
        return SUPERSEDED not in item.get("tags", ())

    def terms(self, text: str) -> str:
        """Any text as a query. Of a long one: its start, its end, and its longest words."""
        text, half = " ".join(re.sub(r'["*]', " ", text).split()), _QUERY_CHARS // 2
        if len(text) <= _QUERY_CHARS:
            return text
        between = dict.fromkeys(word[:30] for word in text[half - 20 : 20 - half].split())
        longest = sorted(between, key=len, reverse=True)[:_LONGEST_WORDS]
        return " ".join([text[:half], text[-half:], *longest])

    @span("recall.by_period", kind="getter", label="Looking back from {from_ts} to {to_ts}")
    def by_period(self, from_ts: Any, to_ts: Any) -> list[Record]:
        """Records between two times or local days, both included, each with its `source`."""
        start, end = instant(from_ts), instant(_last_moment(to_ts))
        within = {"$gte": start, "$lte": end}
        sources: list[tuple[str, Any, str, str, str, Record]] = []
        if brain := self._brain():
            sources.append(("memory", *brain, _MEMORY, "validFrom", {"validFrom": within}))
        if self._chat_id:
            log = (self._space, self._c.chat_log(self._space, self._chat_id)["objectId"])
            overlaps = {"periodStart": {"$lte": end}, "periodEnd": {"$gte": start}}
            sources.append(("turn", *log, "agent_turns", "createdAt", {"createdAt": within}))
            sources.append(("chunk", *log, "agent_chunks", "periodStart", overlaps))
        if not sources:
            raise ValueError("there is no memory and no chat to read: pass chat_object_id")
        dated = [
            (ts_s(record[when]) or 0, {**record, "source": source})
            for source, space, host, dataset, when, matching in sources
            for record in self._query(space, host, dataset, filter=matching, sort=[when, "id"])
        ]
        return [record for _, record in sorted(dated, key=lambda pair: pair[0])]

    @span("recall.neighbors", kind="getter", label="Following links")
    def neighbors(self, object_id: str) -> Record:
        """{forward: [{type, prop, targetId}], backlinks: [{sourceId, kind, type, prop}]}.

        Only links in properties count, not those in a body or a record.
        """
        c, space = self._c, self._space
        own = c.query_objects(space, filter={"id": object_id}, limit=1)
        mentions = [
            {f"{owner['id']}.{prop['id']}": {"$regex": re.escape(object_id)}}
            for owner in (c.list_types(space) if own else ())
            for prop in c.list_properties(space, owner["id"])
            if prop["kind"] in ("string", "array")
        ]
        others = c.query_objects(space, filter={"$or": mentions}) if mentions else []
        return {
            "forward": [{**via, "targetId": target} for row in own for via, target in _links(row)],
            "backlinks": [
                {"sourceId": row["id"], "kind": "prop", **via}
                for row in others
                for via, target in _links(row)
                if target == object_id
            ],
        }

    def _space_for(self, scope: str) -> str:
        """The id of the space to search for a scope."""
        if scope == "agent" and not self._brain_id and self._agent_space:
            return self._agent_space
        space = self._space
        if isinstance(space, Mapping):
            return str(space.get("spaceId") or space["id"])
        return str(space)

    @cached_property
    def _agent_space(self) -> str | None:
        try:
            return str(self._c.bao_space())
        except ValueError:
            return None

    def _brain(self) -> tuple[Any, str] | None:
        if self._brain_id:
            return self._space, self._brain_id
        agent = self._agent_space
        return (agent, self._c.get_brain()["objectId"]) if agent else None

    def _with_records(self, hits: Sequence[Record]) -> list[Found]:
        wanted: dict[tuple[str, str, str], list[str]] = {}
        places = [(self._space_for(hit["scope"]), hit["objectId"], hit["dataset"]) for hit in hits]
        for place, hit in zip(places, hits, strict=True):
            wanted.setdefault(place, []).append(_record_id(hit))
        records = {
            (place, record["id"]): record
            for place, ids in wanted.items()
            for record in self._read(*place, ids)
        }
        keys = [(place, _record_id(hit)) for place, hit in zip(places, hits, strict=True)]
        return [(hit, records[key]) for hit, key in zip(hits, keys, strict=True) if key in records]

    def _query(self, space: Any, host: str, dataset: str, **options: Any) -> list[Record]:
        records = list(self._c._query(space, host, dataset, **options))
        if records and dataset.endswith(("agent_turns", "agent_chunks", "chat_messages")):
            return list(use("origins@v1").without_forgotten(self._c, records, host))
        return records

    def _read(self, space: str, host: str, dataset: str, ids: list[str]) -> list[Record]:
        matching = {"id": {"$in": ids}}
        try:
            if dataset == "prop":
                return list(self._c.query_objects(space, filter=matching))
            return self._query(space, host, dataset, filter=matching)
        except self._c.AnyError as error:
            if error.status in (404, 410):  # a hit can outlive its object
                return []
            raise


for _helper in (Recall.similar, Recall.bearing, Recall.reading, Recall.is_current, Recall.terms):
    _helper.__any_listed__ = False  # type: ignore[union-attr]


@span(kind="setup")
def recall(
    c: Any = None,
    space: Any = None,
    brain_object_id: str | None = None,
    chat_object_id: str | None = None,
) -> Recall:
    """A handle for searching `space`, by default the agent's with this chat. `c` is any@v1."""
    c = c or use("any@v1")
    if space is None:
        here = effect("runtime.get", {"key": "run.chat"})["value"]
        space = {"spaceId": c.bao_space(), "chatId": here or c.general_chat(c.bao_space())}
    if chat_object_id is None and isinstance(space, Mapping):
        chat_object_id = space.get("chatId")
    return Recall(c, space, brain_object_id, chat_object_id)


def _last_moment(when: Any) -> Any:
    """A day, as a date or as text such as 2027-03-02, lasts until its end."""
    if isinstance(when, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", when.strip()):
        when = date.fromisoformat(when.strip())
    return datetime.combine(when, time(23, 59, 59, 999_000)) if type(when) is date else when


def _record_id(hit: Record) -> str:
    """A hit on a name or a property stands for the object's own row."""
    return str(hit["objectId" if hit["dataset"] == "prop" else "recordId"])


def _links(row: Record) -> list[tuple[Record, str]]:
    """({type, prop}, target id) for each link to an object in a row's properties."""
    return [
        ({"type": owner, "prop": prop}, link[1])
        for owner, properties in row.items()
        if isinstance(properties, dict)
        for prop, value in properties.items()
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, str) and (link := _OBJECT_LINK.fullmatch(item))
    ]
