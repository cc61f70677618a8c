"""Wait for a signal or a person's answer, and start other runs.

A run of a trigger, of the chat, or in the background can wait for days, here or in time.sleep,
and survives restarts meanwhile. An envelope is {status, value, error, traceRef}, where status is
"ok", "error" or "interrupted"."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect, span

__any_tool__ = True

Object = dict[str, Any]


@span(kind="getter")
def id() -> str:
    """This run's id, which others need in order to signal it."""
    return str(effect("runs.id", {})["run"])


@span(kind="getter", label="Waiting for {name}")
def wait(name: str, timeout: float | None = None) -> Any:
    """The payload of this run's next signal of that name, also one that was sent earlier.

    Raises TimeoutError after `timeout` seconds.
    """
    return _timed("runs.wait", {"name": name}, timeout)["payload"]


@span(kind="mutator", label="Sending the signal {name}")
def signal(run_id: str, name: str, payload: Any = None) -> None:
    """Send a signal to a run that has not ended."""
    effect("runs.signal", {"run": run_id, "name": name, "payload": payload})


@span(kind="mutator", label="Asking: {text}")
def ask(text: str, choices: Iterable[str] | None = None, timeout: float | None = None) -> Any:
    """Ask the person, and return the answer: one of `choices`, if there are any.

    Raises TimeoutError after `timeout` seconds.
    """
    offered = None if choices is None else _listed(choices, "choices") or None
    return _timed("runs.ask", {"text": text, "choices": offered}, timeout)["answer"]


@span(kind="mutator", label="Starting {program}")
def start(program: str, args: Any = None) -> str:
    """Start a saved or deployed program, such as "report@v1", as a child run. Returns its id."""
    return str(effect("runs.start", {"program": program, "args": args})["run"])


@span(kind="getter", label="Waiting for a run")
def result(run_id: str, timeout: float | None = None) -> Object:
    """Wait for a run to end, and return its envelope.

    Raises TimeoutError after `timeout` seconds.
    """
    envelope: Object = _timed("runs.result", {"run": run_id}, timeout)["envelope"]
    return envelope


@span(kind="mutator", label="Running {program} for each item")
def map(program: str, items: Iterable[Any], concurrency: int = 8) -> list[Object]:
    """Run the program once for each item, which is its args. Returns the envelopes, in order.

    A child that fails does not stop the others. There may be 10,000 items.
    """
    envelopes: list[Object] = []
    if items := _listed(items, "items"):
        batch = effect("runs.map", {"program": program, "items": items, "concurrency": concurrency})
        while len(envelopes) < len(items):
            page = effect("runs.results", batch | {"start": len(envelopes)})["envelopes"]
            if not page:
                raise LookupError("the results of this map have been removed")
            envelopes += page
    return envelopes


def _listed(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str | dict):
        raise TypeError(f"{name} must be a list, not a {type(values).__name__}")
    return list(values)


def _timed(name: str, payload: Object, timeout: Any) -> Any:
    seconds = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout
    overdue = isinstance(seconds, int | float) and seconds < 0  # a deadline that has passed
    try:
        return effect(name, payload | {"timeout": 0 if overdue else seconds})
    except EffectError as error:
        if error.type == "TimeoutError":
            raise TimeoutError(error.message) from None
        raise
