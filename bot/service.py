"""Builds a bot at startup."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from aiohttp import web

import bot.watch  # noqa: F401 (registers its job)
from bot.api import add_api
from bot.gateway.door import guarded
from bot.gateway.smart_http import git_routes
from bot.gateway.source import source_routes
from bot.gateway.tools import tool_routes
from bot.github.app import GitHubApp
from bot.github.errors import Refused, Unavailable
from bot.indexes import index_routes
from bot.mcp.routes import mcp_routes
from bot.mirror.mirror import follow_logs
from bot.pages import add_pages
from bot.rounds import rounds
from bot.runtime import Bot
from bot.triggers.installations import Survey
from bot.webhook import LARGEST_BODY, webhook_route
from cowhand.config.settings import Settings
from cowhand.errors import Misconfigured
from cowhand.service import every, health_route, internal_app, outbound_http, running, serving
from cowhand.store.log import Log


@asynccontextmanager
async def open_gateway(runtime: Bot, host: str, port: int) -> AsyncIterator[str]:
    app = internal_app(runtime.database)
    for routes in (git_routes, source_routes, tool_routes, mcp_routes, index_routes):
        app.add_routes(routes(runtime))
    app.add_routes([guarded(runtime, "GET", "/hands/{name}/line", runtime.switchboard.put_through)])
    async with serving(app, host, port) as url, running(every(3600, runtime.git.trim, "gateway")):
        yield url


@asynccontextmanager
async def open_bot(settings: Settings, log: Log, listens: bool = True) -> AsyncIterator[Bot]:
    """A bot that `listens` to nothing does only the jobs that it is given."""
    async with AsyncExitStack() as stack:
        github = GitHubApp(settings, await stack.enter_async_context(outbound_http(settings)))
        try:
            with suppress(Unavailable):  # deliveries are stored meanwhile
                await github.slug()
        except Refused as refusal:
            raise Misconfigured(f"{refusal}. Check COWHAND_APP_ID and COWHAND_PRIVATE_KEY_FILE.") from None
        runtime = Bot(settings, log, github)
        await stack.enter_async_context(runtime.jobs.working())
        await stack.enter_async_context(running(follow_logs(runtime), runtime.switchboard.enforce_revocations()))
        if listens:
            await runtime.jobs.put("survey", Survey())
            await stack.enter_async_context(running(*rounds(runtime)))
        yield runtime


def front(runtime: Bot) -> web.Application:
    app = web.Application(client_max_size=LARGEST_BODY)
    app.add_routes([webhook_route(runtime), health_route(runtime.database)])
    app.add_routes([web.get("/hands/line", runtime.switchboard.take_line)])
    add_api(app, runtime)
    add_pages(app, runtime)
    return app


@asynccontextmanager
async def open_front(runtime: Bot) -> AsyncIterator[str]:
    """Opened last, so that /healthz answers only once work can be taken."""
    async with serving(front(runtime), runtime.settings.host, runtime.settings.port) as url:
        yield url
