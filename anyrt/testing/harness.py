"""Run a program from synchronous code, with no network.

A run that needs no store gets a bare runner. The first one that does starts a whole daemon in this
process, on a temporary folder, so all that a daemon offers to programs works in a test.
"""

import tempfile
import textwrap
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from anyio.from_thread import BlockingPortal
from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.client import Client
from anyrt.daemon.wiring import open_runner
from anyrt.deploy.repo import default_config
from anyrt.effects.base import Effect
from anyrt.protocol.values import Json, Object
from anyrt.runs import Runner, RunRequest, RunResult
from anyrt.runs.local import replay
from anyrt.sandbox import Sandbox
from anyrt.settings.load import FILE_NAME, parse_settings
from anyrt.settings.model import Limits, Paths, Settings
from anyrt.testing.model import ScriptedModel
from anyrt.testing.programs import Programs
from anyrt.testing.stand_ins import Given, Output, StandIns
from anyrt.traces.reader import Trace, as_object, value_of
from anyrt.traces.records import EffectRecord

if TYPE_CHECKING:
    from anyrt.daemon.serve import Daemon

T = TypeVar("T")

_TIMEOUT_S = 120
# `anyrt.traces` may be a folder of recorded runs, so nothing is ever pruned.
_DAEMON_SETTINGS = f"""
agent.control_port = 0
store.port = 0
search.model = "none"
limits.timeoutS = {_TIMEOUT_S}
[traces]
retain_conversations = "never"
retain_jobs = "never"
retain_summaries = "never"
max_total_mb = {2**40}
"""
_CALL = """
def main(args):
    return getattr(use({spec!r}), {name!r})(*args["args"], **args["options"])
"""


class SandboxLoop(NamedTuple):
    """A sandbox on an event loop in a thread of its own, so that async tests can use it too."""

    sandbox: Sandbox
    portal: BlockingPortal

    def wait(self, work: Awaitable[T]) -> T:
        return self.portal.call(lambda: work)


@dataclass(frozen=True)
class Ran:
    result: RunResult
    trace: Trace
    _is_served: Callable[[Object], bool] = field(default=lambda payload: False, repr=False)

    @property
    def value(self) -> Json:
        """What `main` returned. Fails the test, with the program's traceback, if it did not."""
        if error := self.result.error:
            raise AssertionError(error.get("traceback") or f"{error['type']}: {error['message']}")
        return self.result.value

    @property
    def error(self) -> Object | None:
        return self.result.error

    @property
    def printed(self) -> str:
        return "".join(step.printed for step in self.trace.steps())

    @property
    def records(self) -> list[Object]:
        return [as_object(self.trace.whole(step)) for step in self.trace.steps()]

    def calls(self, effect: str) -> list[Object]:
        """The payloads that the program gave to this effect, in order.

        Requests to the temporary store and the scripted model are left out.
        """
        steps = (step for step in self.trace.steps() if isinstance(step, EffectRecord))
        payloads = (value_of(self.trace.whole(s).input) for s in steps if s.effect == effect)
        return [payload for payload in payloads if not self._is_served(payload)]


class Module:
    """A program's functions, each called in a run of its own. Arguments and results are JSON."""

    def __init__(self, harness: "Harness", spec: str) -> None:
        self._harness, self._spec = harness, spec

    def __getattr__(self, name: str) -> Callable[..., Json]:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(*args: Json, **options: Json) -> Json:
            source = _CALL.format(spec=self._spec, name=name)
            return self._harness.run(source=source, args={"args": args, "options": options}).value

        return call


class Harness:
    def __init__(self, shared: SandboxLoop, programs: Path, traces: Path) -> None:
        self.shared, self.programs, self.traces = shared, programs, traces
        self._stand_ins = StandIns()
        self._programs = Programs(lambda: self.programs)
        self._real_effects: dict[str, Effect] = {}  # the daemon's
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()
        self._raise_mistake()

    @cached_property
    def model(self) -> ScriptedModel:
        """Once a test has asked for it, it serves every tier that `config` does not set."""
        self._stand_ins.scripted = ScriptedModel()
        return self._stand_ins.scripted

    @property
    def store(self) -> Module:
        """The functions of any@v1, on the temporary store."""
        return self.use("agent:any@v1")

    @property
    def space(self) -> str:
        return self._daemon.agent.space

    @property
    def chat(self) -> str:
        return self._daemon.agent.chat

    @property
    def client(self) -> Client:
        """For the control API of the test's daemon."""
        return Client(self._daemon.control_url)

    def say(self, text: str) -> None:
        """Post to the chat as a person. The agent answers in the background."""
        self.shared.wait(self._daemon.agent.post({"text": text}))

    def use(self, spec: str) -> Module:
        return Module(self, spec)

    def run(
        self,
        program: str = "adhoc@v1",
        args: Json = None,
        *,
        source: str | None = None,
        effects: Mapping[str, Output] | None = None,
        mock: Json = None,
        config: Object | None = None,
        runtime: Object | None = None,
        limits: Object | None = None,
        store: bool | None = None,
    ) -> Ran:
        """`effects` maps a name to its output, or to a function from the payload to that.

        Such a function may raise `EffectError`; anything else that it raises fails the test.
        """
        given = Given(effects or {}, config or {}, runtime or {})
        AgentConfig(None).check(given.config)
        if "module.resolve" in given.effects:
            raise ValueError("module.resolve cannot be replaced; set `anyrt.programs`")
        request = RunRequest(
            program=program,
            origin="cli",
            source=source and textwrap.dedent(source),
            args={} if args is None else args,
            limits=limits or {},
            mock=mock,
        )
        if store is None and "any.base_url" not in given.runtime:  # else the test plays the store
            store = bool(self._real_effects) or self.shared.wait(self._programs.need_store(request))
        if store:
            result = self.shared.wait(self._run_in(self._daemon.runner, request, given))
        else:
            result = self.shared.wait(self._run_alone(request, given))
        self._raise_mistake()
        return Ran(result, Trace.of(self.traces, result.run_id), self._stand_ins.is_served)

    def replay(self, trace: Path) -> Ran:
        """Replay a trace file strictly. The new trace is written beside it."""
        result = self.shared.wait(replay(self.shared.sandbox, Trace(trace)))
        return Ran(result, Trace.of(trace.parent, result.run_id), self._stand_ins.is_served)

    def _raise_mistake(self) -> None:
        mistakes, self._stand_ins.mistakes = self._stand_ins.mistakes, []
        if mistakes:
            raise mistakes[0]

    async def _run_alone(self, request: RunRequest, given: Given) -> RunResult:
        async with open_runner(
            Settings(paths=Paths(traces=self.traces), limits=Limits(timeout_s=_TIMEOUT_S)),
            self.shared.sandbox,
            config=AgentConfig(None, shadows=default_config(self.programs) | given.config),
            secrets=Secrets(None, {}),
            resolver=self._programs,
            runtime=given.runtime,
        ) as runner:
            runner.effects.update(self._stand_ins.over(runner.effects, given))
            return await runner.start(request).result()

    async def _run_in(self, runner: Runner, request: RunRequest, given: Given) -> RunResult:
        usual_effects, usual_zone = dict(runner.effects), runner.timezone
        runner.effects.update(self._stand_ins.over(self._real_effects, given))
        runner.timezone = given.runtime.get("agent.timezone", usual_zone)
        try:
            return await runner.start(request).result()
        finally:
            runner.effects.clear()
            runner.effects.update(usual_effects)
            runner.timezone = usual_zone

    @cached_property
    def _daemon(self) -> "Daemon":
        from anyrt.daemon.serve import open_daemon  # slow to import

        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="anyrt-")))
        settings = parse_settings(_DAEMON_SETTINGS, folder / FILE_NAME)
        opening = open_daemon(
            replace(settings, paths=replace(settings.paths, traces=self.traces)),
            config=default_config(self.programs),
            grace_s=0,
            sandbox=self.shared.sandbox,
            wrap_resolver=self._programs.ahead_of,
        )
        daemon = self._cleanup.enter_context(self.shared.portal.wrap_async_context_manager(opening))
        self._stand_ins.store_url = daemon.store_url
        self._real_effects = dict(daemon.runner.effects)
        # Runs that the daemon starts by itself reach no network either.
        daemon.runner.effects.update(self._stand_ins.over(self._real_effects, Given()))
        return daemon
