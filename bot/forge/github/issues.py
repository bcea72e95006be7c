"""Finding, opening, labelling and closing issues."""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from bot.forge.errors import Refused
from bot.forge.github import payloads
from bot.forge.github.api import RepoApi
from bot.forge.model import ClosingReason, Found, Thread
from cowhand.events import Json

MOST_MATCHES = 15  # of issues, and as many of pull requests
NAMES_A_PLACE = re.compile(r"(?<![^\s(])-?(?:repo|org|user|owner):[^\s)]*", re.IGNORECASE)
NAMES_A_KIND = re.compile(r"(?<![^\s(])(?:is|type):(?:issue|pr|pull-request)\b", re.IGNORECASE)


class IssueVerbs(RepoApi):
    async def search(self, query: str) -> Found:
        """GitHub searches either issues or pull requests, and any public repository with any token."""
        scoped = f"repo:{await self.name()} {NAMES_A_PLACE.sub('', query)}"
        queries = [scoped] if NAMES_A_KIND.search(query) else [f"is:issue {scoped}", f"is:pull-request {scoped}"]
        urls = [f"/search/issues?{urlencode({'q': each, 'per_page': MOST_MATCHES})}" for each in queries]
        answers = await asyncio.gather(*map(self.client.getitem, urls))
        threads = await self._ours_among([item for answer in answers for item in answer["items"]])
        return Found(threads, total=sum(answer["total_count"] for answer in answers))

    async def mentioned_in(self, number: int) -> list[Thread]:
        timeline = await self.all(f"issues/{number}/timeline")
        sources = [each["source"].get("issue") for each in timeline if each.get("event") == "cross-referenced"]
        return await self._ours_among(list(filter(None, sources)))

    async def _ours_among(self, issues: list[Json]) -> list[Thread]:
        ending = f"/repos/{await self.name()}".lower()
        ours = {each["number"]: each for each in issues if each["repository_url"].lower().endswith(ending)}
        return [payloads.Issue(**each).ours() for each in ours.values()]

    async def create_issue(self, title: str, body: str, labels: Sequence[str] = ()) -> Thread:
        return payloads.Issue(**await self.post("issues", title=title, body=body, labels=list(labels))).ours()

    async def close_issue(self, number: int, reason: ClosingReason = "completed") -> None:
        await self.patch(f"issues/{number}", state="closed", state_reason=reason)

    async def labels(self) -> list[str]:
        return [each["name"] for each in await self.all("labels")]

    async def has_label(self, name: str) -> bool:
        return await self.find(f"labels/{name}") is not None

    async def create_label(self, name: str, colour: str, description: str) -> None:
        await self.post("labels", name=name, color=colour, description=description)

    async def add_labels(self, number: int, names: Sequence[str]) -> None:
        await self.post(f"issues/{number}/labels", labels=list(names))

    async def remove_label(self, number: int, name: str) -> None:
        try:
            await self.client.delete(f"{await self.url(f'issues/{number}/labels')}/{quote(name, safe='')}")
        except Refused as refusal:
            if refusal.status_code != 404:
                raise
