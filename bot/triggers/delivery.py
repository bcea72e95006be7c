from typing import Any, ClassVar

from bot.access import may_instruct, serves
from bot.github import payloads
from bot.github.app import Repo
from bot.jobs import Attempt, Job
from bot.runtime import Bot
from bot.text.aside import SHORT, parsed
from bot.text.mentions import calls_bot, might_call_bot
from bot.triggers.call import Call, Place


class Delivery(Job):
    """The fields of a webhook payload that its handler needs."""

    actions: ClassVar[tuple[str | None, ...]]
    action: str | None = None
    installation: payloads.Identified

    def matters(self) -> bool:
        """Asked at the door, so it may not look anything up."""
        return True


class RepositoryDelivery(Delivery):
    repository: payloads.Repository
    sender: payloads.Person

    async def run(self, bot: Bot, attempt: Attempt) -> None:
        if serves(self.repository.full_name, bot.settings) and not self.repository.archived:
            await self.handle(bot)

    async def handle(self, bot: Bot) -> None:
        raise NotImplementedError

    def repo(self, bot: Bot) -> Repo:
        return bot.github.repo(self.installation.id, self.repository.id)

    async def is_call(self, bot: Bot, text: str) -> bool:
        """A long text is parsed only for a writer, so that outsiders cannot keep the bot busy."""
        slug = await bot.github.slug()
        if not might_call_bot(text, slug) or (
            len(text) > SHORT and not await may_instruct(self.repo(bot), self.sender)
        ):
            return False
        return await parsed(calls_bot, text, slug)

    def place(self, number: int) -> Place:
        return Place(self.installation.id, self.repository.id, number)

    def call(self, issue: payloads.Issue, **details: Any) -> Call:
        return Call(self.place(issue.number), self.repository, issue, self.sender, **details)
