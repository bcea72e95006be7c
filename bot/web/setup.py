"""First run: registers the App through GitHub's manifest flow, for whoever has the one-time link."""

import asyncio
import json
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from bot.forge.errors import Refused, Unavailable
from bot.forge.github.manifest import read_manifest
from bot.forge.github.registration import collect_keys, is_installed, manifest_for, registration_url
from bot.web.pages.render import page, redirect, static_routes
from bot.web.pages.signin import is_same
from cowhand.config.keys import store_model_key
from cowhand.config.settings import Settings, load_settings
from cowhand.diagnosis import Finding, examine
from cowhand.events import Json
from cowhand.service import cancel

COOKIE = "cowhand_setup"
Check = Callable[[Settings], Awaitable[str]]


class Setup:
    def __init__(self, settings: Settings, http: aiohttp.ClientSession, checks: dict[str, Check]) -> None:
        self.settings, self._http, self._checks = settings, http, checks
        self.link_token: str | None = secrets.token_urlsafe(24)
        self.base_url = ""
        self.finished = asyncio.Event()
        self._cookie, self._state = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._findings: dict[str, asyncio.Task[Finding]] = {}
        self._app: Json | None = None
        self._start_checks()

    def application(self) -> web.Application:
        app = web.Application()
        app.add_routes([*static_routes(), web.get("/setup", self._enter, allow_head=False)])
        steps = [
            ("GET", "/", self._show),
            ("POST", "/setup/check", self._check_again),
            ("POST", "/setup/register", self._register),
            ("GET", "/setup/registered", self._registered),
        ]
        app.add_routes(web.route(method, path, self._guarded(handler)) for method, path, handler in steps)
        return app

    async def close(self) -> None:
        await cancel(self._findings.values())

    def _start_checks(self) -> None:
        for name, check in self._checks.items():
            if name not in self._findings or (
                self._findings[name].done() and not self._findings[name].result().is_well
            ):
                self._findings[name] = asyncio.create_task(examine(name, check(self.settings)))

    def _page(self, stage: str, status: int = 200, problem: str = "", **values: object) -> web.Response:
        site = "{0.scheme}://{0.netloc}".format(urlsplit(self.settings.github_url))
        return page("setup", status, site, stage=stage, problem=problem, state=self._state, setup=self, **values)

    async def _enter(self, request: web.Request) -> web.StreamResponse:
        response = redirect("/")
        if self.link_token and is_same(request.query.get("token", ""), self.link_token):
            self.link_token = None
            response.set_cookie(COOKIE, self._cookie, httponly=True, samesite="Lax")
        return response

    def _guarded(self, handler: Handler) -> Handler:
        async def guard(request: web.Request) -> web.StreamResponse:
            fields = await request.post() if request.method == "POST" else request.query
            is_ours = request.path == "/" or is_same(str(fields.get("state", "")), self._state)
            if is_ours and is_same(request.cookies.get(COOKIE, ""), self._cookie):
                return await handler(request)
            return page("setup", 403, stage="stranger", problem="")

        return guard

    async def _show(self, request: web.Request, problem: str = "") -> web.Response:
        if self._app:
            return await self._install(self._app)
        await asyncio.wait(self._findings.values(), timeout=3)
        findings = {name: task.result() if task.done() else None for name, task in self._findings.items()}
        name = f"cowhand-{secrets.token_hex(2)}"
        permissions = read_manifest()["default_permissions"]
        return self._page(
            "start", 400 if problem else 200, problem, findings=findings, name=name, permissions=permissions
        )

    async def _check_again(self, request: web.Request) -> web.Response:
        if key := str((await request.post()).get("key", "")).strip():
            if not re.fullmatch(r"[\w.-]+", key, re.ASCII):
                return await self._show(request, "That is not an API key.")
            os.environ["ANTHROPIC_API_KEY"] = key
            store_model_key(self.settings.home, key)
        self._start_checks()
        return redirect("/")

    async def _register(self, request: web.Request) -> web.Response:
        form = {name: str(value).strip() for name, value in (await request.post()).items()}
        site = form.get("github", "") or self.settings.github_url
        address = urlsplit(site if "://" in site else f"https://{site}")
        if address.scheme not in ("http", "https") or not re.fullmatch(r"[\w.-]+(:\d+)?", address.netloc, re.ASCII):
            return await self._show(request, "GitHub's address should look like https://github.com.")
        if (site := f"{address.scheme}://{address.netloc.lower()}") != self.settings.github_url:
            self.settings = self.settings.model_copy(update={"github_url": site, "github_api_url": None})
        owner = form.get("organisation", "").rstrip("/").rpartition("/")[2].removeprefix("@")
        target = registration_url(self.settings, owner, self._state)
        manifest = manifest_for(self.settings, form.get("name") or "cowhand", self.base_url)
        return self._page("register", target=target, manifest=json.dumps(manifest), owner=owner)

    async def _registered(self, request: web.Request) -> web.Response:
        if self._app is None:
            try:
                self._app = await collect_keys(self.settings, self._http, request.query.get("code", "-"))
            except Unavailable as error:
                return await self._show(request, f"{error} Reload to try again, within the hour.")
        return redirect("/")

    async def _install(self, app: Json) -> web.Response:
        try:
            found = await is_installed(load_settings(), self._http)
        except (Refused, Unavailable) as error:
            return self._page("install", 502, str(error), app=app)
        if found:
            self.finished.set()
        return self._page("done" if found else "install", app=app)
