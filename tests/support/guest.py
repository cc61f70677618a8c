"""Run programs in the real sandbox, against a host that is a dict of effects."""

import base64
import os
import textwrap
import tomllib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import pytest

from anyrt.protocol.frames import CONFINE, PACKAGE_PIN, PIN
from anyrt.sandbox import Answer, Job, Sandbox
from tests.support.processes import descendants

STARTED_AT = 1_800_000_000.0  # Friday 2027-01-15 08:00 UTC
NOW = {"epoch": STARTED_AT + 60.5, "offset_s": 19800, "tz": None}


def cases(name):
    path = Path(__file__).parent.parent / "sandbox" / "cases" / f"{name}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))


RUNAWAYS = cases("runaways")


@dataclass
class Host:
    """`effects` maps a name to its output, or to a function of the payload."""

    sandbox: Sandbox
    programs: dict = field(default_factory=dict)
    effects: dict = field(
        default_factory=lambda: {"time.now": NOW, "span.begin": {}, "span.end": {}}
    )
    marker: int = 0
    timezone: str = "UTC"  # empty for the rules of a trace that has none
    calls: list = field(default_factory=list)
    printed: list = field(default_factory=list)

    async def on_effect(self, name, payload, fuel_used):
        if name == PIN and payload["name"] == PACKAGE_PIN:
            return Answer(payload["text"])
        if name in (PIN, CONFINE):
            return Answer(None)
        self.calls.append((name, payload))
        if name == "module.resolve":
            spec = payload["spec"]
            if spec not in self.programs:
                return Answer(error=("KeyError", f"program not found: {spec}"))
            return Answer({"objectId": spec, "marker": self.marker, "source": self.programs[spec]})
        if name not in self.effects:
            return Answer(error=("unknown_effect", name))
        output = self.effects[name]
        output = output(payload) if callable(output) else output
        return Answer(await output if hasattr(output, "__await__") else output)

    def payloads(self, name):
        return [payload for called, payload in self.calls if called == name]

    async def run(self, source, args=None, *, seed="5e" * 32, fuel=10**12, timeout_s=120, mb=1024):
        self.programs["job@v1"] = textwrap.dedent(source) if source.startswith("\n") else source
        job = Job("job@v1", args or {}, seed, STARTED_AT, fuel, timeout_s, mb, self.timezone)
        return await self.sandbox.execute(job, self.on_effect, self.printed.append)

    async def value(self, source, args=None, **limits):
        outcome = await self.run(source, args, **limits)
        assert outcome.error is None, outcome.error.get("traceback") or outcome.error
        return outcome.value

    async def error(self, source, args=None, **limits):
        outcome = await self.run(source, args, **limits)
        assert outcome.error is not None, outcome.value
        return outcome.error


def main(body):
    """A program whose `main(args)` has this body."""
    return "def main(args):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")


def zone(payload):
    """The output of `time.zone`."""
    tzif = files("tzdata.zoneinfo").joinpath(payload["name"]).read_bytes()
    return {"tzif": base64.b64encode(zlib.compress(tzif)).decode()}


def templates(parent):
    """The template processes that `parent` started, whatever else it has started."""
    found = []
    for pid in descendants(parent):
        with suppress(OSError):
            if os.getsid(pid) == pid and b"-S\0-P\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


@pytest.fixture(scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def host(sandbox):
    return Host(sandbox)
