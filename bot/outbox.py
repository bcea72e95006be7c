"""Every write to GitHub's API is a job of this kind: stored first, paced, and safe to run again."""

import hashlib
import random
import time
from typing import ClassVar

from sqlalchemy import Connection, select, update

from bot.github.app import Repo
from bot.github.errors import Refused
from bot.jobs import Attempt, Job, Later, hold
from bot.runtime import Bot
from bot.text.outgoing import fit
from cowhand.events import Json
from cowhand.store.database import upsert
from cowhand.store.schema import paces

LONGEST_BODY = 65_000
# One write a second, with room for a burst that still keeps within GitHub's 80 a minute. What can wait
# gets little of that room, so that it never holds up a reaction or a result.
URGENT_BURST, PATIENT_BURST = 18, 6


def take_turn(connection: Connection, name: str, interval: float, burst: int) -> float:
    """Returns 0 if one more act fits the rate, and otherwise the seconds until it would."""
    now, this = time.time(), paces.c.name == name
    connection.execute(upsert(connection, paces).on_conflict_do_nothing(), {"name": name, "busy_until": now})
    busy_until = max(now, connection.scalar(select(paces.c.busy_until).where(this).with_for_update()) or 0)
    if (wait := busy_until - now - interval * (burst - 1)) > 0:
        return wait
    connection.execute(update(paces).where(this).values(busy_until=busy_until + interval))
    return 0


def marked(body: str, key: str) -> str:
    return f"{fit(body, LONGEST_BODY)}\n\n{marker(key)}"


def marker(key: str) -> str:
    return f"<!-- cowhand:{hashlib.sha256(key.encode()).hexdigest()[:20]} -->"


async def find_marked(repo: Repo, path: str, key: str) -> Json | None:
    """Anyone can type a marker, so it counts only in the App's own posts."""
    login = await repo.app.login()
    async for item in repo.each(path):
        if (item["user"] or {}).get("login") == login and (item["body"] or "").endswith(marker(key)):
            return dict(item)
    return None


class Write(Job):
    installation: int
    repository: int
    urgent: bool = True

    async def run(self, bot: Bot, attempt: Attempt) -> Json | None:
        repo = bot.github.repo(self.installation, self.repository)
        if not await self.is_needed(repo, attempt):
            return None
        name, burst = f"installation {self.installation}", URGENT_BURST if self.urgent else PATIENT_BURST

        def get_leave(connection: Connection) -> float:
            hold(connection, attempt, bot.settings.lease_seconds)
            return take_turn(connection, name, 1, burst)

        if wait := await bot.database.write(get_leave):
            raise Later(wait + random.uniform(0, 0.5 if self.urgent else 5))
        return await self.write(bot, repo, attempt)

    async def is_needed(self, repo: Repo, attempt: Attempt) -> bool:
        return True

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> Json | None:
        raise NotImplementedError


class React(Write, kind="react"):
    subject: str  # such as issues/comments/7

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> None:
        await repo.post(f"{self.subject}/reactions", content="eyes")


class Comment(Write, kind="comment"):
    """One comment for each key: putting the job again edits it."""

    lasting: ClassVar[bool] = True
    thread: int
    body: str
    edit_only: bool = False

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.body.encode()).hexdigest()[:20]

    async def is_needed(self, repo: Repo, attempt: Attempt) -> bool:
        if attempt.is_retry:
            return True
        return attempt.result.get("digest") != self._digest and ("id" in attempt.result or not self.edit_only)

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> Json | None:
        comments, body = f"issues/{self.thread}/comments", marked(self.body, attempt.key)
        known: Json | None = attempt.result if "id" in attempt.result else None
        posted = await self._edit(repo, known, body)
        if not posted and attempt.is_retry:
            posted = await self._edit(repo, await find_marked(repo, comments, attempt.key), body)
        if not posted and self.edit_only:
            return None
        posted = posted or await repo.post(comments, body=body)
        return {"id": posted["id"], "digest": self._digest, "updated_at": posted["updated_at"]}

    async def _edit(self, repo: Repo, comment: Json | None, body: str) -> Json | None:
        try:
            return await repo.patch(f"issues/comments/{comment['id']}", body=body) if comment else None
        except Refused as refusal:
            if refusal.status_code == 404:  # somebody deleted it
                return None
            raise
