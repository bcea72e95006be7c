"""Tasks that a repository's config schedules. Each opens its own issue, once, however many bots there are."""

import hashlib
import time
from datetime import UTC, datetime

from cronsim import CronSim

from bot.github import payloads
from bot.github.app import Repo
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.jobs import Attempt, Job
from bot.outbox import Write, marked, marker
from bot.repository_files import read_config
from bot.runtime import Bot
from bot.text.outgoing import defuse
from bot.triggers.call import Call, Place
from bot.triggers.installations import repositories_of
from bot.triggers.requests import Request
from cowhand.config.repository import ConfigError, Task
from cowhand.events import Json

FIRST_LOOK_BACK = 300
LATEST_START = 86400  # a run that was missed for longer is skipped


def last_due(cron: str, now: float) -> float:
    latest = next(CronSim(cron, datetime.fromtimestamp(now + 1, UTC), reverse=True), None)
    return latest.timestamp() if latest else 0


class Timetable(Job, kind="timetable"):
    """Reads a repository's config again only after a push to it, or to its owner's `.github`."""

    lasting = True
    installation: int

    async def run(self, bot: Bot, attempt: Attempt) -> Json:
        now, known, found = time.time(), attempt.result.get("repositories", {}), dict[str, Json]()
        since = max(attempt.result.get("at", now - FIRST_LOOK_BACK), now - LATEST_START)
        repositories = await repositories_of(bot, self.installation)
        shared = [each.pushed_at for each in repositories if each.full_name.endswith("/.github")]
        for repository in repositories:
            repo, earlier = bot.github.repo(self.installation, repository.id), known.get(str(repository.id))
            pushed = max((each.timestamp() for each in (repository.pushed_at, *shared) if each), default=now)
            is_stale = not earlier or pushed > earlier["read_at"] - 60
            entry = found[str(repository.id)] = {"read_at": now, "tasks": await _tasks(repo)} if is_stale else earlier
            for task in map(Task.model_validate, entry["tasks"]):
                if (due := last_due(task.cron, now)) > since:
                    name = hashlib.sha256(task.model_dump_json().encode()).hexdigest()[:12]
                    title = task.title or " ".join(task.prompt.split())[:80]
                    job = OpenOwnIssue(**repo.address, title=title, prompt=task.prompt, urgent=False)
                    await bot.jobs.add(f"scheduled/{repository.id}/{name}/{due:.0f}", job)
        return {"at": now, "repositories": found}


async def _tasks(repo: Repo) -> list[Json]:
    try:
        return [task.model_dump() for task in (await read_config(repo)).schedule]
    except (ConfigError, Refused):  # explained to whoever next calls the bot
        return []


class OpenOwnIssue(Write, kind="own-issue"):
    title: str
    prompt: str

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> Json:
        found = await self._opened_already(repo, attempt.key) if attempt.is_retry else None
        body = marked(defuse(self.prompt), attempt.key)
        issue = payloads.Issue(**found or await repo.post("issues", title=self.title[:250], body=body))
        place, repository = Place(self.installation, self.repository, issue.number), await repo.get()
        call = Call(place, payloads.Repository(**repository), issue, issue.user, "opened", issue.created_at.timestamp())
        await Request(bot, repo, call, await place.sessions(bot), None).send(self.prompt)
        return {"number": issue.number}

    async def _opened_already(self, repo: Repo, key: str) -> Json | None:
        login = await repo.app.login()
        async for issue in repo.each("issues", state="all", creator=login):
            if issue["user"]["login"] == login and (issue["body"] or "").endswith(marker(key)):
                return dict(issue)
            if timestamp(issue["created_at"]) < time.time() - 2 * LATEST_START:
                break
        return None
