"""The App's identity, and installation tokens narrowed to one repository and one purpose."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from functools import partial
from typing import Any, Literal, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import jwt
from cachetools import LRUCache, TTLCache
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bot.github.client import PAGE, Answers, Client, Limit
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.github.tokens import Token
from cowhand.config.grant import Repository
from cowhand.config.settings import Settings
from cowhand.errors import Misconfigured
from cowhand.events import Author

T = TypeVar("T")
Purpose = Literal["api", "read", "push", "list"]
PERMISSIONS: dict[Purpose, dict[str, str] | None] = {
    "api": None,
    "read": {"contents": "read"},
    "push": {"contents": "write", "workflows": "write"},
    "list": {"metadata": "read"},
}
SPARE_SECONDS = 300  # a token must outlast the clone or push that it is fetched for


class GitHubApp:
    def __init__(self, settings: Settings, http: aiohttp.ClientSession) -> None:
        settings.require("app_id", "private_key_file", "webhook_secret")
        self.settings, self.http = settings, http
        try:
            key = load_pem_private_key(settings.private_key_file.read_bytes(), None)  # type: ignore[union-attr]
            if not isinstance(key, RSAPrivateKey):
                raise ValueError("not an RSA key")
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not the App's PEM key"
            raise Misconfigured(f"COWHAND_PRIVATE_KEY_FILE cannot be used: {cause}.") from None
        self._key, self._jwt = key, Token("")
        self.api = Client(http, settings.api_url, self._sign)
        self._shared: TTLCache[Hashable, asyncio.Task[Any]] = TTLCache(10_000, 3600)
        self._installations: LRUCache[int, tuple[Limit, Answers]] = LRUCache(200)
        self.permissions: TTLCache[tuple[int, str], str] = TTLCache(10_000, 60)  # by repository and login
        self._absent: TTLCache[Hashable, bool] = TTLCache(10_000, 300)

    async def slug(self) -> str:
        return str((await self._once("app", lambda: self.api.getitem("/app")))["slug"])

    async def login(self) -> str:
        return f"{await self.slug()}[bot]"

    async def author(self, repo: "Repo") -> Author:
        login = await self.login()
        user = await self._once("user", lambda: repo.api.getitem(f"/users/{quote(login)}"))
        host = urlsplit(self.settings.github_url).hostname
        return Author(name=login, email=f"{user['id']}+{login}@users.noreply.{host}")

    def repo(self, installation: int, repository: int) -> "Repo":
        return Repo(self, installation, repository)

    def of(self, repository: Repository) -> "Repo":
        assert repository.installation and repository.id
        return self.repo(repository.installation, repository.id)

    async def sibling(self, installation: int, name: str) -> "Repo | None":
        """Another repository of the same owner, if the App is installed on it."""
        absent = self._absent  # a refusal that `forget` overtakes is not kept
        if (installation, name) in absent:
            return None
        try:
            return self.repo(installation, (await self.token(installation, name)).repository["id"])
        except Refused:
            absent[installation, name] = True
            return None

    def client(self, installation: int, repository: int | None, purpose: Purpose = "api") -> Client:
        credential = partial(self.token, installation, repository, purpose)
        limit, cache = self._installations.setdefault(installation, (Limit(), Answers(1000)))
        return Client(self.http, self.settings.api_url, credential, limit, cache)

    async def token(
        self, installation: int, repository: int | str | None, purpose: Purpose = "api", anew: bool = False
    ) -> Token:
        key = (installation, repository, purpose)
        minted = self._shared.get(key)
        known = minted.result() if minted and minted.done() else None
        if known and ((anew and not known.is_new) or known.expires < time.time()):
            del self._shared[key]
        return await self._once(key, lambda: self._mint(installation, repository, purpose))

    def forget(self, installation: int) -> None:
        """Its repositories, their names or its permissions have changed."""
        self._absent = TTLCache(self._absent.maxsize, self._absent.ttl)
        for key in [key for key in self._shared if isinstance(key, tuple) and key[0] == installation]:
            del self._shared[key]

    async def _mint(self, installation: int, repository: int | str | None, purpose: Purpose) -> Token:
        request: dict[str, Any] = {}
        if repository is not None:
            request["repository_ids" if isinstance(repository, int) else "repositories"] = [repository]
        if permissions := PERMISSIONS[purpose]:
            request["permissions"] = permissions
        answer = await self.api.post(f"/app/installations/{installation}/access_tokens", data=request)
        expires = timestamp(answer["expires_at"]) - SPARE_SECONDS
        return Token(answer["token"], expires, (answer.get("repositories") or [{}])[0], minted=time.time())

    async def _sign(self, was_refused: bool) -> Token:
        if was_refused or self._jwt.expires < time.time():
            now = int(time.time())
            claims = {"iat": now - 60, "exp": now + 480, "iss": self.settings.app_id}
            self._jwt = Token(jwt.encode(claims, self._key, "RS256"), now + 300)
        return self._jwt

    async def _once(self, key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
        """Callers share one request and its answer, but not a failure."""

        async def share() -> T:
            try:
                return await fetch()
            except BaseException:
                self._shared.pop(key, None)
                raise

        if key not in self._shared:
            self._shared[key] = task = asyncio.create_task(share())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        result: T = await asyncio.shield(self._shared[key])
        return result


class Repo:
    """One repository's API. Paths are relative to /repos/OWNER/NAME."""

    def __init__(self, app: GitHubApp, installation: int, repository: int) -> None:
        self.app, self.installation, self.id = app, installation, repository
        self.api = app.client(installation, repository)
        self.address: dict[str, Any] = {"installation": installation, "repository": repository}  # for a job

    async def name(self) -> str:
        return str((await self.app.token(self.installation, self.id)).repository["full_name"])

    async def url(self, path: str, **query: object) -> str:
        address = f"/repos/{await self.name()}/{quote(path)}".rstrip("/")
        return f"{address}?{urlencode(query)}" if query else address

    async def get(self, path: str = "", **query: object) -> Any:
        return await self.api.getitem(await self.url(path, **query))

    async def find(self, path: str, **query: object) -> Any:
        try:
            return await self.get(path, **query)
        except Refused as refusal:
            if refusal.status_code in (404, 410):  # a deleted issue is 410
                return None
            raise

    async def each(self, path: str, key: str | None = None, **query: object) -> AsyncIterator[Any]:
        async for item in self.api.getiter(await self.url(path, per_page=PAGE, **query), iterable_key=key):
            yield item

    async def all(self, path: str, key: str | None = None, **query: object) -> list[Any]:
        return [item async for item in self.each(path, key, **query)]

    async def post(self, path: str, /, **data: Any) -> Any:
        return await self.api.post(await self.url(path), data=data)

    async def patch(self, path: str, /, **data: Any) -> Any:
        return await self.api.patch(await self.url(path), data=data)

    async def query(self, query: str, **variables: Any) -> Any:
        if "$owner" in query:
            variables["owner"], variables["name"] = (await self.name()).split("/")
        return await self.api.query(self.app.settings.graphql_url, query, **variables)
