import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from cowhand.service import cancel

T = TypeVar("T")


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Unlike `gather`, it leaves nothing running. Unlike a task group, it raises the first error as it is."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        for finished in asyncio.as_completed(tasks):
            await finished
        return [task.result() for task in tasks]
    finally:
        await cancel(tasks)
