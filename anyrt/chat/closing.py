"""End a conversation, however its run ended. Each step may be repeated after a crash."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import structlog

from anyrt.agent_space.manifests import Manifests
from anyrt.agent_space.notices import post_notice
from anyrt.agent_space.secrets import request_card
from anyrt.chat import rules
from anyrt.durable import Device, Ending
from anyrt.protocol.values import Json, Object
from anyrt.runs import RunRequest
from anyrt.undo.undoer import history_run_of

log = structlog.get_logger()

_ERROR_CHARS = 300
_SMALLER = "Ask for less at a time, or raise `limits.{}` in anybao.toml."
# For each type of error that stops a run: what happened, and what to do about it.
_EXPLAINED = {
    "Timeout": ("I ran out of time", _SMALLER.format("timeoutS")),
    "FuelExhausted": ("My code computed for too long", _SMALLER.format("fuelPerRun")),
    "MemoryLimit": ("My code ran out of memory", _SMALLER.format("memoryMb")),
    "CostLimit": ("I reached the cost limit for one run", _SMALLER.format("maxCostPerRun")),
    "TraceLimit": ("This took more steps than one run can record", "Ask for less at a time."),
    "TraceError": ("My work could not be recorded", "Check that the disk has room."),
    "SandboxUnavailable": ("I could not start a sandbox to work in", "Run `anyrt doctor`."),
}


@dataclass(frozen=True)
class Closing:
    device: Device
    run_id: str
    ending: Ending
    later: Sequence[Object]  # the messages since the one that started the run

    async def post_ending(self, wanted: Collection[str]) -> None:
        """Say how the run ended, and ask for keys. Without the model's, that says it all.

        After a crash `wanted` is lost, and the secrets' rows say which run asked for each key.
        """
        agent, secrets, closed = self.device.agent, self.device.secrets, self._is_closed()
        lacking = [
            secret.ref
            for secret in await secrets.all()
            if secret.status != "set"
            and (secret.ref in wanted or secret.row.get("requestedBy") == self.run_id)
        ]
        values = await self.device.config.all() if lacking else {}
        failed = self.ending.status == "error"
        cause = _key_ref(values.get(agent.manifests.agent.model)) if failed else None
        if not closed and cause not in lacking:
            await self._post(_closing_text(self.ending, self.run_id), "end")
        for ref in lacking:
            first, once = _is_first_model_key(ref, values, agent.manifests), f"{self.run_id}:{ref}"
            asked = await secrets.request(agent, ref, setup_model=first, once=once)
            if ref == cause and not (asked or closed):
                command = (await secrets.get(ref)).set_command()
                text = f"I still need a working key. In a terminal, run:\n\n    {command}"
                await self._post(text, ref, request_card(agent, ref, setup_model=first))

    async def tell_history(self, asked: Sequence[Object]) -> None:
        """Hand over the facts of a run that may not have logged its own turn."""
        agent, ending = self.device.agent, self.ending
        posted = [
            {"id": message["id"], "text": message.get("text", "")}
            for message in rules.posted_by(self.run_id, self.later, agent.name)
            if "outcome" not in message["agent"]
        ]
        args = {
            "space": agent.space,
            "chatId": agent.chat,
            "agentName": agent.name,
            "traceRef": self.run_id,
            "asked": list(map(rules.user_text, asked)),
            "posted": posted,
            "status": "lost" if ending.lost else ending.status,
            "notice": _closing_text(ending, self.run_id),
        }
        program, source = agent.manifests.agent.history, agent.manifests.history_source()
        same_again = history_run_of(self.run_id)
        request = RunRequest(
            program=program, source=source, args=args, origin="chat", run_id=same_again
        )
        scheduler = self.device.scheduler
        result = await scheduler.ended(await scheduler.submit(request))
        if result.error:
            log.warning("chat.turn_not_logged", run=self.run_id, error=result.error["message"])

    async def _post(self, text: str, step: str, attachments: Object | None = None) -> None:
        agent, status = self.device.agent, self.ending.status
        link = f"any://{agent.space}/{self.run_id}"
        outcome: Object = {} if status == "ok" else {"outcome": status}
        await post_notice(
            agent, text, f"{self.run_id}:{step}", attachments=attachments, debugLink=link, **outcome
        )

    def _is_closed(self) -> bool:
        """Whether the chat shows the run's `done: true`, and no typing indicator after it."""
        name, returned = self.device.agent.name, self.ending.status == "ok"
        own = [m for m in self.later if rules.may_be_by(self.run_id, m, name)]
        # A loop of the user's may set no `debugLink`; one that returned is taken at its word.
        closers = rules.posted_by(self.run_id, own, name) or (own if returned else [])
        return any(m["agent"].get("done") for m in closers) and bool(own[-1]["agent"].get("done"))


def _is_first_model_key(ref: str, config: Object, manifests: Manifests) -> bool:
    """Whether `ref` is the default model's key, and no model has been set up yet."""
    defaults = manifests.config
    return ref == _key_ref(defaults.get(manifests.agent.model)) and all(
        config.get(key) == value for key, value in defaults.items() if _key_ref(value) == ref
    )


def _key_ref(entry: Json) -> str | None:
    return entry.get("api_key_ref") if isinstance(entry, dict) else None


def _closing_text(ending: Ending, run_id: str) -> str:
    if ending.lost:
        return (
            "I was cut off by a restart or a change of device before I could finish. "
            "Some of the work may have been done; ask again and I will check."
        )
    if ending.status != "error":
        return "Stopped." if ending.status == "interrupted" else "(No reply.)"
    kind, _, message = (ending.error or "").partition(": ")
    if kind in _EXPLAINED:
        happened, next_step = _EXPLAINED[kind]
        return f"{happened} ({kind}). {next_step}"
    if kind == "EffectError":  # the host wrote this message, for a person to read
        cause = f": {message.partition(': ')[2][:_ERROR_CHARS].rstrip('.')}"
    else:
        cause = ", because of an error in my own programs"
    return (
        f"I could not finish{cause}. Ask again; if it keeps happening, run `anyrt doctor`. "
        f"`anyrt trace show {run_id}` has the details."
    )
