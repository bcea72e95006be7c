"""Opens the doorbell that the settings ask for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cowhand.config.settings import Settings
from cowhand.store.queue import Doorbell


@asynccontextmanager
async def open_doorbell(settings: Settings) -> AsyncIterator[Doorbell]:
    if settings.redis_url is None:
        yield Doorbell()
        return

    from cowhand.store.queue_arq import ArqDoorbell

    doorbell = ArqDoorbell(settings.redis_url.get_secret_value())
    try:
        yield doorbell
    finally:
        await doorbell.redis.aclose(close_connection_pool=True)
