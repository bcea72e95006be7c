"""The label that starts work. Cowhand creates it once in each repository."""

from bot.forge.model import RepoId, Thread
from bot.forge.protocol import Forge
from bot.outbox.jobs import Attempt, Job, Jobs
from bot.outbox.pacing import Pacer, Write
from cowhand.config.settings import Settings

LABEL = "cowhand"


def is_our_label(name: str | None) -> bool:
    return name is not None and name.strip().lower() == LABEL


def has_label(thread: Thread) -> bool:
    return any(map(is_our_label, thread.labels))


class CreateLabel(Write, kind="label"):
    lasting = True  # a team that deletes the label does not get it back


class Survey(Job, kind="survey"):
    """For installations made while no bot was running."""


class Labeller:
    def __init__(self, settings: Settings, forge: Forge, jobs: Jobs, pacer: Pacer) -> None:
        self._settings = settings
        self._forge = forge
        self._jobs = jobs
        self._pacer = pacer

    async def survey(self, _: Survey, attempt: Attempt) -> None:
        for installation in await self._forge.installations():
            await self.label_everything(installation)

    async def label_everything(self, installation: int) -> None:
        for repository in await self._forge.repositories(installation):
            if repository.is_served(self._settings):
                where = RepoId(installation=installation, repository=repository.id)
                await self._jobs.add(f"label/{where.key}", CreateLabel(**dict(where), urgent=False))

    async def create(self, job: CreateLabel, attempt: Attempt) -> None:
        repo = self._forge.repo(job.where)
        if not await repo.has_label(LABEL):
            await self._pacer.take_turn(attempt, job.installation, job.urgent)
            await repo.create_label(LABEL, "a0522d", "Have Cowhand work on this")
