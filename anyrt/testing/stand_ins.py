"""The effects of a run under test: the real ones, but for the network and what the test gave."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from anyrt.effects.base import READ, Access, Call, Effect, EffectError
from anyrt.effects.basic import clock_effect
from anyrt.effects.http.methods import METHODS, OTHER
from anyrt.protocol.values import Json, Object, canonical
from anyrt.testing import model

Output: TypeAlias = Json | Callable[[Object], Json]

_HTTP = [f"http.{method.lower()}" for method in METHODS] + [OTHER]


@dataclass(frozen=True)
class Given:
    """What a test supplies for one run."""

    effects: Mapping[str, Output] = field(default_factory=dict)
    config: Object = field(default_factory=dict)
    runtime: Object = field(default_factory=dict)


@dataclass
class StandIns:
    scripted: model.ScriptedModel | None = None
    store_url: str | None = None
    mistakes: list[BaseException] = field(default_factory=list)  # what the test's functions raised

    def over(self, real: Mapping[str, Effect], given: Given) -> dict[str, Effect]:
        effects = dict(real)
        effects["config.get"] = _looked_up(real["config.get"], given.config, self._tier)
        effects["runtime.get"] = _looked_up(real["runtime.get"], given.runtime)
        if zone := given.runtime.get("agent.timezone"):
            effects["time.now"] = clock_effect(zone)
        if "runs.ask" in real:
            effects["runs.ask"] = _unattended(real["runs.ask"])
        for name, output in given.effects.items():
            access = real[name].access if name in real else READ
            effects[name] = Effect(partial(self._answer, output), access)
        for name in _HTTP:
            effects[name] = self._routed(real[name], given.effects)
        return effects

    def is_served(self, payload: Object) -> bool:
        """Whether this request goes to the temporary store or the scripted model."""
        return _is_under(model.URL, payload) or self._is_for_store(payload)

    def _is_for_store(self, payload: Object) -> bool:
        return self.store_url is not None and _is_under(f"{self.store_url}/", payload)

    def _tier(self, key: str) -> Object | None:
        name = key.removeprefix("llm.tier.")
        return self.scripted.tier(name) if self.scripted and name != key else None

    def _routed(self, real: Effect, outputs: Mapping[str, Output]) -> Effect:
        async def access(payload: Object) -> Access:
            if _is_under(model.URL, payload):
                return READ
            return await real.access(payload) if callable(real.access) else real.access

        async def perform(call: Call) -> Json:
            if self._is_for_store(call.payload):
                return await real.perform(call)
            if self.scripted and _is_under(model.URL, call.payload):
                return await self._answer(self.scripted.respond, call)
            if call.name not in outputs:
                raise _unanswered(call)
            return await self._answer(outputs[call.name], call)

        return Effect(perform, access)

    async def _answer(self, given: Output, call: Call) -> Json:
        try:
            output = given(call.payload) if callable(given) else given
            canonical(output)  # one that is not JSON is the test's mistake, not the program's
        except EffectError:
            raise
        except BaseException as error:  # `pytest.fail` and `pytest.skip` raise no `Exception`
            self.mistakes.append(error)
            raise EffectError(type(error).__name__, str(error)) from None
        return output


def _unanswered(call: Call) -> EffectError:
    body = call.payload.get("json")
    is_model = isinstance(body, dict) and "model" in body
    hint = "; give the model's with `anyrt.model.script`" if is_model else ""
    return EffectError("mock_unmatched", f"the test gave no answer for {call.name}{hint}")


def _unattended(ask: Effect) -> Effect:
    """While `Harness.run` blocks, the test cannot answer its run's question."""

    async def perform(call: Call) -> Json:
        if call.scope.origin == "cli":
            raise _unanswered(call)
        return await ask.perform(call)

    return replace(ask, perform=perform)


def _is_under(url: str, payload: Object) -> bool:
    return str(payload.get("url")).startswith(url)


def _looked_up(
    real: Effect, values: Object, otherwise: Callable[[str], Json] = lambda key: None
) -> Effect:
    async def get(call: Call) -> Json:
        key = str(call.payload.get("key"))
        if key in values:
            return {"value": values[key]}
        return {"value": value} if (value := otherwise(key)) else await real.perform(call)

    return Effect(get)
