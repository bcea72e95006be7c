"""Exits with the remedy if no sandbox can start, so that the tests do not each fail for that one reason."""

import asyncio
import sys
import tempfile

from cowhand.cli.support import open_log
from cowhand.config.settings import load_settings
from cowhand.errors import Misconfigured
from worker.app import choose_provider


async def check() -> None:
    with tempfile.TemporaryDirectory() as home:
        settings = load_settings(home=home, database_url=None, redis_url=None)
        async with open_log(settings) as log:
            await choose_provider(settings, log.database)


try:
    asyncio.run(check())
except Misconfigured as error:
    sys.exit(str(error))
