"""An issue or pull request as the model may read it: as it stood when a writer called, less hidden text."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bot.access.people import People
from bot.forge.model import Comment, Thread, User
from bot.forge.protocol import Repo
from bot.prompts import prompt
from bot.text.aside import parsed
from bot.text.hidden import visible
from bot.text.invisible import without_invisible

LONGEST_THREAD = 100_000
LONGEST_COMMENT = 20_000
MOST_PARSED = 400_000  # characters of source, of which little may turn out to be visible
HUNK_LINES = 12
WITHHELD = "(withheld: it was written or edited after the request)"


@dataclass(frozen=True)
class Quoted:
    """A comment, with the part of it that the model is shown."""

    comment: Comment
    text: str

    @classmethod
    async def of(cls, comment: Comment) -> "Quoted":
        text = await parsed(visible, comment.body)
        return cls(comment, text if len(text) <= LONGEST_COMMENT else f"{text[:LONGEST_COMMENT]}\n[cut]")

    @property
    def code(self) -> str:
        return "\n".join(line[:300] for line in self.comment.diff_hunk.splitlines()[-HUNK_LINES:])


@dataclass
class Selection:
    comments: list[Comment] = field(default_factory=list)
    shown: dict[str, int] = field(default_factory=dict)
    edited: int = 0  # this and the next: how many are withheld
    from_bots: int = 0


@dataclass(frozen=True)
class Reading:
    text: str
    shown: dict[str, int]
    quotes_outsider: bool
    sources: list[tuple[Comment | Thread, str]]  # each with its visible text, for its images


def description_series(number: int) -> str:
    return f"issues/{number}"


def series_of(comment: Comment) -> str:
    """Names a list in which ids rise with time. A review gets its ids when it is drafted, so each is its own list."""
    if comment.kind == "review":
        return f"reviews/{comment.id}"
    if comment.kind == "note":
        return f"notes/{comment.review}" if comment.review else f"pulls/{comment.thread}/comments"
    return f"issues/{comment.thread}/comments"


async def fetch_comments(repo: Repo, thread: Thread) -> list[Comment]:
    if not thread.is_pull_request:
        return await repo.comments(thread.number)
    lists = await asyncio.gather(
        repo.comments(thread.number), repo.comments(thread.number, "note"), repo.comments(thread.number, "review")
    )
    return [comment for listed in lists for comment in listed]


def select(
    comments: list[Comment], at: float, shown: Mapping[str, int], request: list[Comment], us: str, bots: set[str]
) -> Selection:
    """The comments that stood at the time `at`, and that have not been `shown`. The `request` is quoted elsewhere."""
    selection, requested = Selection(), {each.ref for each in request}
    last_of_request = {each.kind: each.id for each in sorted(request, key=lambda each: each.id)}
    for comment in comments:
        series = series_of(comment)
        if comment.id <= shown.get(series, 0) or not 0 < comment.written <= at:
            continue
        has_later_id = comment.id > last_of_request.get(comment.kind, comment.id)
        if has_later_id and (comment.kind == "comment" or comment.written == at):
            continue
        if comment.edited >= at and comment.edited > comment.written and comment.ref not in requested:
            if comment.author.login != us:
                selection.edited += 1
            continue
        selection.shown[series] = max(comment.id, selection.shown.get(series, 0))
        if comment.ref in requested or comment.author.login == us or not comment.body.strip():
            continue
        if comment.author.is_person or _bot_name(comment.author.login) in bots:
            selection.comments.append(comment)
        else:
            selection.from_bots += 1
    return selection


async def read_thread(
    repo: Repo,
    people: People,
    thread: Thread,
    comments: list[Comment],
    *,
    us: str,
    at: float,
    trusted_bots: Collection[str],
    shown: Mapping[str, int],
    request: Collection[Comment] = (),
) -> Reading:
    bots = {_bot_name(name) for name in trusted_bots}
    selection = select(comments, at, shown, list(request), us, bots)
    quoted = await _latest_that_fit(selection.comments)
    is_new = description_series(thread.number) not in shown
    authors = [each.comment.author for each in quoted] + ([thread.author] if is_new else [])
    writers = await people.writers_among(repo, authors)

    def role(user: User) -> str:
        if user.login in writers:
            return "writer"
        is_trusted = user.login == us or (not user.is_person and _bot_name(user.login) in bots)
        return "bot" if is_trusted else "outsider"

    if WITHHELD not in (thread.title, thread.body):
        selection.shown[description_series(thread.number)] = 1
    body = await parsed(visible, thread.body) if is_new else ""
    text = prompt(
        "thread",
        thread=thread if is_new else None,
        title=without_invisible(thread.title),  # a title is not Markdown
        body=body,
        entries=quoted,
        role=role,
        earlier=len(selection.comments) - len(quoted),
        edited=selection.edited,
        from_bots=selection.from_bots,
    )
    return Reading(
        text=text,
        shown=selection.shown,
        quotes_outsider=any(role(user) == "outsider" for user in authors),
        sources=[(thread, body), *((each.comment, each.text) for each in quoted)],
    )


async def as_it_stood(repo: Repo, people: People, thread: Thread, at: float) -> Thread:
    """Withholds a title or description that an outsider may have changed since a writer looked."""
    if thread.updated_at < at or await people.writers_among(repo, [thread.author]):
        return thread
    edit, history = await repo.last_edit(thread.number), await repo.history(thread.number)
    changed = {
        "title": any(act.kind == "renamed" and act.at >= at for act in history),
        "body": edit is not None and edit.at >= at,
    }
    is_newer = thread.created_at > at
    return thread.model_copy(
        update={part: WITHHELD for part, has_changed in changed.items() if has_changed or is_newer}
    )


def _bot_name(login: str) -> str:
    return login.lower().removeprefix("@").removesuffix("[bot]")


async def _latest_that_fit(comments: list[Comment]) -> list[Quoted]:
    fitting: list[Quoted] = []
    length = source_length = 0
    for comment in sorted(comments, key=lambda each: (each.written, each.id), reverse=True):
        source_length += len(comment.body)
        if source_length > MOST_PARSED:
            break
        quoted = await Quoted.of(comment)
        length += len(quoted.text) + len(quoted.code) + 100
        if length > LONGEST_THREAD:
            break
        fitting.append(quoted)
        await asyncio.sleep(0)  # many short comments add up too
    return fitting[::-1]
