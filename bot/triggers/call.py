"""One act by a person that may be meant for the bot, however it arrived."""

import asyncio
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from bot.github import payloads
from bot.outbox import Comment, React
from bot.posts import post
from bot.runtime import Bot
from bot.threads import Entry
from cowhand.store.log import Session

_lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Place:
    """An issue or a pull request."""

    installation: int
    repository: int
    number: int

    def alias(self, reviewing: bool = False) -> str:
        return f"{self.installation}/{self.repository}#{self.number}{'/review' * reviewing}"

    def lane(self) -> asyncio.Lock:
        """Keeps what happens on one thread in order."""
        return _lanes.setdefault(self.alias(), asyncio.Lock())

    async def sessions(self, bot: Bot) -> list[Session]:
        """Its working session and its reviewing one, whichever exist; the one last asked first."""
        found = [await bot.log.find_session(self.alias(reviewing)) for reviewing in (False, True)]
        return sorted(filter(None, found), key=lambda session: -session.state.requested_at)

    def comment(self, body: str, **options: Any) -> Comment:
        where = {"installation": self.installation, "repository": self.repository, "thread": self.number}
        return Comment(body=body, **where, **options)


@dataclass
class Call:
    place: Place
    repository: payloads.Repository
    issue: payloads.Issue
    sender: payloads.User
    key: str  # the GitHub object, so that one act is one turn
    at: float
    kind: str = "comment"  # names what to ask if there is no text
    text: str = ""
    source: str | None = None  # where the API has the text
    author: payloads.User | None = None  # of the text, if the sender only edited it
    notes: list[Entry] = field(default_factory=list)
    commit: str | None = None  # that the sender saw, where GitHub says

    @property
    def reaction_key(self) -> str:
        return f"react/{self.place.alias()}/{self.key}"

    async def react(self, bot: Bot) -> None:
        subject = self.notes[0].path if self.notes else self.source or f"issues/{self.place.number}"
        if "/reviews/" not in subject:  # a review takes no reaction
            job = React(installation=self.place.installation, repository=self.place.repository, subject=subject)
            await bot.jobs.add(self.reaction_key, job)

    async def answer(self, bot: Bot, body: str, key: str | None = None) -> None:
        await bot.jobs.add(f"answer/{self.place.alias()}/{key or self.key}", self.place.comment(body))

    async def reply(self, bot: Bot, kind: str, **values: object) -> None:
        await self.answer(bot, post("reply", kind=kind, **values))
