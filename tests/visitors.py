"""People at the dashboard, with no browser."""

import re
from contextlib import asynccontextmanager
from html import unescape

import aiohttp

from bot.web.pages import operator_link
from cowhand import events as e
from cowhand.store.log import append, create_session


async def allow_sign_in(start, **options):
    """A world whose bot has the App's client id and secret."""
    world = await start(**options)
    await world.restart(client_id=world.github.client_id, client_secret=world.github.client_secret)
    return world


async def copy_of(world, session, session_id, repositories=None, events=(), **origin):
    """Another session, which no worker takes."""
    grant = session.state.grant.model_copy(update={"repositories": repositories or session.state.grant.repositories})
    configured = e.SessionConfigured(grant=grant, config=session.state.config)
    created = session.state.origin.model_copy(update={"thread": None} | origin)

    def write(connection):
        create_session(connection, session_id, created, configured, pool="nobody")
        return events and append(connection, session_id, events)

    await world.log.database.write(write)


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def forms_of(html):
    """The hidden fields of each, by its action."""
    forms = re.findall(r'<form[^>]* action="([^"]+)"(.*?)</form>', html, re.DOTALL)
    return {action: dict(re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', body)) for action, body in forms}


def field(html, name):
    return unescape(re.search(rf'name="{name}" value="([^"]*)"', html)[1])


class Visitor:
    def __init__(self, http, url):
        self.http, self.url = http, url

    async def get(self, path, **options):
        async with self.http.get(self.url + path, **options) as answer:
            return answer.status, await answer.text()

    async def page(self, path):
        status, html = await self.get(path)
        assert status == 200, html
        return html

    async def post(self, path, /, headers=None, **fields):
        fields = fields if "token" in fields else fields | {"token": field(await self.page("/spend"), "token")}
        async with self.http.post(self.url + path, data=fields, headers=headers, allow_redirects=False) as answer:
            return answer.status, await answer.text()

    async def sign_in(self, world, login, then="/"):
        """Returns the page that it ends on."""
        async with self.http.get(f"{self.url}/auth/github", params={"then": then}) as consent:
            assert str(consent.url).startswith(world.github.url) and consent.url.query["code_challenge"]
        async with self.http.post(consent.url, data={"login": login}) as landed:
            return landed


@asynccontextmanager
async def visiting(world, login=None):
    """`login` is an account, "operator", or None for a stranger."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        visitor = Visitor(http, world.cowhand.urls[0])
        if login == "operator":
            await visitor.page(await operator_link(world.log.database, "", world.settings()))
        elif login:
            assert (await visitor.sign_in(world, login)).status == 200
        yield visitor
