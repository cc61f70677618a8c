import pytest

from anyrt.run_queue import open_queue, spend
from anyrt.run_queue.spend import Hold

pytestmark = pytest.mark.anyio


async def test_a_call_lost_in_a_crash_counts_at_its_estimate_and_holds_nothing_back(tmp_path):
    async with open_queue(None, tmp_path, "") as queue:

        async def reserve(hold_id, token):
            hold = Hold(hold_id, "run_1", token, most_usd=5, estimate_usd=1)
            verdict, day = await queue.write(spend.reserve, hold, "today", 20, 4)
            return verdict, day.spent_usd

        assert await reserve("lost", "first attempt") == ("go", 0)
        assert await reserve("beside it", "first attempt") == ("busy", 0)
        assert await reserve("again", "second attempt") == ("go", 1)
        for _ in range(2):  # as when the first one's commit went unheard
            await queue.write(spend.settle, "again", 3, estimated=False)
        assert await queue.read(spend.of_day, "today", 20) == spend.Standing(4, 1, 0, 20)
        assert await reserve("next", "second attempt") == ("run", 4)
