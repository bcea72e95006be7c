"""An issue or pull request as the model may read it: as it stood when a writer called, less hidden text."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bot.access import writers_among
from bot.github.app import Repo
from bot.github.payloads import Comment, Issue, User, timestamp
from bot.prompts import prompt
from bot.text.aside import parsed
from bot.text.hidden import visible
from bot.text.invisible import without_invisible

LONGEST_THREAD = 100_000
LONGEST_COMMENT = 20_000
MOST_PARSED = 400_000  # characters of source, of which little may turn out to be visible
HUNK_LINES = 12
WITHHELD = "(withheld: it was written or edited after the request)"
LAST_EDIT = """
query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) {
  issueOrPullRequest(number: $number) {
    ... on Issue { lastEditedAt editor { login __typename } }
    ... on PullRequest { lastEditedAt editor { login __typename } }
  }
} }"""


@dataclass(frozen=True)
class Entry:
    path: str  # where the API has it
    comment: Comment

    async def text(self) -> str:
        text = await parsed(visible, self.comment.body)
        return text if len(text) <= LONGEST_COMMENT else f"{text[:LONGEST_COMMENT]}\n[cut]"

    @property
    def series(self) -> str | None:
        """A review gets its ids when it is drafted, so they rise in order of appearance only within it."""
        if review := self.comment.pull_request_review_id:
            return f"notes/{review}"
        return f"reviews/{self.comment.id}" if self.comment.submitted_at else None

    @property
    def code(self) -> str:
        return "\n".join(line[:300] for line in self.comment.diff_hunk.splitlines()[-HUNK_LINES:])


@dataclass
class Reading:
    text: str = ""
    shown: dict[str, int] = field(default_factory=dict)
    quotes_outsider: bool = False
    sources: dict[str, str] = field(default_factory=dict)  # path in the API -> Markdown, for its images


@dataclass
class Thread:
    issue: Issue
    lists: dict[str, list[Entry]]

    @classmethod
    async def fetch(cls, repo: Repo, issue: Issue) -> "Thread":
        number = issue.number
        paths = {f"issues/{number}/comments": "issues/comments"}
        if issue.pull_request:
            paths |= {f"pulls/{number}/comments": "pulls/comments", f"pulls/{number}/reviews": ""}
        pages = await asyncio.gather(*map(repo.all, paths))
        lists = {
            name: [Entry(f"{paths[name] or name}/{each['id']}", Comment(**each)) for each in page]
            for name, page in zip(paths, pages, strict=True)
        }
        return cls(issue, lists)

    async def read(
        self,
        repo: Repo,
        *,
        at: float,
        trusted_bots: Collection[str],
        shown: Mapping[str, int],
        request: Collection[str] = (),
    ) -> Reading:
        """What has not been `shown` yet. `request` has the paths of what is quoted elsewhere."""
        reading, issue, us = Reading(), self.issue, await repo.app.login()
        bots = {_bot_name(name) for name in trusted_bots}
        entries, edited, from_bots = [], 0, 0
        for name, listed in self.lists.items():
            last = max((each.comment.id for each in listed if each.path in request), default=None)
            for entry in listed:
                comment, series = entry.comment, entry.series or name
                if comment.id <= shown.get(series, 0) or not 0 < comment.written <= at:
                    continue
                if last is not None and comment.id > last and (not entry.series or comment.written == at):
                    continue
                if comment.edited >= at and comment.edited > comment.written and entry.path not in request:
                    edited += comment.user.login != us
                    continue
                reading.shown[series] = max(comment.id, reading.shown.get(series, 0))
                if entry.path in request or comment.user.login == us or not comment.body.strip():
                    continue
                if comment.user.is_person or _bot_name(comment.user.login) in bots:
                    entries.append(entry)
                else:
                    from_bots += 1

        texts = await _latest_that_fit(entries)
        head = f"issues/{issue.number}"
        is_new = head not in shown
        authors = [entry.comment.user for entry, _ in texts] + [issue.user] * is_new
        writers = await writers_among(repo, authors)

        def role(user: User) -> str:
            if user.login in writers:
                return "writer"
            is_trusted = user.login == us or (not user.is_person and _bot_name(user.login) in bots)
            return "bot" if is_trusted else "outsider"

        if WITHHELD not in (issue.title, issue.body):
            reading.shown[head] = 1
        reading.quotes_outsider = any(role(user) == "outsider" for user in authors)
        body = await parsed(visible, issue.body) if is_new else ""
        reading.sources = {head: body}
        reading.sources |= {entry.path: text for entry, text in texts}
        reading.text = prompt(
            "thread",
            issue=issue if is_new else None,
            title=without_invisible(issue.title),  # a title is not Markdown
            body=body,
            entries=texts,
            role=role,
            earlier=len(entries) - len(texts),
            edited=edited,
            from_bots=from_bots,
        )
        return reading


async def as_it_stood(repo: Repo, issue: Issue, at: float) -> Issue:
    """Withholds a title or description that an outsider may have changed since a writer looked."""

    if issue.updated_at.timestamp() < at or await writers_among(repo, [issue.user]):
        return issue
    edits = (await repo.query(LAST_EDIT, number=issue.number))["repository"]["issueOrPullRequest"]
    history = await repo.all(f"issues/{issue.number}/events")
    is_newer = issue.created_at.timestamp() > at
    changed = {
        "title": any(each["event"] == "renamed" and timestamp(each["created_at"]) >= at for each in history),
        "body": timestamp(edits["lastEditedAt"]) >= at,
    }
    return issue.model_copy(update={part: WITHHELD for part, was in changed.items() if was or is_newer})


def _bot_name(login: str) -> str:
    return login.lower().removeprefix("@").removesuffix("[bot]")


async def _latest_that_fit(entries: list[Entry]) -> list[tuple[Entry, str]]:
    texts, length, source_length = [], 0, 0
    for entry in sorted(entries, key=lambda entry: (entry.comment.written, entry.comment.id), reverse=True):
        if (source_length := source_length + len(entry.comment.body)) > MOST_PARSED:
            break
        text = await entry.text()
        if (length := length + len(text) + len(entry.code) + 100) > LONGEST_THREAD:
            break
        texts.append((entry, text))
        await asyncio.sleep(0)  # many short comments add up too
    return texts[::-1]
