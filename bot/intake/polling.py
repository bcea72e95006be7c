"""With no public URL, the bot asks the forge what has happened, and makes the news itself.

It goes through the same door as a webhook's, and a request is known by its own id, so one that comes both ways
runs once.
"""

from bot.access.people import People
from bot.forge.errors import Refused
from bot.forge.model import RepoId, RepositoryInfo
from bot.forge.news import AccessNews
from bot.forge.protocol import Forge
from bot.intake.deliveries import Inbox, ask_for_looks, delivery_key
from bot.intake.history import Reader
from bot.intake.trigger import sessions_of
from bot.outbox import jobs
from bot.outbox.jobs import Attempt, Job
from cowhand.config.settings import Settings
from cowhand.events import Json, Pull
from cowhand.store.log import Log, watchers
from cowhand.telemetry import record_error

FIRST_LOOK_BACK = 600
OVERLAP = 5  # the forge's times are whole seconds, and its lists can lag
FULL_ROUND_SECONDS = 300
REQUESTS_A_MINUTE = 400  # GitHub's secondary limit is 900
REQUESTS_A_THREAD = 3
REQUESTS_A_LOOK = 5
RESERVE = 0.25  # of the hourly limit, kept for the work itself


class Poll(Job, kind="poll"):
    lasting = True
    installation: int


class Poller:
    def __init__(self, settings: Settings, forge: Forge, log: Log, people: People, inbox: Inbox) -> None:
        self._settings = settings
        self._forge = forge
        self._log = log
        self._people = people
        self._inbox = inbox

    async def poll(self, job: Poll, attempt: Attempt) -> Json | None:
        """All its times are the forge's, so that no clock of ours can make it skip anything."""
        now, last = self._forge.now(), attempt.result
        if now < last.get("not_before", 0):
            return None
        is_full = now > last.get("full_at", 0) + FULL_ROUND_SECONDS
        repositories = [
            each for each in await self._forge.repositories(job.installation) if each.is_served(self._settings)
        ]
        await self._compare(job.installation, repositories, last)
        cursors = {
            str(each.id): last.get("cursors", {}).get(str(each.id), now - FIRST_LOOK_BACK) for each in repositories
        }
        requests, pause = 0, 0.0
        for repository in repositories:
            where = RepoId(installation=job.installation, repository=repository.id)
            reader = Reader(self._forge.repo(where), repository, self._people, await self._forge.slug())
            was_pushed = (repository.pushed_at or 0) > last.get("at", 0) - 60
            try:
                cursors[str(repository.id)], changed = await self._threads(reader, cursors[str(repository.id)])
                looks = await self._pull_requests(where, changed, all_of_them=is_full or was_pushed)
                requests += 1 + len(changed) * REQUESTS_A_THREAD + looks * REQUESTS_A_LOOK
            except Refused as refusal:  # the other repositories still get their turn
                record_error("github", refusal)
            if (quota := reader.repo.quota()) and quota.share_left < RESERVE:
                pause = quota.resets_at - now
                break
        return {
            "at": now,
            "cursors": cursors,
            "repositories": sorted(each.id for each in repositories),
            "private": [each.id for each in repositories if each.private],
            "full_at": now if is_full else last["full_at"],
            "not_before": now + max(pause, requests * 60 / REQUESTS_A_MINUTE),
        }

    async def _compare(self, installation: int, repositories: list[RepositoryInfo], last: Json) -> None:
        """Makes news of the repositories that have come, gone or been made public since the last round."""
        ids, before = {each.id for each in repositories}, set(last.get("repositories", ()))
        prefix = f"poll/{installation}/{last.get('at', 0)}"
        if ids != before:
            gone = sorted(before - ids)
            news = AccessNews(installation=installation, repositories=gone, ending="the App lost this repository")
            await self._inbox.accept(f"{prefix}/changed", news)
        if opened := [each.id for each in repositories if not each.private and each.id in last.get("private", ())]:
            news = AccessNews(installation=installation, repositories=opened, ending="the repository was made public")
            await self._inbox.accept(f"{prefix}/public", news)

    async def _threads(self, reader: Reader, cursor: float) -> tuple[float, set[int]]:
        """Returns the time from which the next round has to look, and the threads that changed."""
        where, threads = reader.repo.id, await reader.repo.threads_changed_since(cursor)
        for thread in reversed(threads):
            has_session = bool(await sessions_of(self._log, where, thread.number))
            for happened in await reader.since(thread, cursor, has_session):
                name = f"poll/{where.repository}/{thread.number}/{happened.name}"
                if not await self._was_delivered(name):
                    await self._inbox.accept(name, await reader.as_news(thread, happened))
        newest = threads[0].updated_at if threads else cursor
        # Once the newest change is well in the past, nothing more can turn up with its time.
        is_settled = threads and newest < self._forge.now() - 60
        return max(cursor, newest + 1 if is_settled else newest - OVERLAP), {each.number for each in threads}

    async def _was_delivered(self, name: str) -> bool:
        return await self._log.database.read(lambda c: jobs.exists(c, delivery_key(name)))

    async def _pull_requests(self, where: RepoId, changed: set[int], all_of_them: bool) -> int:
        """Returns how many looks it asked for."""

        def is_due(pull: Pull) -> bool:
            return all_of_them or pull.waiting_for == "checks" or pull.number in changed

        found = await self._log.database.read(lambda c: watchers(c, where.key))
        if due := [each for each in found if any(map(is_due, each.state.pulls.values()))]:
            await self._log.database.write(lambda c: ask_for_looks(c, where, due, is_due))
        return len(due)
