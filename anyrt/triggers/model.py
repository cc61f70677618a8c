"""A trigger record, parsed once into a frozen value or the reason that it cannot fire."""

import hashlib
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import ClassVar, TypeAlias, TypeGuard
from zoneinfo import ZoneInfo

from anyrt.agent_space.authorship import ConfinedBy, confined_by
from anyrt.agent_space.keys import HOST_REFS, OAUTH, check_ref
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import unknown_key
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.request import lowered
from anyrt.settings import Limits
from anyrt.settings.zones import no_such_zone, zone_name
from anyrt.triggers import deliveries
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.schedules import Every, Schedule, parse_cron

VERIFIERS = ("github", "stripe", "slack", "standard", "bearer")
MIN_PERIOD_S = 0.1
MAX_PERIOD_S = 100 * 366 * 86400
MAX_CRON_CHARS = 1000
MAX_ATTEMPTS = 100
MAX_BACKOFF_S = 86400
MAX_AT = 10**11  # the year 5138 in seconds, but 1973 in milliseconds

DEFAULTS: Object = {
    "spec": {},
    "args": {},
    "owner": "",
    "enabled": True,
    "limits": {},
    "retry": {},
    "maxConsecutiveFailures": 3,
    "lastRunAt": None,
    "lastStatus": None,
    "lastError": None,
    "consecutiveFailures": 0,
    "missedSlots": 0,
}
NO_TIME_LEFT = "spec.cron names no time in the future"
_ANY_LIMITS = Limits()
_STORE_ID = re.compile(r"(?!\.+$)\S{1,256}")  # it goes into a URL's path, where ".." has a meaning
_QUOTED_SECONDS = re.compile(r"[0-9]{9,20}(\.[0-9]+)?")  # eight digits are an ISO date


class BadTrigger(AnyrtError):
    """The record cannot fire. `marker` is the `lastStatus` that says so."""

    def __init__(self, reason: str, marker: str = "invalid_spec") -> None:
        super().__init__(reason)
        self.marker = marker


class Conflict(AnyrtError):
    """The request is sound, but not with the trigger as it is."""


@dataclass(frozen=True, slots=True)
class Repeat:
    KEYS = ("cron", "every_s", "tz", "catchUpS")  # of its `spec`

    schedule: Schedule
    catch_up_s: float = 0


@dataclass(frozen=True, slots=True)
class Once:
    KEYS = ("at", "tz")

    at: float


@dataclass(frozen=True, slots=True)
class Event:
    KEYS: ClassVar[tuple[str, ...]] = ("dataset", "objectId", "spaceId", "filter")

    space: str  # empty for the agent space
    object_id: str
    dataset: str  # a key or a storage collection
    filter: Object | None


@dataclass(frozen=True, slots=True)
class Webhook(Event):
    """Its events are those records of `agent_deliveries` that name its trigger."""

    KEYS = ("verify", "secret")

    verify: str
    secret: str  # a ref


When: TypeAlias = Repeat | Once | Event


@dataclass(frozen=True, slots=True)
class Retry:
    KEYS = ("attempts", "backoffS")

    attempts: int = 1  # runs for one slot or event, the first included
    backoff_s: float = 10

    def wait_s(self, failed: int) -> float:
        """Before the next run, after this many attempts."""
        return min(self.backoff_s * 2.0 ** (failed - 1), MAX_BACKOFF_S)


NO_RETRY = Retry()


@dataclass(frozen=True, slots=True, kw_only=True)
class Trigger:
    id: str  # its record's; see `ids`
    name: str
    when: When
    key: str  # differs when `when` names other slots or events
    program: str
    args: Json
    limits: Object
    retry: Retry
    enabled: bool
    max_failures: int
    confined: ConfinedBy | None = None  # a confined run wrote its record, so its runs are confined


def field(record: Object, name: str) -> Json:
    """A field's value, or its default when it is absent or null."""
    value = record.get(name)
    return DEFAULTS[name] if value is None else value


def fields_of(record: Object) -> Object:
    """A record without the store's own bookkeeping."""
    return {key: value for key, value in record.items() if not key.startswith("_")}


def is_number(value: Json) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def parse_trigger(record: Object) -> Trigger:
    """Raises BadTrigger."""
    when = parse_when(record.get("kind"), field(record, "spec"))
    if isinstance(when, Webhook):
        when = replace(when, filter={"trigger": record["id"]})
    program = record.get("program")
    if not isinstance(program, str) or not program.strip():
        raise BadTrigger("program must name a program, such as agent:remind@v1")
    enabled, limits = field(record, "enabled"), field(record, "limits")
    if not isinstance(enabled, bool):
        raise BadTrigger("enabled must be true or false")
    _check_limits(limits)
    if not isinstance(field(record, "owner"), str):
        raise BadTrigger("owner must be a device's id, or empty")
    args = field(record, "args")
    if isinstance(when, Event) and not isinstance(args, dict):
        raise BadTrigger("args must be an object, so that the event can be added to it")
    failures = field(record, "maxConsecutiveFailures")
    if not is_number(failures) or failures < 1 or failures % 1:
        raise BadTrigger("maxConsecutiveFailures must be a whole number, 1 or more")
    name = record.get("name")
    return Trigger(
        id=record["id"],
        name=name if isinstance(name, str) and name else trigger_id_of(record["id"]),
        when=when,
        key=_key(when),
        program=program.strip(),
        args=args,
        limits=limits,
        retry=_retry(field(record, "retry")),
        enabled=enabled,
        max_failures=int(failures),
        confined=confined_by(record),
    )


def parse_when(kind: Json, spec: Json) -> When:
    """Raises BadTrigger."""
    parse = _KINDS.get(kind.strip().lower()) if isinstance(kind, str) else None
    if parse is None:
        raise BadTrigger("kind must be cron, once, event or webhook")
    if not isinstance(spec, dict):
        raise BadTrigger("spec must be an object")
    return parse(spec)


def wall_time_of(spec: Object) -> str | None:
    """The text of a valid spec that is read in its `tz`, if it has any."""
    at = spec.get("at")
    at = at.get("$date") if isinstance(at, dict) else at
    if isinstance(at, str) and not _QUOTED_SECONDS.fullmatch(text := at.strip().upper()):
        return None if datetime.fromisoformat(text).tzinfo else text
    return spec.get("cron")


def _check_limits(limits: Json) -> None:
    if not isinstance(limits, dict):
        raise BadTrigger("limits must be an object")
    try:
        lowered(_ANY_LIMITS, limits)
    except AnyrtError as error:
        raise BadTrigger(str(error)) from None


def _retry(given: Json) -> Retry:
    if not isinstance(given, dict):
        raise BadTrigger('retry must be an object, such as {"attempts": 3, "backoffS": 60}')
    if not given:
        return NO_RETRY
    if unknown := given.keys() - set(Retry.KEYS):
        raise BadTrigger(unknown_key(min(unknown), Retry.KEYS, "retry."))
    attempts, backoff_s = given.get("attempts"), given.get("backoffS", NO_RETRY.backoff_s)
    if not is_number(attempts) or not 1 <= attempts <= MAX_ATTEMPTS or attempts % 1:
        raise BadTrigger(
            f"retry.attempts must be a whole number from 1 to {MAX_ATTEMPTS}; the first run counts"
        )
    if not is_number(backoff_s) or not 0 <= backoff_s <= MAX_BACKOFF_S:
        raise BadTrigger("retry.backoffS must be a number of seconds, from 0 to a day")
    return Retry(int(attempts), backoff_s)


def _repeat(spec: Object) -> When:
    zone, catch_up = _zone(spec), spec.get("catchUpS") or 0
    if not is_number(catch_up) or not 0 <= catch_up <= MAX_PERIOD_S:
        raise BadTrigger("spec.catchUpS must be a number of seconds, from 0 to 100 years")
    if (period := spec.get("every_s")) is not None:
        if not is_number(period) or not MIN_PERIOD_S <= period <= MAX_PERIOD_S:
            raise BadTrigger(
                f"spec.every_s must be a number of seconds, from {MIN_PERIOD_S} to 100 years"
            )
        return Repeat(Every(round(period * 1000)), catch_up)
    expression = spec.get("cron")
    if not isinstance(expression, str):
        raise BadTrigger('spec needs "cron", such as "15 6 * * *", or "every_s"')
    if len(expression) > MAX_CRON_CHARS:
        raise BadTrigger(f"spec.cron is longer than {MAX_CRON_CHARS} characters")
    try:
        return Repeat(parse_cron(expression, zone), catch_up)
    except ValueError as error:
        raise BadTrigger(f"spec.cron {expression[:100]!r}: {error}") from None


def _once(spec: Object) -> When:
    at = spec.get("at")
    if isinstance(at, dict) and "$date" in at:
        at = at["$date"]
        if is_number(at) and 0 <= at < MAX_AT * 1000:
            return Once(at / 1000)
    if isinstance(at, str):
        at = _read_time(at.strip().upper(), _zone(spec))
    if not is_number(at) or at < 0:
        raise BadTrigger("spec.at must be unix seconds, an ISO 8601 time or an instant")
    if at >= MAX_AT:
        raise BadTrigger("spec.at is past the year 5000: give unix seconds, not milliseconds")
    return Once(float(at))


def _read_time(text: str, zone: tzinfo) -> float:
    if _QUOTED_SECONDS.fullmatch(text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise BadTrigger(
            f"spec.at {text[:100]!r} is not an ISO 8601 time, such as 2030-01-31T09:00:00Z"
        ) from None


def _event(spec: Object) -> When:
    dataset, object_id = spec.get("dataset"), spec.get("objectId")
    if not (isinstance(dataset, str) and dataset and isinstance(object_id, str) and object_id):
        raise BadTrigger("spec needs a dataset and the objectId of the object that holds it")
    space, conditions = spec.get("spaceId") or "", spec.get("filter") or None
    if not _STORE_ID.fullmatch(object_id):
        raise BadTrigger("spec.objectId must be an object's id")
    if space and not (isinstance(space, str) and _STORE_ID.fullmatch(space)):
        raise BadTrigger("spec.spaceId must be a space's id")
    if not isinstance(conditions, dict | None):
        raise BadTrigger("spec.filter must be an object")
    return Event(space, object_id, dataset, conditions)


def _webhook(spec: Object) -> When:
    verify, secret = str(spec.get("verify")).strip().lower(), spec.get("secret")
    if verify not in VERIFIERS:
        raise BadTrigger(f"spec.verify must be one of {', '.join(VERIFIERS)}")
    if not isinstance(secret, str) or secret.startswith((*HOST_REFS, OAUTH, "whsec_")):
        raise BadTrigger("spec.secret must be the name of a secret, such as local.key.hook")
    try:
        return Webhook("", "", deliveries.DATASET, None, verify, check_ref(secret))
    except AnyrtError as error:
        raise BadTrigger(f"spec.secret: {error}") from None


_KINDS = {"cron": _repeat, "once": _once, "event": _event, "webhook": _webhook}


def _zone(spec: Object) -> tzinfo:
    name = spec.get("tz") or "UTC"
    if name == "UTC":
        return UTC
    known = zone_name(name) if isinstance(name, str) else None
    if known is None:
        raise BadTrigger(f"spec.tz is not a time zone: {no_such_zone(str(name))}")
    return ZoneInfo(known)


def source_key(event: Event) -> str:
    """Differs when the event names another dataset."""
    return _key(Event(event.space, event.object_id, event.dataset, None))


def _key(when: When) -> str:
    identity: Json = when.filter if isinstance(when, Webhook) else when
    if isinstance(when, Repeat):
        identity = schedule = when.schedule
        if not isinstance(schedule, Every):
            identity = [schedule.fields, schedule.years, str(schedule.zone)]
    return hashlib.blake2b(canonical(identity), digest_size=8).hexdigest()
