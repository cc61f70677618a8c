"""Read and change the agent's settings, such as the model of each tier.

Keys are dotted: llm.tier.codegen, llm.tier.classify, llm.tier.vision, search.provider.websearch,
or any of your own. A change counts from the next read, on every device. Secrets are not config.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, effect, span, use

__any_tool__ = True

Record = dict[str, Any]

_TIER = "llm.tier."


class ConfigError(EffectError):
    """The key is unset, malformed or a secret's."""

    type = "ConfigError"


def _ask(name: str, payload: Record) -> Any:
    try:
        return effect(name, payload)
    except EffectError as error:
        if error.type != ConfigError.type:
            raise
        raise ConfigError(error.message) from None


@span(kind="getter", label="Reading the settings")
def list(sc: Any = None) -> Record:
    """Every setting, as {key: value}. `sc` is the agent's space, the default."""
    c = use("any@v1")
    space = sc or c.bao_space()
    holder = c.bundle_child(space, "bao/v1", "bao/config/v1")["objectId"]
    rows = c.query(space, holder, "agent_config", sort=["id"])
    return {row["id"]: row.get("value") for row in rows}


@span(kind="getter", label="Reading the setting {key}")
def get(key: str) -> Any:
    """One value; ConfigError if it is unset."""
    return _ask("config.get", {"key": key})["value"]


@span(kind="mutator", label="Setting {key}")
def set(key: str, value: Any) -> Record:
    """Replace a value with any JSON. There is no unset: store None."""
    _ask("config.set", {"key": key, "value": value})
    return {"key": key, "value": value}


@span(kind="mutator", label="Changing the model to {model}")
def set_model(key: str, model: str) -> Record:
    """Change the `model` of an entry such as llm.tier.codegen, and a tier's window with it."""
    if not (isinstance(model, str) and model.strip()):
        raise ValueError(f"a model's name is text, not {model!r}")
    is_tier = key.startswith(_TIER)
    # A tier that follows another starts from that one's server.
    entry = get(_TIER + use("llm@v1").profile(key.removeprefix(_TIER))["tier"] if is_tier else key)
    if not (isinstance(entry, dict) and "model" in entry):
        raise ValueError(f"{key} has no model to change")
    entry = {**entry, "model": model.strip()}
    if is_tier and "context_window" in (traits := entry.get("traits") or {}):
        told = use("llm@v1").discover(entry)["context_window"]
        if told and told >= 2 * traits.get("max_output", 0):
            entry["traits"] = {**traits, "context_window": told}
    return set(key, entry)
