"""With no public URL, the bot asks GitHub what has happened, and makes the deliveries itself.

They go through the same door as webhooks, and a request is known by its GitHub object, so one that comes
both ways runs once. Every address asked is a stable one, since an answer of 304 costs no rate limit.
"""

import time

from sqlalchemy import select

from bot.github import payloads
from bot.github.app import Repo
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.jobs import Attempt, Job
from bot.pulls import look_again, watchers
from bot.runtime import Bot
from bot.text.mentions import might_call_bot
from bot.threads import LAST_EDIT, as_it_stood
from bot.triggers.call import Place
from bot.triggers.installations import label_everything, repositories_of
from bot.webhook import accept
from cowhand.events import Json
from cowhand.store.schema import jobs
from cowhand.telemetry import record_error

FIRST_LOOK_BACK = 600
OVERLAP = 5  # GitHub's times are whole seconds, and its lists can lag
FULL_ROUND_SECONDS = 300
REQUESTS_A_MINUTE = 400  # GitHub's secondary limit is 900
REQUESTS_A_WATCH = 5
RESERVE = 0.25  # of the hourly limit, kept for the work itself
THREAD_EVENTS = ("labeled", "unlabeled", "closed", "reopened", "ready_for_review")


class Poll(Job, kind="poll"):
    lasting = True
    installation: int

    async def run(self, bot: Bot, attempt: Attempt) -> Json | None:
        now, last = time.time(), attempt.result
        if now < last.get("not_before", 0):
            return None
        is_full = now > last.get("full_at", 0) + FULL_ROUND_SECONDS
        repositories = await repositories_of(bot, self.installation)
        if (ids := sorted(each.id for each in repositories)) != last.get("repositories"):
            bot.github.forget(self.installation)
            await label_everything(bot, self.installation)
        for repository in repositories:
            if not repository.private and repository.id in last.get("private", []):
                where = {"installation": {"id": self.installation}, "repository": {"id": repository.id}}
                guid = f"poll/{repository.id}/publicized/{last['at']}"
                await accept(bot, guid, "repository", where | {"action": "publicized"})
        # Cursors are in GitHub's own time, so that no clock of ours can make one skip anything.
        cursors = {str(each): last.get("cursors", {}).get(str(each), now - FIRST_LOOK_BACK) for each in ids}
        requests, pause = 0, 0.0
        for repository in repositories:
            look = Look(bot, bot.github.repo(self.installation, repository.id), repository)
            was_pushed = repository.pushed_at and repository.pushed_at.timestamp() > last.get("at", 0) - 60
            try:
                cursors[str(repository.id)] = await look.at_threads(cursors[str(repository.id)])
                await look.at_pull_requests(all_of_them=bool(is_full or was_pushed))
            except Refused as refusal:  # the other repositories still get their look
                record_error("github", refusal)
            requests += look.requests
            if (limit := look.repo.api.rate_limit) and limit.remaining < limit.limit * RESERVE:
                pause = limit.reset_datetime.timestamp() - now
                break
        return {
            "at": now,
            "cursors": cursors,
            "repositories": ids,
            "private": [each.id for each in repositories if each.private],
            "full_at": now if is_full else last["full_at"],
            "not_before": now + max(pause, requests * 60 / REQUESTS_A_MINUTE),
        }


class Look:
    """One round over one repository."""

    def __init__(self, bot: Bot, repo: Repo, repository: payloads.Repository) -> None:
        self.bot, self.repo, self.repository = bot, repo, repository
        self.requests = 1
        self._changed: set[int] = set()

    async def at_threads(self, cursor: float) -> float:
        """Returns the time from which the next round has to look."""
        threads = []
        async for thread in self.repo.each("issues", state="all", sort="updated", direction="desc"):
            if timestamp(thread["updated_at"]) < cursor:
                break
            threads.append(thread)
        for thread in reversed(threads):
            self._changed.add(thread["number"])
            await self._at_thread(thread, cursor)
        newest = timestamp(threads[0]["updated_at"]) if threads else cursor
        # Once the newest change is well in the past, nothing more can turn up with its time.
        return max(cursor, newest + 1 if newest < time.time() - 60 and threads else newest - OVERLAP)

    async def at_pull_requests(self, all_of_them: bool) -> None:
        key = f"{self.repo.installation}/{self.repo.id}"
        for session in await self.bot.database.read(lambda c: watchers(c, key)):
            for name, pull in session.state.pulls.items():
                if all_of_them or pull.waiting_for == "checks" or pull.number in self._changed:
                    self.requests += REQUESTS_A_WATCH
                    await look_again(self.bot, session.id, name)

    async def _at_thread(self, thread: Json, since: float) -> None:
        number, slug = thread["number"], await self.bot.github.slug()
        has_session = bool(await Place(self.repo.installation, self.repo.id, number).sessions(self.bot))
        acts: list[tuple[str, str, str, Json]] = []  # when, the act's own name, the event, the payload

        if timestamp(thread["created_at"]) >= since:
            acts.append((thread["created_at"], "opened", "issues", {"action": "opened", "sender": thread["user"]}))
        if might_call_bot(thread["body"] or "", slug):
            edit = (await self.repo.query(LAST_EDIT, number=number))["repository"]["issueOrPullRequest"]
            if timestamp(edit["lastEditedAt"]) >= since:
                acts.append((edit["lastEditedAt"], f"edited/{edit['lastEditedAt']}", "issues", _edited(_user(edit))))
        for event in await self._list(f"issues/{number}/events"):
            if event["event"] in THREAD_EVENTS and timestamp(event["created_at"]) >= since:
                payload = {"action": event["event"], "sender": event["actor"], "label": event.get("label")}
                acts.append((event["created_at"], f"event/{event['id']}", "issues", payload))
        for comment in await self._list(f"issues/{number}/comments") if thread["comments"] else []:
            is_new = timestamp(comment["created_at"]) >= since
            is_wanted = (is_new and has_session) or might_call_bot(comment["body"] or "", slug)
            if is_wanted and timestamp(comment["updated_at"]) >= since:
                payload = {"action": "created", "sender": comment["user"]} if is_new else _edited(comment["user"])
                name = f"comment/{comment['id']}/{comment['updated_at']}"
                acts.append((comment["updated_at"], name, "issue_comment", payload | {"comment": comment}))
        for review in await self._list(f"pulls/{number}/reviews") if "pull_request" in thread else []:
            if timestamp(review.get("submitted_at")) >= since:
                payload = {"action": "submitted", "sender": review["user"], "review": review}
                acts.append((review["submitted_at"], f"review/{review['id']}", "pull_request_review", payload))

        for moment, name, kind, payload in sorted(acts, key=lambda act: act[0]):
            if (payload["sender"] or {}).get("type") != "Bot" or payload["action"] in ("closed", "unlabeled"):
                await self._deliver(thread, moment, name, kind, payload)

    async def _list(self, path: str) -> list[Json]:
        self.requests += 1
        return await self.repo.all(path)

    async def _deliver(self, thread: Json, moment: str, name: str, event: str, payload: Json) -> None:
        guid = f"poll/{self.repo.id}/{thread['number']}/{name}"
        if await self.bot.database.read(lambda c: c.scalar(select(jobs.c.key).filter_by(key=f"delivery/{guid}"))):
            return
        # A webhook has the thread as it was at the moment of the act. A list has it as it is now.
        issue = await as_it_stood(self.repo, payloads.Issue(**thread), timestamp(moment))
        subject = {"issue": issue.model_dump(mode="json") | {"updated_at": moment}}
        if issue.pull_request and event != "issue_comment":
            pull = await self.repo.get(f"pulls/{issue.number}")
            subject = {"pull_request": subject["issue"] | {"head": pull["head"], "draft": pull.get("draft", False)}}
            event = event.replace("issues", "pull_request")
        where = {"installation": {"id": self.repo.installation}, "repository": self.repository.model_dump()}
        await accept(self.bot, guid, event, payload | subject | where)


def _edited(sender: Json | None) -> Json:
    """What the text was before is not known. If it called the bot then too, that call has the same key."""
    return {"action": "edited", "sender": sender, "changes": {"body": {"from": ""}}}


def _user(edit: Json) -> Json | None:
    return edit["editor"] and {"login": edit["editor"]["login"], "type": edit["editor"]["__typename"]}
