"""The doorbell on arq."""

import asyncio

import pytest

from cowhand.store.queue_arq import KNOCKS, ArqDoorbell


async def ignore(session_id):
    pass


async def keep_ringing(doorbell):
    while True:
        await doorbell.ring("session")


@pytest.mark.parametrize("use", [keep_ringing, lambda doorbell: doorbell.listen(ignore, lambda: True)])
async def test_a_cancellation_is_not_lost_whenever_it_comes(redis, use):
    doorbell = ArqDoorbell(redis.url)
    await doorbell.redis.lpush(KNOCKS, *range(10_000))  # so that listening never blocks
    for turns in range(60):
        task = asyncio.create_task(use(doorbell))
        for _ in range(turns):
            await asyncio.sleep(0)

        task.cancel()

        await asyncio.wait([task], timeout=20)
        assert task.cancelled(), f"after {turns} turns of the loop"
    await doorbell.redis.aclose(close_connection_pool=True)
