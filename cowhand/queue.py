"""The doorbell. A ring only saves time: the sweep finds whatever a lost ring stood for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from cowhand.settings import Settings

Answer = Callable[[str], Awaitable[None]]


class Doorbell:
    """Rings inside this process."""

    def __init__(self) -> None:
        self._rings: asyncio.Queue[str] | None = None

    async def ring(self, session_id: str) -> None:
        if self._rings is not None:
            self._rings.put_nowait(session_id)

    async def listen(self, answer: Answer, has_room: Callable[[], bool]) -> None:
        self._rings = asyncio.Queue()
        try:
            while True:
                await answer(await self._rings.get())
        finally:
            self._rings = None


@asynccontextmanager
async def open_doorbell(settings: Settings) -> AsyncIterator[Doorbell]:
    if settings.redis_url is None:
        yield Doorbell()
        return

    from cowhand.queue_arq import ArqDoorbell

    doorbell = ArqDoorbell(settings.redis_url.get_secret_value())
    try:
        yield doorbell
    finally:
        await doorbell.redis.aclose(close_connection_pool=True)
