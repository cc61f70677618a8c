"""What the store must know of the host's and the agent's data to undo a run."""

from anyrt.agent_space.authorship import CONFINED_BY
from anyrt.agent_space.space import LOG_SEED, AgentSpace
from anyrt.deploy.stored import PROGRAM, SKILL
from anyrt.store.data.records import Slot, slot_of
from anyrt.store.undo.plan import Derivation, Policy
from anyrt.store.undo.reverting import Leeway
from anyrt.triggers.ids import trigger_id_of
from anyrt.wire.dataset import Dataset

_TRIGGER_STATUS = (  # the daemon writes these
    *("lastRunAt", "lastRunId", "lastStatus", "lastError", "consecutiveFailures", "missedSlots"),
    *("spentAt", "claimedBy", "armedBy"),
)
# A trigger that the run planted goes even if it has been switched off, or has been given an owner.
_TRIGGERS = Leeway(always=_TRIGGER_STATUS, if_created=("enabled", "owner"))
_NOUNS = {"agent_triggers": "trigger", "agent_config": "config key"}


def slot_for(dataset: Dataset) -> Slot:
    return slot_of(dataset.space, dataset.object_id, dataset.collection)


def policy_of(agent: AgentSpace) -> Policy:
    declared = agent.manifests.agent.undo
    bookkeeping = {key: Leeway(fields) for key, fields in declared.bookkeeping.items()}
    return Policy(
        transcript=slot_for(agent.messages),
        notes=[CONFINED_BY],
        leeway=bookkeeping | {"agent_triggers": _TRIGGERS},
        numbered=declared.numbered,
        unlisted=[*declared.unlisted, *(log.dataset for log in agent.manifests.agent.logs)],
        derivations=[
            Derivation(d.dataset, d.source, d.path, d.field, d.chat, LOG_SEED)
            for d in declared.derived
        ],
        record_names={"agent_triggers": trigger_id_of},
        object_names={PROGRAM.xkey: ("name", "version"), SKILL.xkey: ("name",)},
        nouns=declared.nouns | _NOUNS,
    )
