"""Posts reviews, and answers the notes of other people's."""

import hashlib
from collections.abc import Collection

from bot.github.app import Repo
from bot.github.errors import Refused
from bot.jobs import Attempt
from bot.outbox import LONGEST_BODY, Write, find_marked, marked
from bot.posts import post
from bot.runtime import Bot
from bot.text.aside import aside
from bot.text.diffs import commentable_lines, fits
from bot.text.outgoing import defuse, fenced, fit
from cowhand import events as e
from cowhand.tools import Note

THREADS = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      nodes { id comments(first: 1) { nodes { fullDatabaseId } } }
      pageInfo { hasNextPage endCursor }
    }
  } }
}"""
DELETION = "```suggestion\n```"  # with a line between the fences, it would leave a blank one
RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { isResolved } } }"


def digest(note: Note) -> str:
    """Without its line, which moves as the code around it changes."""
    return hashlib.sha256(f"{note.path} {' '.join(note.body.lower().split())}".encode()).hexdigest()[:12]


def sort_notes(
    notes: list[Note], diff: str, posted: Collection[str], changed: Collection[str] | None
) -> tuple[list[Note], list[Note]]:
    """Those that GitHub takes inline, and strays. A repeat, or one on a file not `changed` since, is dropped."""
    hunks, inline, strays = commentable_lines(diff), list[Note](), list[Note]()
    for note in notes:
        note.path = note.path.removeprefix("./")
        note.start_line = None if note.start_line == note.line else note.start_line
        if digest(note) not in posted and (changed is None or note.path in changed):
            (inline if fits(hunks, note.path, note.line, note.side, note.start_line) else strays).append(note)
    return inline, strays


def _suggestion(code: str, is_committable: bool) -> str:
    if not is_committable:
        return fenced(code) if code else ""
    return fenced(code, "suggestion") if code else DELETION


def _inline(note: Note) -> e.Json:
    body = fit(defuse(note.body), LONGEST_BODY // 2)
    if note.suggestion is not None and len(note.suggestion) < LONGEST_BODY // 2:
        body += "\n\n" + _suggestion(note.suggestion, is_committable=note.side == "RIGHT")
    span = {"start_line": note.start_line, "start_side": note.side} if note.start_line else {}
    return {"path": note.path, "line": note.line, "side": note.side, "body": body, **span}


class PostReview(Write, kind="review"):
    session: str
    number: int
    commit: str
    body: str
    inline: list[Note]
    strays: list[Note]

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> e.Json:
        path = f"pulls/{self.number}/reviews"

        async def submit(strays: list[Note], **anchored: object) -> None:
            body = await aside(lambda: marked(post("review", body=self.body, strays=strays), attempt.key))
            await repo.post(path, event="COMMENT", body=body, **anchored)

        if not (attempt.is_retry and await find_marked(repo, path, attempt.key)):
            try:
                comments = await aside(lambda: [_inline(note) for note in self.inline])
                await submit(self.strays, commit_id=self.commit, comments=comments)
            except Refused as refusal:
                if refusal.status_code != 422:
                    raise
                await submit(self.inline + self.strays)  # GitHub's diff differs, or a forced push took the commit
        posted = e.ReviewPosted(commit=self.commit, notes=list(map(digest, self.inline + self.strays)))
        await bot.log.emit_event(self.session, posted, key=attempt.key)
        return {}


class ReplyInThread(Write, kind="reply"):
    session: str
    number: int
    note: int  # the first of its thread
    body: str
    resolve: bool

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> e.Json:
        path = f"pulls/{self.number}/comments"
        if not (attempt.is_retry and await find_marked(repo, path, attempt.key)):
            await repo.post(f"{path}/{self.note}/replies", body=marked(self.body, attempt.key))
        await bot.log.emit_event(self.session, e.NoteAnswered(note=self.note), key=attempt.key)
        if self.resolve and (thread := await self._thread(repo)):
            await repo.query(RESOLVE, id=thread)
        return {}

    async def _thread(self, repo: Repo, after: str | None = None) -> str | None:
        answer = await repo.query(THREADS, number=self.number, after=after)
        page = answer["repository"]["pullRequest"]["reviewThreads"]
        for thread in page["nodes"]:
            if any(str(note["fullDatabaseId"]) == str(self.note) for note in thread["comments"]["nodes"]):
                return str(thread["id"])
        return await self._thread(repo, page["pageInfo"]["endCursor"]) if page["pageInfo"]["hasNextPage"] else None
