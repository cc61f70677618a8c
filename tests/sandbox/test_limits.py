import asyncio

import pytest

from anyrt.sandbox.bytecode import BytecodeCache
from tests.support.guest import RUNAWAYS, Host, main


@pytest.mark.parametrize("name", RUNAWAYS)
async def test_runaways_are_stopped_while_others_are_served(host, name):
    case = RUNAWAYS[name]
    fuel = case.get("limits", {}).get("fuelPerRun", 10**12)
    timeout_s = 120 if "type" in case else 0.4
    error, beside = await asyncio.gather(
        host.error(case["source"], fuel=fuel, timeout_s=timeout_s),
        Host(host.sandbox).value(main("return 1")),
    )
    assert error["type"] in (case.get("type", "Timeout"), "MemoryLimit", "ValueError")
    assert beside == 1


@pytest.mark.parametrize(
    "swallow",
    [
        "try: hog()\nexcept BaseException: pass",
        "try: hog()\nexcept* MemoryError: pass",
        "try: hog()\nfinally: return 1",
        "with contextlib.suppress(Exception): hog()",
        "subcell('bytearray(2**26)', 'c')",
    ],
)
async def test_the_memory_limit_cannot_be_caught(host, swallow):
    hog = "import contextlib\ndef hog():\n    x = None\n    while True: x = [x, 1.5]\n"
    error = await host.error(hog + main(swallow), mb=16)
    assert error == {
        "type": "MemoryLimit",
        "message": "the run needed more than 16 MiB (limits.memoryMb)",
    }


async def test_the_memory_limit_is_the_programs_own(host):
    assert await host.value(main("return len(b'x' * 12 * 2**20)"), mb=16) == 12 * 2**20


async def test_a_cell_cannot_catch_the_end_of_the_fuel(host):
    outcome = await host.run(main("print('before')\nsubcell('while True: 0', 'c')"), fuel=50_000)
    assert (outcome.error["type"], outcome.fuel_used) == ("FuelExhausted", 50_000)
    assert host.printed == ["before"]


async def test_the_deadline_cancels_a_pending_effect(host):
    pending = asyncio.get_running_loop().create_future()
    host.effects["wait"] = lambda _: pending
    timeout_s = 0.1
    while not host.payloads("wait"):  # on a loaded machine the deadline may come first
        timeout_s *= 2
        error = await host.error(main("effect('wait')"), timeout_s=timeout_s)
    assert error["type"] == "Timeout"
    assert pending.cancelled()


def test_the_bytecode_cache_forgets_the_least_recently_used():
    cache = BytecodeCache(max_bytes=25_000)
    for name in "abc":
        cache.get(("a", "<f>"))
        cache.put((name, "<f>"), bytes(10_000))
    assert [cache.get((name, "<f>")) is not None for name in "abc"] == [True, False, True]
    assert cache.get(("a", "<other>")) is None


async def test_a_program_has_as_many_frames_as_recorded_runs_had(host):
    host.programs["deep@v1"] = (
        "def down(n):\n"
        "    try:\n"
        "        return down(n + 1)\n"
        "    except RecursionError:\n"
        "        return n\n"
        "at_top = down(0)"
    )
    depths = await host.value(main("deep = use('deep@v1')\nreturn deep.at_top, deep.down(0)"))
    assert depths == [999, 1002]
