"""Labels, and mentions in an issue or a comment."""

import time
from datetime import datetime

from bot.github import payloads
from bot.github.errors import Unavailable
from bot.runtime import Bot
from bot.text.mentions import calls_bot
from bot.triggers.commands import hear
from bot.triggers.delivery import RepositoryDelivery
from bot.triggers.stopping import stop
from cowhand.events import Json

LABEL = "cowhand"
SAME_ACT_SECONDS = 5
LISTING_LAG_SECONDS = 60


def is_newly_called(text: str, before: str | None, action: str | None, slug: str) -> bool:
    was_called = action == "edited" and (before is None or calls_bot(before, slug))
    return calls_bot(text, slug) and not was_called


def is_our_label(label: payloads.Label | None) -> bool:
    return label is not None and label.name.strip().lower() == LABEL


def label_key(issue: payloads.Issue, event: Json, slug: str) -> str:
    """An issue that is opened with both the label and a mention is one request."""
    age = (datetime.fromisoformat(event["created_at"]) - issue.created_at).total_seconds()
    by_author = (event["actor"] or {}).get("login") == issue.user.login
    is_same_act = by_author and age <= SAME_ACT_SECONDS and calls_bot(issue.body, slug)
    return f"description:{issue.number}" if is_same_act else f"label:{event['id']}"


class ThreadChanged(RepositoryDelivery):
    """What issues and pull requests have in common."""

    label: payloads.Label | None = None
    changes: payloads.Before = payloads.Before()

    def matters(self) -> bool:
        if self.action in ("labeled", "unlabeled") and not is_our_label(self.label):
            return False
        return self.sender.is_person or self.action not in ("opened", "edited", "labeled")

    async def handle_thread(self, bot: Bot, issue: payloads.Issue) -> bool:
        """Returns whether the bot was called."""
        at, slug = issue.updated_at.timestamp(), await bot.github.slug()
        if self.action == "labeled":
            await hear(bot, self.call(issue, key="", at=at, kind="label"), lambda: self._labelling(bot, issue))
        elif self.action in ("opened", "edited") and is_newly_called(issue.body, self.changes.text, self.action, slug):
            key = f"description:{issue.number}"
            await hear(bot, self.call(issue, key=key, at=at, kind="issue", text=issue.body, author=issue.user))
        else:
            if self.action in ("closed", "unlabeled", "deleted", "transferred"):
                await stop(bot, self.place(issue.number), self.action, self.sender, at)
            return False
        return True

    async def _labelling(self, bot: Bot, issue: payloads.Issue) -> str | None:
        """The payload has no id for the act of labelling. The issue's history has."""
        repo = bot.github.repo(self.installation.id, self.repository.id)
        history = await repo.all(f"issues/{issue.number}/events")
        ours = [each for each in history if "label" in each and is_our_label(payloads.Label(**each["label"]))]
        if ours and ours[-1]["event"] == "labeled":
            is_this_act = (ours[-1]["actor"] or {}).get("login") == self.sender.login
            return label_key(issue, ours[-1], await bot.github.slug()) if is_this_act else None
        if not ours and time.time() - issue.updated_at.timestamp() < LISTING_LAG_SECONDS:
            raise Unavailable("GitHub does not list the label yet.")
        return None


class IssueChanged(ThreadChanged, kind="issues"):
    actions = ("opened", "edited", "labeled", "unlabeled", "closed", "deleted", "transferred")
    issue: payloads.Issue

    async def handle(self, bot: Bot) -> None:
        await self.handle_thread(bot, self.issue)


class Commented(RepositoryDelivery, kind="issue_comment"):
    actions = ("created", "edited")
    issue: payloads.Issue
    comment: payloads.Comment
    changes: payloads.Before = payloads.Before()

    def matters(self) -> bool:
        return self.sender.is_person and self.comment.user.is_person

    async def handle(self, bot: Bot) -> None:
        comment = self.comment
        is_call = is_newly_called(comment.body, self.changes.text, self.action, await bot.github.slug())
        if is_call or (self.action == "created" and await self._answers_a_question(bot)):
            call = self.call(
                self.issue,
                key=f"comment:{comment.id}",
                at=comment.edited,
                text=comment.body,
                source=f"issues/comments/{comment.id}",
                author=comment.user,
            )
            await hear(bot, call)

    async def _answers_a_question(self, bot: Bot) -> bool:
        session = await bot.log.find_session(self.place(self.issue.number).alias())
        return bool(session and session.state.question)
