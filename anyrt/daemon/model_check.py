"""Examine a model as the agent will use it: through llm@v1, in the jail. Nothing is stored."""

import difflib
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.secrets import Secrets
from anyrt.daemon.wiring import open_runner
from anyrt.deploy.resolve import FolderResolver
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.runs import RunRequest
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings

TIERS = "llm.tier."
TIER = f"{TIERS}codegen"
_TIMEOUT_S = 300  # a local server may have to load its model first
_SHOWN_MODELS = 8
_IN_TEXT = {"tool_mode": "fenced"}


class ModelProblem(AnyrtError):
    """`kind` is one of those of llm@v1's errors."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(printable(message))
        self.kind = kind


@dataclass(frozen=True, kw_only=True)
class Findings:
    row: Object  # the tier, with what was learned
    calls_tools: bool
    tools_in_text: bool  # the tier had to be changed to that
    tools_refused: bool  # by the server, which is surer than a model that happened not to call
    window: int | None  # as the server tells it
    assumed_window: int  # by the tier that was examined
    notes: list[str]

    @property
    def summary(self) -> str:
        did = "answered and called a tool" if self.calls_tools else "answered"
        size = f"{self.window or self.assumed_window:,} tokens"
        window = f"its window is {size}" if self.window else f"its window is taken to be {size}"
        return printable(f"{self.row['model']} {did} at {self.row['base_url']}; {window}")


@dataclass(frozen=True)
class Prober:
    settings: Settings
    secrets: Secrets
    sandbox: Sandbox
    tier: str = TIER  # that messages name; a row is always tried in the main tier's place

    async def backends(self) -> dict[str, Object]:
        return dict(await self._step("backends", {}))

    async def models(self, row: Object) -> list[str]:
        """Empty if the server does not list them, which a call will explain if it matters."""
        with suppress(ModelProblem):
            listed = await self._step("models", {**row, "model": row.get("model") or "any"})
            return [printable(each["id"]) for each in listed]
        return []

    async def examine(self, row: Object) -> Findings:
        """Learn what the server tells, and have the model call a tool. Raises `ModelProblem`."""
        # First too, since a server may refuse an output limit that is beyond its window.
        told = await self._step("discover", row)
        profile = told["profile"]
        is_local = profile["local"] or told["backend"] != profile["backend"]
        limited = _with_limits(row, told)
        try:
            row, calls_tools = await self._try_tools(limited, profile["traits"])
            tools_refused = False
        except ModelProblem as problem:
            if problem.kind != "tools":
                raise await self._with_models(problem, row) from None
            row, tools_refused = _with_traits(limited, _IN_TEXT), True
            calls_tools = await self._step("call", row)
        tools_in_text = row != limited
        if is_local:  # it tells the window of a loaded model, and the call may have loaded it anew
            told = await self._step("discover", row)
            row = _with_limits(row, told)
        notes = []
        if not calls_tools:
            notes.append(
                "it did not call the tool that it was asked to, so the agent may be able to do "
                "nothing but talk; choose a model that is trained to call tools"
            )
        if how := told["how_to_raise"]:
            notes.append(
                "so small a window leaves little room for history and results; to raise it, "
                f"{how}, and run `anyrt init` again"
            )
        if told["context_window"] is None and is_local:
            notes.append(
                "the server does not tell its window; "
                f"set traits.context_window of {self.tier} to it"
            )
        return Findings(
            row=row,
            calls_tools=calls_tools,
            tools_in_text=tools_in_text,
            tools_refused=tools_refused,
            window=told["context_window"],
            assumed_window=profile["traits"]["context_window"],
            notes=notes,
        )

    async def _try_tools(self, row: Object, traits: Object) -> tuple[Object, bool]:
        """The row that works best, and whether the model called the tool with it.

        A server may drop tools without a word, so after two misses they are tried in the text.
        """
        tries = [row, row]
        if traits["tool_mode"] == "native":
            tries.append(_with_traits(row, _IN_TEXT))
        for each in tries:
            if await self._step("call", each):
                return each, True
        return row, False

    async def _with_models(self, problem: ModelProblem, row: Object) -> ModelProblem:
        if problem.kind != "model" or not (names := await self.models(row)):
            return problem
        nearest = difflib.get_close_matches(row["model"], names, len(names), 0)
        return ModelProblem(f"{problem} (The server has {some_of(nearest)}.)")

    async def _step(self, step: str, row: Object) -> Json:
        at_once: Object = {**row, "backoff": [], "fallback": None}  # either would hide a failure
        request = RunRequest(
            program="probe@v1", origin="cli", args={"step": step}, limits={"timeoutS": _TIMEOUT_S}
        )
        async with open_runner(
            self.settings,
            self.sandbox,
            config=AgentConfig(None, shadows={TIER: at_once}),
            secrets=self.secrets,
            resolver=FolderResolver(SHIPPED / "programs"),
        ) as runner:
            run = runner.start(request)
            result = await run.result()
        if error := result.error:
            if ref := next(iter(run.scope.wanted_secrets), None):
                init = "`anyrt init`, or " if self.tier == TIER else ""
                raise ModelProblem(f"no key is stored; run {init}`anyrt secret set {ref}`", "key")
            raise ModelProblem(error["message"])
        if "problem" in result.value:
            raise ModelProblem(
                result.value["problem"].replace(TIER, self.tier), result.value["kind"]
            )
        return result.value["value"]


@asynccontextmanager
async def open_prober(settings: Settings, secrets: Secrets) -> AsyncIterator[Prober]:
    with tempfile.TemporaryDirectory() as traces:
        async with Sandbox() as sandbox:
            paths = replace(settings.paths, traces=Path(traces))
            yield Prober(replace(settings, paths=paths), secrets, sandbox)


def _with_limits(row: Object, told: Object) -> Object:
    """The tier with what its server told: which software it is, and its limits."""
    if told["backend"] not in ("generic", told["profile"]["backend"]):
        row = {**row, "backend": told["backend"]}
    window, output = told["context_window"], told["profile"]["traits"]["max_output"]
    traits = {"context_window": window} if window else {}
    if told["max_output"] and told["max_output"] < output:
        traits["max_output"] = output = told["max_output"]
    if window and "max_output" in {**row.get("traits", {}), **traits} and output > window // 2:
        traits["max_output"] = window // 4
    return _with_traits(row, traits)


def _with_traits(row: Object, traits: Mapping[str, Json]) -> Object:
    return {**row, "traits": {**row.get("traits", {}), **traits}} if traits else row


def some_of(names: Sequence[str], most: int = _SHOWN_MODELS) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def printable(text: str) -> str:
    """Part of the text is the provider's, and it goes to a terminal."""
    return "".join(c if c.isprintable() else " " for c in text)
