"""Installations and repositories come, go and change their names."""

from contextlib import suppress

from sqlalchemy import select

from bot.access import serves
from bot.github import payloads
from bot.github.app import Repo
from bot.github.errors import Refused
from bot.jobs import Attempt, Job
from bot.outbox import Write
from bot.runtime import Bot
from bot.triggers.delivery import Delivery
from bot.triggers.issues import LABEL
from bot.triggers.stopping import interrupt
from cowhand.events import Json
from cowhand.store.schema import sessions


class CreateLabel(Write, kind="label"):
    lasting = True  # a team that deletes the label does not get it back

    async def is_needed(self, repo: Repo, attempt: Attempt) -> bool:
        return await repo.find(f"labels/{LABEL}") is None

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> None:
        await repo.post("labels", name=LABEL, color="a0522d", description="Have Cowhand work on this")


async def repositories_of(bot: Bot, installation: int) -> list[payloads.Repository]:
    client, found = bot.github.client(installation, None, "list"), []
    with suppress(Refused):  # suspended, or gone
        async for each in client.getiter("/installation/repositories?per_page=100", iterable_key="repositories"):
            found.append(payloads.Repository(**each))
    return [each for each in found if serves(each.full_name, bot.settings) and not each.archived]


async def installations(bot: Bot) -> list[Json]:
    return [each async for each in bot.github.api.getiter("/app/installations?per_page=100")]


async def label_everything(bot: Bot, installation: int) -> None:
    for repository in await repositories_of(bot, installation):
        job = CreateLabel(installation=installation, repository=repository.id, urgent=False)
        await bot.jobs.add(f"label/{installation}/{repository.id}", job)


class Survey(Job, kind="survey"):
    """For installations made while no bot was running."""

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        for installation in await installations(bot):
            await label_everything(bot, installation["id"])


async def _stop_sessions(bot: Bot, pattern: str, reason: str, waiting_too: bool = False) -> None:
    query = select(sessions.c.id).where(sessions.c.repository.like(pattern))
    query = query if waiting_too else query.where(sessions.c.wake_at.is_not(None))
    for session_id in await bot.database.read(lambda c: c.scalars(query).all()):
        await interrupt(bot, session_id, reason)


class InstallationChanged(Delivery, kind="installation"):
    actions = ("created", "deleted", "suspend", "unsuspend", "new_permissions_accepted", "added", "removed")
    repositories_removed: list[payloads.Identified] = []

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        installation = self.installation.id
        bot.github.forget(installation)
        if self.action in ("deleted", "suspend"):
            return await _stop_sessions(bot, f"{installation}/%", "the App was removed or suspended")
        for repository in self.repositories_removed:
            await _stop_sessions(bot, f"{installation}/{repository.id}", "the App lost this repository")
        await label_everything(bot, installation)


class RepositoryChanged(Delivery, kind="repository"):
    actions = ("created", "renamed", "transferred", "archived", "unarchived", "deleted", "publicized")
    repository: payloads.Identified

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        bot.github.forget(self.installation.id)
        if self.action == "publicized":  # no check may wake a session that was granted private repositories
            await _stop_sessions(bot, f"%/{self.repository.id}", "the repository was made public", waiting_too=True)
        if self.action in ("transferred", "archived", "deleted"):
            await _stop_sessions(bot, f"%/{self.repository.id}", f"the repository was {self.action}")
        if self.action in ("created", "transferred", "unarchived"):
            await label_everything(bot, self.installation.id)
