"""Reactions and comments. A comment's job holds what it should show, so putting the job again edits it."""

import hashlib
from typing import ClassVar

from bot.forge.model import Comment
from bot.forge.protocol import Forge, Repo
from bot.outbox.jobs import Attempt, Later, last_result
from bot.outbox.markers import find_marked, marked
from bot.outbox.pacing import Pacer, Write
from cowhand.events import Json
from cowhand.store.database import Database

ORDER_PAUSE = 0.1


class React(Write, kind="react"):
    subject: str  # the forge's reference to a thread or a comment


class ShowComment(Write, kind="comment"):
    lasting: ClassVar[bool] = True
    thread: int
    body: str
    edit_only: bool = False
    after: str | None = None  # the key of a comment that belongs above this one

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body.encode()).hexdigest()[:20]


class Commenter:
    def __init__(self, forge: Forge, database: Database, pacer: Pacer) -> None:
        self._forge = forge
        self._database = database
        self._pacer = pacer

    async def react(self, job: React, attempt: Attempt) -> None:
        await self._pacer.take_turn(attempt, job.installation)
        await self._forge.repo(job.where).acknowledge(job.subject)

    async def show(self, job: ShowComment, attempt: Attempt) -> Json | None:
        """The result says which comment it is, and when people could first read it."""
        known: int | None = attempt.result.get("id")
        is_current = attempt.result.get("digest") == job.digest or (job.edit_only and known is None)
        if is_current and not attempt.is_retry:
            return None
        if known is None and job.after and await self._is_still_to_post(job.after):
            raise Later(ORDER_PAUSE)
        await self._pacer.take_turn(attempt, job.installation, job.urgent)
        posted = await self._write(self._forge.repo(job.where), job, attempt, known)
        if posted is None:
            return None
        shown = attempt.result.get("shown") or {"at": posted.written, "comment": posted.id}
        return {"id": posted.id, "digest": job.digest, "shown": shown}

    async def _is_still_to_post(self, key: str) -> bool:
        result, is_pending = await self._database.read(lambda c: last_result(c, key))
        return is_pending and "id" not in result

    async def _write(self, repo: Repo, job: ShowComment, attempt: Attempt, known: int | None) -> Comment | None:
        body = marked(job.body, attempt.key)
        if known and (edited := await repo.edit_comment(known, body)):
            return edited
        if attempt.is_retry:
            found = find_marked(await repo.comments(job.thread), await self._forge.login(), attempt.key)
            if found and (edited := await repo.edit_comment(found.id, body)):
                return edited
        return None if job.edit_only else await repo.post_comment(job.thread, body)
