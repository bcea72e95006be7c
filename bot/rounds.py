"""What a bot does by the clock. Each is a job, so that only one of several bots does it."""

from collections.abc import Coroutine
from typing import Any

from bot.catch_up import CatchUp
from bot.jobs import Attempt, Job
from bot.polling import Poll
from bot.runtime import Bot
from bot.schedule import Timetable
from bot.triggers.installations import installations
from cowhand.service import every
from cowhand.store.erasing import erase_expired


class ForEachInstallation(Job, kind="each-installation"):
    polls: bool

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        for installation in await installations(bot):
            if not installation["suspended_at"]:
                job = (Poll if self.polls else Timetable)(installation=installation["id"])
                await bot.jobs.put(f"{job.kind}/{installation['id']}", job)


def rounds(bot: Bot) -> list[Coroutine[Any, Any, None]]:
    def repeat(seconds: float, key: str, job: Job) -> Coroutine[Any, Any, None]:
        return every(seconds, lambda: bot.jobs.put(key, job), "queue")

    settings = bot.settings
    loops = [
        repeat(settings.catch_up_seconds, "catch-up", CatchUp()),
        repeat(settings.catch_up_seconds, "timetables", ForEachInstallation(polls=False)),
    ]
    if not settings.public_url:
        loops.append(repeat(settings.poll_seconds, "polls", ForEachInstallation(polls=True)))
    if days := settings.retention_days:
        loops.append(every(3600, lambda: erase_expired(bot.database, days), "queue"))
    return loops
