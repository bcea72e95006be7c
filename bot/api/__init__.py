"""The Sessions API: the part of Managed Agents that docs/api.md lists."""

from aiohttp import web

from bot.api import events, sessions
from bot.api.door import Rejected, guard
from bot.runtime import Bot


async def _unsupported(bot: Bot, request: web.Request) -> web.Response:
    raise Rejected(404, f"{request.method} {request.path} is not supported.")


def add_api(app: web.Application, bot: Bot) -> None:
    if bot.settings.api_key:
        routes = [*sessions.ROUTES, *events.ROUTES, ("*", "/v1/{rest:.*}", _unsupported)]
        app.add_routes(web.route(method, path, guard(bot, handler)) for method, path, handler in routes)
