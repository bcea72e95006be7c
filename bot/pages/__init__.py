"""The dashboard. docs/dashboard.md describes it."""

from aiohttp import web

from bot.pages import actions, listing, machines, memory, session, spend
from bot.pages.render import static_routes
from bot.pages.signin import SignIn, operator_link
from bot.pages.visit import Door
from bot.runtime import Bot

__all__ = ["add_pages", "operator_link"]


def add_pages(app: web.Application, bot: Bot) -> None:
    sign_in = SignIn(bot)
    door = Door(bot, sign_in)
    app.add_routes([*static_routes(), *sign_in.routes()])
    for module in (listing, session, actions, spend, memory, machines):
        app.add_routes(web.route(method, path, door.guard(handler)) for method, path, handler in module.ROUTES)
