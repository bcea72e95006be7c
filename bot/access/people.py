"""Who may instruct the bot."""

import asyncio
from collections.abc import Iterable

from cachetools import LRUCache

from bot.forge.model import Permission, User
from bot.forge.protocol import Repo
from cowhand.clock import Clock

LOOKUPS_AT_ONCE = 20
FRESH_SECONDS = 60


class People:
    def __init__(self, teams: list[str], clock: Clock) -> None:
        self._teams = teams
        self._clock = clock
        self._seen: LRUCache[tuple[int, str], tuple[Permission, float]] = LRUCache(10_000)

    async def permission(self, repo: Repo, login: str) -> Permission:
        found = await repo.permission(login)
        self._seen[repo.id.repository, login] = found, self._clock()
        return found

    def last_known(self, repo: Repo, login: str, within: float = float("inf")) -> Permission | None:
        found, at = self._seen.get((repo.id.repository, login), (None, 0))
        return found if self._clock() - at < within else None

    def was_lately_refused(self, repo: Repo, user: User) -> bool:
        return self.last_known(repo, user.login, FRESH_SECONDS) in ("read", "none")

    async def may_instruct(self, repo: Repo, user: User) -> bool:
        if not user.is_person:
            return False
        permission, memberships = await asyncio.gather(
            self.permission(repo, user.login),
            asyncio.gather(*(repo.is_team_member(team, user.login) for team in self._teams)),
        )
        return permission == "write" and (not self._teams or any(memberships))

    async def writers_among(self, repo: Repo, users: Iterable[User]) -> set[str]:
        """For telling writers' comments from outsiders'. An answer may be a minute old."""
        room = asyncio.Semaphore(LOOKUPS_AT_ONCE)

        async def permission(login: str) -> Permission:
            async with room:
                return self.last_known(repo, login, FRESH_SECONDS) or await self.permission(repo, login)

        logins = list({user.login for user in users if user.is_person})
        found = await asyncio.gather(*map(permission, logins))
        return {login for login, each in zip(logins, found, strict=True) if each == "write"}
