"""Puts a bot and a worker together in one process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from bot.app import Bot, open_bot
from cowhand.config.settings import Settings
from cowhand.store.log import Log
from worker.app import open_worker
from worker.run.wake import Worker


@dataclass(frozen=True)
class Stack:
    bot: Bot
    worker: Worker
    url: str
    gateway: str


@asynccontextmanager
async def open_stack(settings: Settings, log: Log, port_holder: AsyncExitStack | None = None) -> AsyncIterator[Stack]:
    """`port_holder` is closed at the last moment, so that a browser finds the port answering throughout."""
    internal_host = settings.host if settings.internal_port else "127.0.0.1"
    async with (
        open_bot(settings, log) as bot,
        bot.open_gateway(internal_host, settings.internal_port or 0) as gateway,
        open_worker(settings, log, [gateway]) as worker,
    ):
        if port_holder:
            await port_holder.aclose()
        async with bot.open_front() as url:
            yield Stack(bot, worker, url, gateway)
