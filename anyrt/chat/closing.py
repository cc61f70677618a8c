"""End a conversation, however its run ended. Each step may be repeated after a crash."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import structlog

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifests import Manifests
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.chat import rules
from anyrt.chat.cursor import ChatCursor, Cursor, Mark
from anyrt.chat.rules import Ending
from anyrt.protocol.values import Json, Object
from anyrt.runs import Runner, RunRequest
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import CellRecord, EffectRecord, TraceError

log = structlog.get_logger()


@dataclass(frozen=True)
class Traced:
    """What a run's trace says; the same after a crash as before it."""

    drained: frozenset[str]  # ids of the messages that the run took from its mailbox
    ending: Ending


async def read_traced(traces: Path, run_id: str) -> Traced | None:
    """None if the run has no readable trace on this device."""

    def read() -> Traced:
        trace, drained, ending = Trace.of(traces, run_id), set[str](), rules.LOST
        for step in trace.steps():
            if isinstance(step, EffectRecord) and step.effect == "mailbox.drain":
                items = (value_of(trace.whole(step).output) or {}).get("items", ())
                drained.update(item["messageId"] for item in items if "messageId" in item)
            elif isinstance(step, CellRecord):
                ending = Ending.of(step.status, msgspec.to_builtins(step.error))
        return Traced(frozenset(drained), ending)

    with suppress(TraceError):
        return await asyncio.to_thread(read)
    return None


@dataclass(frozen=True, kw_only=True)
class Closer:
    agent: AgentSpace
    cursor: ChatCursor
    runner: Runner
    secrets: Secrets
    config: AgentConfig

    async def close(
        self, held: Cursor, ending: Ending, drained: frozenset[str], wanted: Collection[str] = ()
    ) -> None:
        """See to the `done: true`, the keys wanted and the turn log, then release the claim.

        After a crash `wanted` is lost, and the secrets' rows say which run asked for each.
        """
        claim, name = held.claim, self.agent.name
        assert claim
        first = await self.agent.messages.query(filter={"id": claim.message.id})
        later = await self.cursor.later_than(claim.message)
        asked = first + [message for message in later if message["id"] in drained]

        closed = rules.is_closed(claim.run, ending, later, name)
        await self._post_ending(claim.run, ending, wanted, closed=closed)
        if ending.status != "ok":
            await self._tell_history(claim.run, ending, asked, later)

        last = rules.last_handled(later, drained, name)
        by_person = any(rules.sender(message) is None for message in asked)
        after = Mark.at(last) if last else claim.message
        await self.cursor.move(held, Cursor(after, None, 0 if by_person else held.agent_turns + 1))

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
            await self._post(run_id, ending, rules.closing_text(ending), "end")
        for ref in lacking:
            first_model, once = _is_first_model_key(ref, config, manifests), f"{run_id}:{ref}"
            asked = await self.secrets.request(self.agent, ref, setup_model=first_model, once=once)
            if ref == cause and not (asked or closed):
                command = (await self.secrets.get(ref)).set_command()
                text = f"I still need a working key. In a terminal, run:\n\n    {command}"
                await self._post(run_id, ending, text, ref)

    async def _post(self, run_id: str, ending: Ending, text: str, step: str) -> None:
        group = rules.agent_group(self.agent.name, self.agent.space, run_id, ending)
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
            "notice": rules.closing_text(ending),
        }
        request = RunRequest(program=agent.manifests.agent.history, args=args, origin="chat")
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
