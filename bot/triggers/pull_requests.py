"""Reviews, and whatever changes the standing of a pull request that a session watches."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from pydantic import AliasChoices, AliasPath, Field

from bot.github import payloads
from bot.pulls import look_again, watchers
from bot.repository_files import read_config
from bot.runtime import Bot
from bot.threads import Entry
from bot.triggers.commands import hear
from bot.triggers.delivery import RepositoryDelivery
from bot.triggers.issues import ThreadChanged
from cowhand import events as e
from cowhand.config.repository import ConfigError
from cowhand.store.log import Session


class PullRequest(payloads.Issue):
    draft: bool = False
    head_commit: str = Field(validation_alias=AliasChoices("head_commit", AliasPath("head", "sha")))
    pull_request: bool = True


class AboutPulls(RepositoryDelivery):
    @property
    def _key(self) -> str:
        return f"{self.installation.id}/{self.repository.id}"

    async def watchers(self, bot: Bot) -> list[Session]:
        return await bot.database.read(lambda c: watchers(c, self._key))

    async def rewatch(self, bot: Bot, sessions: list[Session], is_affected: Callable[[e.Pull], bool]) -> None:
        for session in sessions:
            for name, pull in session.state.pulls.items():
                granted = session.state.grant.find(name)
                if granted and granted.key == self._key and is_affected(pull):
                    await look_again(bot, session.id, name)


class PullRequestChanged(ThreadChanged, AboutPulls, kind="pull_request"):
    actions = (
        *("opened", "edited", "labeled", "unlabeled", "closed"),
        *("reopened", "synchronize", "ready_for_review", "converted_to_draft"),
    )
    pull_request: PullRequest

    async def handle(self, bot: Bot) -> None:
        pull = self.pull_request
        if session := await bot.log.find_session(self.place(pull.number).alias()):
            await self.rewatch(bot, [session], lambda known: known.number == pull.number)
        was_called = await self.handle_thread(bot, pull)
        is_new = self.action in ("opened", "ready_for_review") and not pull.draft and self.sender.is_person
        if is_new and not was_called and await self._reviews_every_one(bot):
            details = {"key": f"new:{pull.number}", "at": pull.updated_at.timestamp(), "commit": pull.head_commit}
            await hear(bot, self.call(pull, kind="review", text="/cowhand review", **details))

    async def _reviews_every_one(self, bot: Bot) -> bool:
        with suppress(ConfigError):  # explained to whoever next calls the bot
            config = await read_config(self.repo(bot))
            return config.review_new_pull_requests
        return False


class Reviewed(RepositoryDelivery, kind="pull_request_review"):
    """A review and each of its notes bring a delivery apiece. All come here, and make one turn."""

    actions = ("submitted", "edited")
    pull_request: PullRequest
    review: payloads.Comment

    def matters(self) -> bool:
        return self.sender.is_person and self.review.user == self.sender

    async def handle(self, bot: Bot) -> None:
        await hear_review(bot, self, self.pull_request, self.review.id, is_edit=self.action == "edited")


class Noted(RepositoryDelivery, kind="pull_request_review_comment"):
    actions = ("created", "edited")
    pull_request: PullRequest
    comment: payloads.Comment

    def matters(self) -> bool:
        return self.sender.is_person and self.comment.user == self.sender

    async def handle(self, bot: Bot) -> None:
        review, number = self.comment.pull_request_review_id, self.pull_request.number
        is_call = await self.is_call(bot, self.comment.body)
        if review and (is_call or (self.action == "created" and await _is_ours(bot, self, number))):
            await hear_review(bot, self, self.pull_request, review, is_edit=self.action == "edited")


async def _is_ours(bot: Bot, delivery: RepositoryDelivery, number: int) -> bool:
    session = await bot.log.find_session(delivery.place(number).alias())
    return bool(session and any(pull.own and pull.number == number for pull in session.state.pulls.values()))


async def hear_review(bot: Bot, delivery: RepositoryDelivery, pull: PullRequest, review_id: int, is_edit: bool) -> None:
    repo, path = delivery.repo(bot), f"pulls/{pull.number}/reviews/{review_id}"
    # The review's own list of its notes can lack their line numbers.
    found, listed = await asyncio.gather(repo.find(path), repo.all(f"pulls/{pull.number}/comments"))
    if not found or not (review := payloads.Comment(**found)).submitted_at:
        return
    notes = [
        Entry(f"pulls/comments/{each['id']}", payloads.Comment(**each))
        for each in listed
        if each["pull_request_review_id"] == review_id
    ]
    is_call = any([await delivery.is_call(bot, each.body) for each in (review, *(note.comment for note in notes))])
    asks_for_something = bool(notes) or review.state.lower() != "approved"
    if is_call or (asks_for_something and not is_edit and await _is_ours(bot, delivery, pull.number)):
        call = delivery.call(
            pull,
            key=f"review:{review_id}",
            at=max(review.written, *(note.comment.edited for note in notes), 0),
            kind="reviewed",
            text=review.body,
            source=path,
            author=review.user,
            notes=notes,
            commit=review.commit_id,
        )
        await hear(bot, call)


class CheckFinished(AboutPulls, kind="check"):
    actions = ("completed", None)
    sha: str = Field(
        validation_alias=AliasChoices("sha", AliasPath("check_run", "head_sha"), AliasPath("workflow_run", "head_sha"))
    )
    check: str = Field("", validation_alias=AliasChoices("check", "context", AliasPath("check_run", "name")))

    async def handle(self, bot: Bot) -> None:
        await self.rewatch(bot, await self.watchers(bot), self._affects)

    def _affects(self, pull: e.Pull) -> bool:
        """The check that holds a pull request up may just have turned red on its base too."""
        is_stuck_on_it = pull.waiting_for == "person" and e.Check(name=self.check, outcome="failed") in pull.checks
        return pull.head == self.sha or is_stuck_on_it


class BranchPushed(AboutPulls, kind="push"):
    actions = (None,)
    ref: str

    def matters(self) -> bool:
        return self.ref.startswith("refs/heads/")

    async def handle(self, bot: Bot) -> None:
        await self.rewatch(bot, await self.watchers(bot), lambda pull: self.ref == f"refs/heads/{pull.base}")
