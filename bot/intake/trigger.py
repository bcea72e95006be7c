"""One act by a person that may be meant for the bot, however it arrived, and the ways to answer it."""

from dataclasses import dataclass, field

from bot.forge.model import Comment, RepoId, RepositoryInfo, Thread, User
from bot.outbox.comments import React, ShowComment
from bot.outbox.jobs import Jobs
from bot.posts import post
from cowhand.events import Moment
from cowhand.store.log import Log, Session, thread_alias


@dataclass(frozen=True, kw_only=True)
class Trigger:
    where: RepoId
    repository: RepositoryInfo
    thread: Thread
    sender: User
    key: str  # names the act, so that it makes one turn
    moment: Moment
    kind: str = "comment"  # names what to ask if there is no text
    text: str = ""
    source: Comment | None = None  # the comment or review that has the text
    author: User | None = None  # of the text, which the sender may only have edited
    notes: list[Comment] = field(default_factory=list)
    commit: str | None = None  # that the sender saw, where the forge says
    red_commit: str | None = None  # whose failing checks are the matter at hand
    is_unaddressed: bool = False  # it has no mention

    @property
    def is_by_another(self) -> bool:
        return self.author not in (None, self.sender)

    def alias(self, reviewing: bool = False) -> str:
        return thread_alias(self.where.key, self.thread.number, reviewing)

    @property
    def reaction_key(self) -> str:
        return f"react/{self.alias()}/{self.key}"


async def sessions_of(log: Log, where: RepoId, number: int) -> list[Session]:
    """A thread's working session and its reviewing one, whichever exist; the one last asked first."""
    found = [await log.find_session(thread_alias(where.key, number, reviewing)) for reviewing in (False, True)]
    return sorted(filter(None, found), key=lambda session: -session.state.requested_at)


class Replies:
    """Cowhand's own short answers, each made once."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def react(self, trigger: Trigger, subject: str) -> None:
        await self._jobs.add(trigger.reaction_key, React(**dict(trigger.where), subject=subject))

    async def answer(self, trigger: Trigger, body: str, key: str | None = None) -> None:
        await self.comment(trigger.where, trigger.thread.number, body, key or trigger.key)

    async def reply(self, trigger: Trigger, kind: str, **values: object) -> None:
        await self.answer(trigger, post("reply", kind=kind, **values))

    async def comment(self, where: RepoId, number: int, body: str, key: str) -> None:
        job = ShowComment(**dict(where), thread=number, body=body)
        await self._jobs.add(f"answer/{thread_alias(where.key, number)}/{key}", job)
