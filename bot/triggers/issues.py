"""Labels, and mentions in an issue or a comment."""

import re
import time
from contextlib import suppress
from datetime import datetime

from bot.access import serves
from bot.github import payloads
from bot.github.errors import Refused, Unavailable
from bot.posts import post
from bot.runtime import Bot
from bot.triggers.call import Place
from bot.triggers.commands import hear
from bot.triggers.delivery import RepositoryDelivery
from bot.triggers.stopping import stop

LABEL = "cowhand"
SAME_ACT_SECONDS = 5
LISTING_LAG_SECONDS = 60


def is_our_label(label: payloads.Label | None) -> bool:
    return label is not None and label.name.strip().lower() == LABEL


class Editable(RepositoryDelivery):
    changes: payloads.Changes = payloads.Changes()

    async def is_new_call(self, bot: Bot, text: str) -> bool:
        if self.action != "edited":  # a transfer "opens" an issue with words that are not its sender's
            return not self.changes.old_issue and await self.is_call(bot, text)
        before = self.changes.former_body
        return before is not None and await self.is_call(bot, text) and not await self.is_call(bot, before)


class ThreadChanged(Editable):
    """What issues and pull requests have in common."""

    label: payloads.Label | None = None

    def matters(self) -> bool:
        if self.action in ("labeled", "unlabeled") and not is_our_label(self.label):
            return False
        return self.sender.is_person or self.action not in ("opened", "edited", "labeled")

    async def handle_thread(self, bot: Bot, issue: payloads.Issue) -> bool:
        """Returns whether the bot was called."""
        at = issue.updated_at.timestamp()
        if self.action == "labeled":
            await hear(bot, self.call(issue, key="", at=at, kind="label"), lambda: self._labelling(bot, issue))
        elif self.action in ("opened", "edited") and await self.is_new_call(bot, issue.body):
            key = f"description:{issue.number}"
            await hear(bot, self.call(issue, key=key, at=at, kind="issue", text=issue.body, author=issue.user))
        else:
            if self.action in ("closed", "unlabeled", "deleted", "transferred"):
                await self._stop(bot, self.action, self.place(issue.number), at)
            return False
        return True

    async def _labelling(self, bot: Bot, issue: payloads.Issue) -> str | None:
        """The payload has no id for the act of labelling. The issue's history has."""
        history = await self.repo(bot).all(f"issues/{issue.number}/events")
        ours = [each for each in history if "label" in each and is_our_label(payloads.Label(**each["label"]))]
        is_unlisted = not ours or (
            ours[-1]["event"] == "unlabeled" and datetime.fromisoformat(ours[-1]["created_at"]) < issue.updated_at
        )
        if is_unlisted and time.time() - issue.updated_at.timestamp() < LISTING_LAG_SECONDS:
            raise Unavailable("GitHub does not list the label yet.")
        if not ours or ours[-1]["event"] != "labeled" or (ours[-1]["actor"] or {}).get("login") != self.sender.login:
            return None
        age = (datetime.fromisoformat(ours[-1]["created_at"]) - issue.created_at).total_seconds()
        came_with_the_issue = len(ours) == 1 and self.sender == issue.user and age <= SAME_ACT_SECONDS
        if came_with_the_issue and await self.is_call(bot, issue.body):
            return None  # one act, left to the mention, which may ask for only a plan
        return f"label:{ours[-1]['id']}"

    async def _stop(self, bot: Bot, action: str, place: Place, at: float) -> None:
        async with place.lane():
            if action == "unlabeled" and (not await place.sessions(bot) or await self._is_labelled(bot, place)):
                return
            was_stopped = await stop(bot, place, action, self.sender, at)
        issue, repository = self.changes.new_issue, self.changes.new_repository
        if was_stopped and issue and repository and serves(repository.full_name, bot.settings):
            moved = Place(place.installation, repository.id, issue.number)
            await bot.jobs.add(f"transferred/{moved.alias()}", moved.comment(post("reply", kind="transferred")))

    async def _is_labelled(self, bot: Bot, place: Place) -> bool:
        """The label may be back already, and the work that it started has to go on."""
        with suppress(Refused, Unavailable):
            issue = payloads.Issue(**await self.repo(bot).get(f"issues/{place.number}"))
            return any(map(is_our_label, issue.labels))
        return False


class IssueChanged(ThreadChanged, kind="issues"):
    actions = ("opened", "edited", "labeled", "unlabeled", "closed", "deleted", "transferred")
    issue: payloads.Issue

    async def handle(self, bot: Bot) -> None:
        await self.handle_thread(bot, self.issue)


class Commented(Editable, kind="issue_comment"):
    actions = ("created", "edited")
    issue: payloads.Issue
    comment: payloads.Comment

    def matters(self) -> bool:
        return self.sender.is_person and self.comment.user.is_person

    async def handle(self, bot: Bot) -> None:
        comment = self.comment
        if await self.is_new_call(bot, comment.body) or await self._answers_a_question(bot):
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
        is_for_somebody_else = re.match(r"\s*@[\w-]", self.comment.body)
        if self.action != "created" or is_for_somebody_else:
            return False
        session = await bot.log.find_session(self.place(self.issue.number).alias())
        return bool(session and session.state.question and session.state.stop_reason != "stopped")
