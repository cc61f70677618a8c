"""End a conversation, however its run ended. Each step may be repeated after a crash."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifests import Manifests
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.chat import rules
from anyrt.durable import Ending
from anyrt.protocol.values import Json, Object
from anyrt.runs import Runner, RunRequest
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import EffectRecord, TraceError

log = structlog.get_logger()

_ERROR_CHARS = 1500


async def drained_messages(traces: Path, run_id: str) -> set[str]:
    """The ids of the messages that the run took from its mailbox, by its trace on this device."""

    def read() -> set[str]:
        trace, drained = Trace.of(traces, run_id), set[str]()
        for step in trace.steps():
            if isinstance(step, EffectRecord) and step.effect == "mailbox.drain":
                items = (value_of(trace.whole(step).output) or {}).get("items", ())
                drained.update(item["messageId"] for item in items if "messageId" in item)
        return drained

    with suppress(TraceError):
        return await asyncio.to_thread(read)
    return set()


@dataclass(frozen=True)
class Closer:
    agent: AgentSpace
    runner: Runner
    secrets: Secrets
    config: AgentConfig

    async def close(
        self,
        run_id: str,
        ending: Ending,
        asked: Sequence[Object],
        later: Sequence[Object],
        wanted: Collection[str],
    ) -> None:
        """See to the `done: true`, the keys that the run `wanted`, and the history.

        `asked` are the messages that it took, and `later` all since the first of them. After a
        crash `wanted` is lost, and the secrets' rows say which run asked for each.
        """
        closed = _is_closed(run_id, ending, later, self.agent.name)
        await self._post_ending(run_id, ending, wanted, closed=closed)
        if ending.status != "ok":
            await self._tell_history(run_id, ending, asked, later)

    async def _post_ending(
        self, run_id: str, ending: Ending, wanted: Collection[str], *, closed: bool
    ) -> None:
        """Say how the run ended, and ask for keys. Without the model's, that says it all."""
        lacking = [
            secret.ref
            for secret in await self.secrets.all()
            if secret.status != "set"
            and (secret.ref in wanted or secret.row.get("requestedBy") == run_id)
        ]
        config = await self.config.all() if lacking else {}
        manifests = self.agent.manifests
        cause = _key_ref(config.get(manifests.agent.model)) if ending.status == "error" else None
        if not closed and cause not in lacking:
            await self._post(run_id, ending, _closing_text(ending), "end")
        for ref in lacking:
            first_model, once = _is_first_model_key(ref, config, manifests), f"{run_id}:{ref}"
            asked = await self.secrets.request(self.agent, ref, setup_model=first_model, once=once)
            if ref == cause and not (asked or closed):
                command = (await self.secrets.get(ref)).set_command()
                text = f"I still need a working key. In a terminal, run:\n\n    {command}"
                await self._post(run_id, ending, text, ref)

    async def _post(self, run_id: str, ending: Ending, text: str, step: str) -> None:
        group = _agent_group(self.agent.name, self.agent.space, run_id, ending)
        await self.agent.post({"text": text, "agent": group}, once=f"{run_id}:{step}")

    async def _tell_history(
        self, run_id: str, ending: Ending, asked: Sequence[Object], later: Sequence[Object]
    ) -> None:
        """Hand over the facts of a run that may not have logged its own turn."""
        agent = self.agent
        posted = [
            {"id": message["id"], "text": message.get("text", "")}
            for message in rules.posted_by(run_id, later, agent.name)
            if "outcome" not in message["agent"]
        ]
        args = {
            "space": agent.space,
            "chatId": agent.chat,
            "agentName": agent.name,
            "traceRef": run_id,
            "asked": list(map(rules.user_text, asked)),
            "posted": posted,
            "status": "lost" if ending.lost else ending.status,
            "notice": _closing_text(ending),
        }
        program, source = agent.manifests.agent.history, agent.manifests.history_source()
        request = RunRequest(program=program, source=source, args=args, origin="chat")
        result = await self.runner.start(request).result()
        if result.error:
            log.warning("chat.turn_not_logged", run=run_id, error=result.error["message"])


def _is_first_model_key(ref: str, config: Object, manifests: Manifests) -> bool:
    """Whether `ref` is the default model's key, and no model has been set up yet."""
    defaults = manifests.config
    return ref == _key_ref(defaults.get(manifests.agent.model)) and all(
        config.get(key) == value for key, value in defaults.items() if _key_ref(value) == ref
    )


def _key_ref(entry: Json) -> str | None:
    return entry.get("api_key_ref") if isinstance(entry, dict) else None


def _is_closed(run_id: str, ending: Ending, later: Sequence[Object], name: str) -> bool:
    """Whether the chat already shows the run's `done: true`, and no typing indicator after it."""
    own = [m for m in later if rules.is_own(m, name)]
    # A loop of the user's may set no `debugLink`; one that returned is taken at its word.
    closers = rules.posted_by(run_id, own, name) or (own if ending.status == "ok" else [])
    return any(m["agent"].get("done") for m in closers) and bool(own[-1]["agent"].get("done"))


def _closing_text(ending: Ending) -> str:
    if ending.lost:
        return (
            "I was cut off by a restart or a change of device before I could finish. "
            "Some of the work may have been done; ask again and I will check."
        )
    if ending.status != "error":
        return "Stopped." if ending.status == "interrupted" else "(No reply.)"
    cause = (ending.error or "")[:_ERROR_CHARS]
    return "I could not finish:\n\n" + "\n".join(f"    {line}" for line in cause.splitlines())


def _agent_group(name: str, space: str, run_id: str, ending: Ending) -> Object:
    group = {"name": name, "done": True, "debugLink": f"any://{space}/{run_id}"}
    return group if ending.status == "ok" else group | {"outcome": ending.status}
