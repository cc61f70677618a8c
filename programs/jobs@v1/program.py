"""What the memory jobs share: asking a model, and a cursor that skips no record.

A model that is down, or has no key, does not fail a job: three failed runs in a row disable a
trigger, so an hour's outage would switch memory off for good. The job stops, says why
in its result (`waiting` or `error`), and takes up the same item next time.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .asking import UnusableAnswer as UnusableAnswer
from .asking import ask as ask
from .asking import ask_in_pieces as ask_in_pieces
from .asking import ask_json as ask_json

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, fmt_ts, use

Record = dict[str, Any]

MEMORY = "agent_memory_items"
ATTEMPTS = 3  # runs in a row that may fail on one item before a job goes past it
ALWAYS = (  # what belongs in the profile
    "allergies and conditions of health, the names of the person and those closest to them, "
    "where they live, and standing wishes for how to answer"
)

_STATE = "agent_job_state"
_MAX_PARKED = 100
_SIDE_TOKENS = 1500  # of a turn's message, and of its reply
_REFUSED_INPUT = (400, 413, 422)


def listed(answer: Record, key: str, kind: type) -> list[Any]:
    """The entries of the list `answer[key]` that are of the kind asked for."""
    if not isinstance(answer.get(key), list):
        raise UnusableAnswer(f"the model's answer has no list {key!r}: {str(answer)[:200]}")
    return [entry for entry in answer[key] if isinstance(entry, kind)]


def one_line(value: Any) -> str:
    """A model's text as a memory's context; blank if it is no text."""
    return " ".join(value.split())[:500] if isinstance(value, str) else ""


def note(item: Record) -> Record:
    """A memory as a model is shown it."""
    shown = {key: item[key] for key in ("id", "category", "tags") if item.get(key)}
    shown["context"] = item["context"][:500]
    if item.get("body"):
        shown["body"] = item["body"][:500]
    return shown


def moment(when: Any) -> str:
    """A time as a model is shown it, in the user's zone."""
    return str(fmt_ts(when, "%A %Y-%m-%d %H:%M"))


def exchange(turn: Record) -> Record:
    """A turn as a model is shown it."""
    clip = use("llm@v1").clip
    started = (turn.get("llm") or {}).get("startedAt") or turn.get("createdAt")
    return {
        **({"said": moment(started)} if started else {}),
        "from": turn.get("userName") or "user",
        "message": clip(turn.get("userText", ""), _SIDE_TOKENS),
        "reply": clip("\n".join(turn.get("replies", ())), _SIDE_TOKENS),
    }


def check_args(args: Record, *own: str) -> None:
    """Refuse an argument that is neither the job's own nor one that a trigger gives any job."""
    check_keys(args, (*own, "space", "chatId", "event"), "the arguments")


def count(args: Record, name: str, default: int, least: int = 1) -> int:
    """A whole-number argument of a job."""
    value = args.get(name, default)
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return value


def in_each_chat(c: Any, args: Record, job: Callable[[str], Record]) -> Record:
    """Do a job in its chat and, if that is the general one, in the others. Counts are added up."""
    space, chat_id = args["space"], args["chatId"]
    bundles = c.list_bundles(space) if chat_id == c.general_chat(space) else []
    total = job(chat_id)
    for other in (row["rootId"] for row in bundles if row["id"].startswith("system:chat/")):
        if "waiting" in total:
            break
        try:
            total = _added(total, job(other))
        except c.AnyError as error:
            if error.status not in (404, 410):  # it was deleted meanwhile
                raise
    return total


def _added(one: Any, other: Any) -> Any:
    if isinstance(other, dict):
        return one | {k: _added(one[k], v) if k in one else v for k, v in other.items()}
    return one + other if isinstance(other, int) else other


def after_seq(seq: int) -> Record:
    """The filter for turns or chunks past `seq`. An id is the padded seq, and always indexed."""
    return {"id": {"$gt": f"{seq:08d}"}}


def model_failure(error: Exception) -> Record:
    """What a job's result says of a model's failure. Any other error is raised again."""
    if isinstance(error, EffectError) and error.type == "SecretMissing":
        return {"waiting": error.message}
    if isinstance(error, UnusableAnswer) or use("llm@v1").explain(error):
        return {"errors": 1, "error": str(error)[:500]}
    raise error


def is_fault_of_item(error: Exception) -> bool:
    """Whether a model's failure may be due to what it was asked about."""
    kind = getattr(error, "kind", None)
    refused = kind == "request" and getattr(error, "status", None) in _REFUSED_INPUT
    return refused or kind == "overflow" or isinstance(error, UnusableAnswer)


class Brain:
    """The agent's memory items, and the jobs' cursors beside them."""

    def __init__(self, c: Any) -> None:
        self._c = c
        self._brain = (c.bao_space(), c.get_brain()["objectId"])

    def items(self, matching: Record, limit: int, order: str = "_ver.id") -> list[Record]:
        """Memories, by default in the order in which they were made."""
        options = {"filter": matching, "sort": [order, "id"], "limit": limit}
        return list(self._c.query(*self._brain, MEMORY, **options))

    def state(self, job: str) -> Record:
        rows = self._c.query(*self._brain, _STATE, filter={"id": job})
        return rows[0] if rows else {}

    def save_state(self, job: str, fields: Record) -> None:
        self.write(_STATE, {job: fields}, create=True)

    def write(self, dataset: str, changes: dict[str, Record], *, create: bool = False) -> int:
        """Set fields of records, by id, in one request. Gives how many the store took."""
        if not changes:
            return 0
        records = [
            {"id": key, "upsert": create, "ops": [{"type": "$set", "path": "", "value": fields}]}
            for key, fields in changes.items()
        ]
        space, brain = self._brain
        try:
            self._c.modify(space, {"objectId": brain, "dataset": dataset, "records": records})
        except self._c.AnyError as error:
            if create or error.code != "record.rejected":
                raise
            # A record may have been deleted since it was read.
            return len(records) - len({each["recordIndex"] for each in error.details["rejections"]})
        return len(records)

    def sweep(
        self,
        job: str,
        *,
        fetch: Callable[[Record], list[Record]],
        unseen: Callable[[Record], Record],
        cursor_at: Callable[[Record], Record],
        work: Callable[[Record], None],
    ) -> Record:
        """Do `work` on each record past the job's cursor: {swept, errors, waiting?, error?}.

        `fetch` reads a batch for a filter, `unseen` makes that filter from the job's state, and
        `cursor_at` gives the state that lies just past a record. The cursor stops before a record
        that fails. One that the model cannot deal with, three runs in a row, is parked so that it
        holds up no others; each later run that gets work done tries a parked record again.
        """
        state = self.state(job)
        parked: list[str] = state.get("parked", [])
        attempts = state.get("attempts", 0)
        result: Record = {"swept": 0, "errors": 0}
        for record in fetch(unseen(state)):
            try:
                work(record)
                result["swept"] += 1
            except Exception as error:
                result |= model_failure(error)
                if not is_fault_of_item(error):
                    break
                if attempts + 1 < ATTEMPTS or len(parked) >= _MAX_PARKED:
                    self.save_state(job, {"attempts": attempts + 1})
                    break
                parked = [*parked, record["id"]]
            attempts = 0
            self.save_state(job, {**cursor_at(record), "attempts": 0, "parked": parked})
        if parked and result["swept"] and not result["errors"] and "waiting" not in result:
            oldest, *others = parked
            try:
                for record in fetch({"id": oldest}):
                    work(record)
                    result["swept"] += 1
            except Exception as error:
                result |= model_failure(error)
                others.append(oldest)
            self.save_state(job, {"parked": others})
        return result

    def unswept(self, job: str, batch: int) -> list[Record]:
        """The memories that `sweep_items` would come to."""
        return self._current(_unswept(self.state(job)), batch)

    def _current(self, matching: Record, limit: int) -> list[Record]:
        current = {"tags": {"$ne": use("recall@v1").SUPERSEDED}}
        return self.items({"$and": [matching, current]}, limit)

    def sweep_items(
        self, job: str, batch: int, work: Callable[[Record], None], only: Record | None = None
    ) -> Record:
        """`sweep` over the current memories that match `only`.

        The cursor is `_ver.id`: times are in whole seconds, so they cannot order records.
        On an `any` server the records of one write share it, so their ids order those.
        """
        return self.sweep(
            job,
            fetch=lambda matching: self._current(
                {"$and": [matching, *filter(None, [only])]}, batch
            ),
            unseen=_unswept,
            cursor_at=lambda item: {
                "lastVersion": item["_ver"]["id"],
                "lastId": item["id"],
                "lastCreatedAt": item["createdAt"],
            },
            work=work,
        )


def _unswept(state: Record) -> Record:
    version = state.get("lastVersion", "")
    if "lastId" not in state:
        return {"_ver.id": {"$gt": version}}
    swept = {"_ver.id": version, "id": {"$lte": state["lastId"]}}
    return {"_ver.id": {"$gte": version}, "$nor": [swept]}
