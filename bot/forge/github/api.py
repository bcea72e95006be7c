"""One repository's API. Paths are relative to /repos/OWNER/NAME."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, urlencode

from bot.forge.errors import Refused
from bot.forge.github.answers import PAGE
from bot.forge.github.app import GitHubApp
from bot.forge.model import RepoId


class RepoApi:
    def __init__(self, app: GitHubApp, where: RepoId) -> None:
        self.app = app
        self.id = where
        self.client = app.client(where.installation, where.repository)

    async def name(self) -> str:
        return str((await self.app.token(self.id.installation, self.id.repository)).repository["full_name"])

    async def url(self, path: str, **query: object) -> str:
        address = f"/repos/{await self.name()}/{quote(path)}".rstrip("/")
        return f"{address}?{urlencode(query)}" if query else address

    async def get(self, path: str = "", **query: object) -> Any:
        return await self.client.getitem(await self.url(path, **query))

    async def find(self, path: str, **query: object) -> Any:
        try:
            return await self.get(path, **query)
        except Refused as refusal:
            if refusal.status_code in (404, 410):  # a deleted issue is 410
                return None
            raise

    async def each(self, path: str, key: str | None = None, **query: object) -> AsyncIterator[Any]:
        async for item in self.client.getiter(await self.url(path, per_page=PAGE, **query), iterable_key=key):
            yield item

    async def all(self, path: str, key: str | None = None, **query: object) -> list[Any]:
        return [item async for item in self.each(path, key, **query)]

    async def post(self, path: str, /, **data: Any) -> Any:
        return await self.client.post(await self.url(path), data=data)

    async def patch(self, path: str, /, **data: Any) -> Any:
        return await self.client.patch(await self.url(path), data=data)

    async def rules(self, branch: str) -> list[Any]:
        """Those that rulesets have for this branch."""
        try:
            return await self.all(f"rules/branches/{branch}")
        except Refused:  # the plan, or this version of GitHub Enterprise, has no rulesets
            return []

    async def query(self, query: str, **variables: Any) -> Any:
        if "$owner" in query:
            variables["owner"], variables["name"] = (await self.name()).split("/")
        return await self.client.query(self.app.settings.graphql_url, query, **variables)
