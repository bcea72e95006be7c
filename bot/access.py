"""Who may instruct the bot, and where."""

import asyncio
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import quote

from bot.github.app import Repo
from bot.github.errors import Refused
from bot.github.payloads import User
from cowhand.config.settings import Settings

LOOKUPS_AT_ONCE = 20


def serves(full_name: str, settings: Settings) -> bool:
    name, owners, repositories = full_name.lower(), settings.allowed_owners, settings.allowed_repositories
    return (not owners or name.partition("/")[0] in map(str.lower, owners)) and (
        not repositories or any(fnmatchcase(name, pattern.lower()) for pattern in repositories)
    )


async def permission(repo: Repo, login: str) -> str:
    """A payload's author_association is no guide: it hides an organisation's private members."""
    answer = await repo.find(f"collaborators/{login}/permission")
    repo.app.permissions[repo.id, login] = found = answer["permission"] if answer else "none"
    return str(found)


def can_write(level: str | None) -> bool:
    return level in ("admin", "write")


def was_lately_refused(repo: Repo, user: User) -> bool:
    return not can_write(repo.app.permissions.get((repo.id, user.login), "write"))


async def may_instruct(repo: Repo, user: User) -> bool:
    if not user.is_person:
        return False
    teams = repo.app.settings.allowed_teams
    level, *memberships = await asyncio.gather(
        permission(repo, user.login), *(_is_member(repo, team, user.login) for team in teams)
    )
    return can_write(str(level)) and (not teams or any(memberships))


async def writers_among(repo: Repo, users: Iterable[User]) -> set[str]:
    """For telling writers' comments from outsiders'. An answer may be a minute old."""
    room = asyncio.Semaphore(LOOKUPS_AT_ONCE)

    async def level(login: str) -> str:
        async with room:
            return repo.app.permissions.get((repo.id, login)) or await permission(repo, login)

    logins = list({user.login for user in users if user.is_person})
    levels = await asyncio.gather(*map(level, logins))
    return {login for login, each in zip(logins, levels, strict=True) if can_write(each)}


async def _is_member(repo: Repo, team: str, login: str) -> bool:
    organisation, _, slug = team.removeprefix("@").rpartition("/")
    organisation = organisation or (await repo.name()).partition("/")[0]
    try:
        membership = await repo.api.getitem(quote(f"/orgs/{organisation}/teams/{slug}/memberships/{login}"))
    except Refused:
        return False
    return bool(membership["state"] == "active")
