import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

from langchain_cove.runtime.concurrency import ConcurrencyLimiter


def test_limit_holds_across_event_loops_and_cancellation_leaks_no_slot():
    limiter, active, counts = ConcurrencyLimiter(), [], []

    async def hold_slot():
        async with limiter.acquire(3):
            active.append(1)
            counts.append(len(active))
            try:
                await asyncio.sleep(0.001)
            finally:
                active.pop()

    async def cancel_random_tasks(seed):
        tasks = [asyncio.create_task(hold_slot()) for _ in range(40)]
        for task in random.Random(seed).sample(tasks, 20):
            await asyncio.sleep(0.0005)
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def acquire_exclusive_slot():
        async with asyncio.timeout(10), limiter.acquire(1):
            return True

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: asyncio.run(cancel_random_tasks(seed)), range(8)))
    assert max(counts) == 3 and asyncio.run(acquire_exclusive_slot())
