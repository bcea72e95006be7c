"""Logs a push that reached GitHub just before its bot died. Git would not send it again: it is up to date."""

import time

from sqlalchemy import Connection

from bot.jobs import Attempt, Job, Later
from bot.pulls import watch
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.store.log import Session, append, read_session

LONGEST_PUSH_SECONDS = 900


async def expect_landing(bot: Bot, session: Session, repository: Repository, commit: str) -> None:
    """Call before the push is forwarded."""
    if repository.id is not None:
        push = e.Push(repository=repository.name, commit=commit, time=time.time())
        job = Landing(session=session.id, repository=repository, branch=session.state.grant.branch, push=push)
        await bot.jobs.put(f"{session.id}/landing/{repository.name}/{commit}", job, bot.settings.lease_seconds)


class Landing(Job, kind="landing"):
    session: str
    repository: Repository
    branch: str
    push: e.Push

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        if self._is_overtaken(await bot.log.get_session(self.session)):
            return
        tip = await bot.github.of(self.repository).find(f"git/ref/heads/{self.branch}")
        if tip and tip["object"]["sha"] == self.push.commit:
            await bot.database.write(self._log)
        elif (waited := time.time() - self.push.time) < LONGEST_PUSH_SECONDS:
            raise Later(waited)

    def _is_overtaken(self, session: Session) -> bool:
        """This push, or a later one, is in the log."""
        logged = session.state.pushes.get(self.push.repository)
        return logged is not None and logged.time >= self.push.time

    def _log(self, connection: Connection) -> None:
        push = self.push
        if not self._is_overtaken(read_session(connection, self.session, lock=True)):
            append(connection, self.session, [e.Pushed(push=push)], key=f"push:{push.repository}:{push.commit}")
            watch(connection, self.session, push.repository)
