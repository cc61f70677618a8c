import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.sandbox import Sandbox
from anyrt.sandbox.template import Template
from tests.support.guest import Host, main, templates
from tests.support.processes import descendants, descriptors, is_running
from tests.support.wait import eventually, until

BUSY = main("print('busy')\nwhile True: pass")


@pytest.fixture
async def host():
    """Its own sandbox, which must leave no process or descriptor behind."""
    async with Sandbox():  # the event loop opens some descriptors of its own on first use
        pass
    before, others = descriptors("self"), set(templates(os.getpid()))
    async with Sandbox() as sandbox:
        host = Host(sandbox)
        host.templates = lambda: list(set(templates(os.getpid())) - others)
        host.workers = lambda: descendants(*host.templates())
        yield host
        processes = host.templates() + host.workers()
    assert not any(map(is_running, processes))
    await eventually(lambda: descriptors("self") <= before)


async def settled(host):
    await eventually(lambda: len(host.workers()) == 3)
    return host.workers()


def kill(pids, number=signal.SIGKILL):
    for pid in pids:
        with suppress(ProcessLookupError):  # it was on its way out
            os.kill(pid, number)


async def test_killed_spares_are_passed_over(host):
    spares = await settled(host)
    kill(spares)
    await eventually(lambda: not any(map(is_running, spares)))
    assert (await host.sandbox.check("", "a@v1.py")).problems == []
    assert await host.value(main("return 1")) == 1


async def test_a_killed_template_is_replaced(host):
    busy = asyncio.create_task(host.error(BUSY))
    await eventually(lambda: host.printed)
    old = host.templates() + host.workers()
    kill(old[:1])
    assert (await busy)["type"] == "SandboxViolation"
    assert await host.value(main("return 1")) == 1
    assert host.sandbox.ready
    await eventually(lambda: not any(map(is_running, old)))


async def test_a_worker_killed_during_an_effect_ends_the_run(host):
    pending = asyncio.get_running_loop().create_future()
    host.effects["wait"] = lambda _: pending
    waiting = asyncio.create_task(host.error(main("effect('wait')")))
    await eventually(lambda: host.payloads("wait"))
    kill(host.workers())
    assert (await waiting)["type"] == "SandboxViolation"
    assert pending.cancelled()


async def test_cancelling_or_a_failing_host_kills_the_worker(host):
    first = await settled(host)
    busy = asyncio.create_task(host.run(BUSY))
    await eventually(lambda: host.printed)
    busy.cancel()

    def fail(_):
        raise TimeoutError("the host's own")

    host.effects["fail"] = fail
    with pytest.raises(TimeoutError, match="the host's own"):
        await host.run(main("effect('fail')"))
    await eventually(lambda: sum(map(is_running, first)) <= 1)


async def test_a_crowd_of_runs_is_served_and_cleared_away(host):
    source = main("return args['n']")
    values = await asyncio.gather(*(host.value(source, {"n": n}) for n in range(300)))
    assert values == list(range(300))
    await settled(host)


async def test_a_service_managers_sigterm_leaves_runs_to_finish(host):
    host.effects["terminate"] = lambda _: kill(host.templates() + host.workers(), signal.SIGTERM)
    assert await host.value(main("effect('terminate')\nreturn 1")) == 1


def test_everything_dies_with_a_killed_daemon():
    script = f"""
import asyncio
from anyrt.sandbox import Answer, Job, Sandbox
async def resolve(*_):
    return Answer({{"objectId": "o", "marker": 0, "source": {BUSY!r}}})
async def serve():
    async with Sandbox() as sandbox:
        await sandbox.execute(Job("job@v1", {{}}, "", 0, 10**15, 120, 64), resolve, print)
asyncio.run(serve())
"""
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as daemon:
        assert daemon.stdout.readline() == b"busy\n"
        (pid,) = templates(daemon.pid)
        processes = [pid, *descendants(pid)]
        daemon.kill()
    assert len(processes) > 1
    until(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seccomp": lambda: bytes(8)}, "the kernel refused the seccomp filter"),
        ({"entry": "no_such_module"}, "No module named 'no_such_module'"),
    ],
)
async def test_without_a_jail_nothing_runs(options, reason):
    before = templates(os.getpid())
    with pytest.raises(AnyrtError, match=reason):
        await Sandbox(lambda: Template.start(**options)).__aenter__()
    assert templates(os.getpid()) == before
