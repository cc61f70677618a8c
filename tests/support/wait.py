import asyncio
import inspect
import time

TIMEOUT_S = 60


def until(condition, timeout_s=TIMEOUT_S):
    """Poll until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition)}"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout_s=TIMEOUT_S):
    """`until` for async tests; `condition` may be a coroutine function."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)
