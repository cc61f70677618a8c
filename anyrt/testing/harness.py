"""Run a program from synchronous code, with no network and no store."""

import textwrap
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from anyio.from_thread import BlockingPortal

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.secrets import Secrets
from anyrt.daemon.wiring import open_runner
from anyrt.deploy.repo import default_config
from anyrt.deploy.resolve import FolderResolver
from anyrt.effects.base import Call, EffectError, Perform
from anyrt.effects.http.effects import METHODS
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs import RunRequest, RunResult
from anyrt.runs.local import replay
from anyrt.sandbox import Sandbox
from anyrt.settings.model import Limits, Paths, Settings
from anyrt.traces.reader import Trace, as_object, value_of
from anyrt.traces.records import EffectRecord

T = TypeVar("T")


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
        """The payloads that the program gave to this effect, in order."""
        steps = (step for step in self.trace.steps() if isinstance(step, EffectRecord))
        return [value_of(self.trace.whole(s).input) for s in steps if s.effect == effect]


@dataclass
class Harness:
    shared: SandboxLoop
    programs: Path
    traces: Path

    def run(
        self,
        program: str = "adhoc@v1",
        args: Json = None,
        *,
        source: str | None = None,
        effects: Mapping[str, Json | Callable[[Object], Json]] | None = None,
        mock: Json = None,
        config: Object | None = None,
        runtime: Object | None = None,
        limits: Object | None = None,
    ) -> Ran:
        """`effects` maps a name to its output, or to a function from the payload to that.

        Such a function may raise `EffectError`; anything else that it raises fails the test.
        """
        AgentConfig(None).check(config or {})
        if "module.resolve" in (effects or {}):
            raise ValueError("module.resolve cannot be replaced; set `anyrt.programs`")
        raised: list[BaseException] = []
        stand_ins: dict[str, Perform] = {f"http.{m.lower()}": _unanswered for m in METHODS}
        stand_ins |= {name: _answering(given, raised) for name, given in (effects or {}).items()}
        request = RunRequest(
            program=program,
            origin="cli",
            source=source and textwrap.dedent(source),
            args={} if args is None else args,
            limits=limits or {},
            mock=mock,
        )

        async def work() -> RunResult:
            async with open_runner(
                Settings(paths=Paths(traces=self.traces), limits=Limits(timeout_s=120)),
                self.shared.sandbox,
                config=AgentConfig(None, shadows=default_config(self.programs) | (config or {})),
                secrets=Secrets(None, {}),
                resolver=FolderResolver(self.programs, SHIPPED / "programs"),
                runtime=runtime,
                stand_ins=stand_ins,
            ) as runner:
                return await runner.start(request).result()

        result = self.shared.wait(work())
        if raised:
            raise raised[0]
        return Ran(result, Trace.of(self.traces, result.run_id))

    def replay(self, trace: Path) -> Ran:
        """Replay a trace file strictly. The new trace is written beside it."""
        result = self.shared.wait(replay(self.shared.sandbox, Trace(trace)))
        return Ran(result, Trace.of(trace.parent, result.run_id))


async def _unanswered(call: Call) -> Json:
    raise EffectError("mock_unmatched", f"the test gave no answer for {call.name}")


def _answering(given: Json, raised: list[BaseException]) -> Perform:
    async def perform(call: Call) -> Json:
        try:
            output = given(call.payload) if callable(given) else given
            canonical(output)  # one that is not JSON is the test's mistake, not the program's
        except EffectError:
            raise
        except BaseException as error:  # `pytest.fail` and `pytest.skip` raise no `Exception`
            raised.append(error)
            raise EffectError(type(error).__name__, str(error)) from None
        return output

    return perform
