"""Signing in: with GitHub, or as the operator by a one-time link."""

import base64
import hashlib
import hmac
import re
import secrets
from dataclasses import asdict, dataclass
from urllib.parse import urlencode

import aiohttp
from aiohttp import web

from bot.github.client import Client
from bot.github.errors import Refused, Unavailable
from bot.github.tokens import Token
from bot.pages.render import page, redirect
from bot.pages.tickets import SECONDS, Purpose, Tickets
from bot.runtime import Bot
from cowhand.config.settings import Settings, load_settings
from cowhand.store.database import Database

OWN_PATH = re.compile(r"/(?![/\\])[!-~]{0,1000}")


@dataclass(frozen=True)
class Viewer:
    login: str | None  # None: the operator
    form_token: str

    @property
    def name(self) -> str:
        return self.login or "the operator"  # which no account can be called


async def operator_link(database: Database, base_url: str, settings: Settings | None = None) -> str:
    token = await Tickets(settings or load_settings(), database).issue("link")
    return f"{base_url.rstrip('/')}/auth/link?token={token}"


def is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class SignIn:
    def __init__(self, bot: Bot) -> None:
        self._bot, self._settings, self._tickets = bot, bot.settings, Tickets(bot.settings, bot.database)
        self._public_url = (bot.settings.public_url or "").rstrip("/")
        self._is_secure = self._public_url.startswith("https:")
        self._has_github = bool(bot.settings.client_id and bot.settings.client_secret)

    def routes(self) -> list[web.RouteDef]:
        steps = {"link": self._by_link, "github": self._to_github, "callback": self._from_github}
        return [web.get(f"/auth/{name}", step, allow_head=False) for name, step in steps.items()]

    async def viewer(self, request: web.Request) -> Viewer | None:
        content = await self._tickets.read("sign-in", self._cookie(request, "sign-in"))
        return Viewer(**content) if content else None

    async def sign_out(self, request: web.Request) -> web.Response:
        await self._tickets.use_up("sign-in", self._cookie(request, "sign-in"))
        return self._with_cookie(redirect("/"), "sign-in", "")

    def invitation(self, problem: str = "", then: str = "/", status: int = 401) -> web.Response:
        github = self._has_github and f"{self._public_url}/auth/github?{urlencode({'then': then})}"
        return page("sign_in", status, github=github, problem=problem)

    async def _by_link(self, request: web.Request) -> web.Response:
        if not await self._tickets.use_up("link", request.query.get("token", "")):
            return self.invitation("That link has been used, or is more than ten minutes old.")
        return await self._admit(None, "/")

    async def _to_github(self, request: web.Request) -> web.Response:
        if not self._has_github:
            return self.invitation()
        then = request.query.get("then", "")
        state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        query = {
            "client_id": self._settings.client_id,
            "redirect_uri": self._callback(request),
            "state": state,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"="),
            "code_challenge_method": "S256",
        }
        then = then if OWN_PATH.fullmatch(then) else "/"
        attempt = self._tickets.seal("attempt", state=state, verifier=verifier, then=then)
        onward = redirect(f"{self._settings.github_url}/login/oauth/authorize?{urlencode(query)}")
        return self._with_cookie(onward, "attempt", attempt)

    async def _from_github(self, request: web.Request) -> web.Response:
        attempt = self._tickets.unseal("attempt", self._cookie(request, "attempt"))
        if not attempt or not is_same(request.query.get("state", ""), attempt["state"]):
            return self.invitation("That sign-in did not start in this browser, or took too long.")
        if "code" not in request.query:
            return self.invitation("The sign-in was cancelled on GitHub.", attempt["then"])
        try:
            login = await self._identify(request, attempt["verifier"])
        except Refused as refusal:
            return self.invitation(str(refusal), attempt["then"])
        except (Unavailable, aiohttp.ClientError, TimeoutError, ValueError):
            return self.invitation("GitHub did not answer. Try again.", attempt["then"], 503)
        return self._with_cookie(await self._admit(login, attempt["then"]), "attempt", "")

    async def _identify(self, request: web.Request, verifier: str) -> str:
        """The person's token is used for this alone, and is not kept."""
        settings, http = self._settings, self._bot.github.http
        assert settings.client_secret
        fields = {
            "client_id": settings.client_id,
            "client_secret": settings.client_secret.get_secret_value(),
            "code": request.query["code"],
            "redirect_uri": self._callback(request),
            "code_verifier": verifier,
        }
        address = f"{settings.github_url}/login/oauth/access_token"
        async with http.post(address, data=fields, headers={"Accept": "application/json"}) as response:
            answer = await response.json()
        if "access_token" not in answer:
            raise Refused(401, str(answer.get("error")))

        async def credential(_: bool) -> Token:
            return Token(answer["access_token"])

        return str((await Client(http, settings.api_url, credential).getitem("/user"))["login"])

    async def _admit(self, login: str | None, then: str) -> web.Response:
        ticket = await self._tickets.issue("sign-in", **asdict(Viewer(login, secrets.token_urlsafe(24))))
        return self._with_cookie(redirect(then), "sign-in", ticket)

    def _callback(self, request: web.Request) -> str:
        return f"{self._public_url or f'{request.scheme}://{request.host}'}/auth/callback"

    def _cookie_name(self, purpose: Purpose) -> str:
        return f"{'__Host-' * self._is_secure}cowhand-{purpose}"  # the prefix keeps a sibling domain from setting it

    def _cookie(self, request: web.Request, purpose: Purpose) -> str:
        return request.cookies.get(self._cookie_name(purpose), "")

    def _with_cookie(self, response: web.Response, purpose: Purpose, value: str) -> web.Response:
        name, seconds = self._cookie_name(purpose), SECONDS[purpose] if value else 0
        response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="Lax", secure=self._is_secure)
        return response
