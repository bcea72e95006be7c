"""The agent's GitHub tools. Each write is a job keyed by its call, so asking again does no harm."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from pydantic import BaseModel

from bot.gateway.door import guarded
from bot.gateway.git import PLAIN_DIFF
from bot.github import payloads
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.jobs import Job
from bot.pulls import OpenPull
from bot.reviews import PostReview, ReplyInThread, sort_notes
from bot.runtime import Bot
from bot.text.aside import parsed
from bot.text.outgoing import defuse
from bot.threads import Thread, as_it_stood
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.errors import ToolError
from cowhand.store.log import Session, has_key
from cowhand.tools import OpenPullRequest, ReadThread, ReplyToNote, SubmitReview

WAIT_SECONDS = 45
MOST_REPLIES = 60
LARGEST_DIFF = 32 * 2**20
QUEUED = "GitHub is slow or limiting us just now. This is queued and will go through by itself, so go on."


class Call(BaseModel):
    id: str
    input: e.Json


async def _through_the_outbox(bot: Bot, key: str, job: Job) -> e.Json | None:
    await bot.jobs.add(key, job)
    result = await bot.jobs.wait_for(key, WAIT_SECONDS)
    if result and "error" in result:
        raise ToolError(result["error"])
    return result


async def _open_pull_request(bot: Bot, session: Session, call: Call) -> str:
    wanted, state = OpenPullRequest.parse(call.input), session.state
    repository = state.grant.find(wanted.repository)
    if repository is None or state.why_no_push(repository):
        raise ToolError("This session may not open that pull request.")
    if repository.id is None:
        return f"{state.grant.branch} is pushed. This remote has no pull requests, so the branch is the result."
    fields = {"name": repository.name, "title": wanted.title, "body": wanted.body, "base": wanted.base}
    job = OpenPull(**bot.github.of(repository).address, session=session.id, **fields)
    if not (pull := await _through_the_outbox(bot, f"{session.id}/pull/{call.id}", job)):
        return QUEUED
    if not pull["own"]:
        return f"Pushed to #{pull['number']}. Its title and description are its author's, and are unchanged."
    return f"Pull request #{pull['number']}: {pull['url']}"


async def _read_thread(bot: Bot, session: Session, call: Call) -> str:
    number, state = ReadThread.parse(call.input).number, session.state
    repo = bot.github.of(state.repository)
    if not (found := await repo.find(f"issues/{number}")):
        raise ToolError(f"{state.repository.name} has no #{number}.")
    issue = await as_it_stood(repo, payloads.Issue(**found), state.requested_at)
    thread = await Thread.fetch(repo, issue)
    reading = await thread.read(repo, at=state.requested_at, trusted_bots=state.config.trusted_bots, shown={})
    # What another session wrote may repeat what an outsider told it.
    author = await bot.log.find_session(f"{state.repository.key}#{number}")
    is_marked = issue.user.login == await bot.github.login() and (not author or author.state.read_outsider)
    if (reading.quotes_outsider or is_marked) and not state.read_outsider:
        await bot.log.emit_event(session.id, e.OutsiderRead(source=f"#{number}"), epoch=session.epoch)
    return reading.text


async def _reply_to_note(bot: Bot, session: Session, call: Call) -> str:
    reply, state, key = ReplyToNote.parse(call.input), session.state, f"{session.id}/reply/{call.id}"
    if not state.repository.writable or state.origin.ancestors:
        raise ToolError("This session does not reply to notes. Put it in your review or your last message.")
    repository, number, note = await _find_note(bot, session, reply.note)
    first = note.get("in_reply_to_id") or note["id"]
    if not await bot.database.read(lambda c: has_key(c, session.id, key)):
        await _check_quota(bot, session, first)
    resolve = reply.resolve and not state.held and _came_after(state.pushes.get(repository.name), note)
    body = await parsed(defuse, reply.body, [state.requester])
    fields = {"number": number, "note": first, "body": body, "resolve": resolve}
    job = ReplyInThread(**bot.github.of(repository).address, session=session.id, **fields)
    if await _through_the_outbox(bot, key, job) is None:
        return QUEUED
    if reply.resolve and not resolve:
        return "Replied, but left open: nothing has been pushed since the note."
    return "Replied and resolved." if resolve else "Replied."


async def _find_note(bot: Bot, session: Session, note_id: int) -> tuple[Repository, int, e.Json]:
    state = session.state
    pulls = [(found, pull.number) for name, pull in state.pulls.items() if (found := state.grant.find(name))]
    if state.origin.is_pull_request and state.origin.thread:
        pulls.append((state.repository, state.origin.thread))
    for repository, number in pulls:
        note = await bot.github.of(repository).find(f"pulls/comments/{note_id}")
        if note and note["pull_request_url"].endswith(f"/pulls/{number}"):
            return repository, number, note
    raise ToolError(f"This session's pull request has no note {note_id}.")


async def _check_quota(bot: Bot, session: Session, first_note: int) -> None:
    if session.state.replies >= MOST_REPLIES:
        raise ToolError(f"That is {MOST_REPLIES} replies for one request. Put the rest in your last message.")
    answers = await bot.log.get_events(session.id, session.state.latest[e.UserMessage.type], types=[e.NoteAnswered])
    if any(isinstance(each, e.NoteAnswered) and each.note == first_note for each in answers):
        raise ToolError("You have already answered in that thread. Put anything more in your last message.")


def _came_after(push: e.Push | None, note: e.Json) -> bool:
    written = timestamp(note["created_at"])
    return push is not None and push.commit != note["original_commit_id"] and push.time >= written


async def _submit_review(bot: Bot, session: Session, call: Call) -> str:
    review, state = SubmitReview.parse(call.input), session.state
    commit, number = state.grant.commit, state.origin.thread
    if state.repository.writable or not commit or not number:
        raise ToolError("Only a reviewing session submits reviews.")
    git = await bot.git.refresh(state.repository, commit)
    span = f"refs/heads/{state.grant.base}...{commit}"
    diff = await git.text("diff", *PLAIN_DIFF, "-M", "-U3", span, limit=LARGEST_DIFF)
    changed = None
    if state.reviewed and state.reviewed != commit:
        with suppress(Refused):  # GitHub no longer has that commit
            await bot.git.refresh(state.repository, state.reviewed)
            changed = await git.changed_paths(state.reviewed, commit)
    inline, strays = sort_notes(review.notes, diff, state.review_notes, changed)
    fields = {"number": number, "commit": commit, "body": review.body, "inline": inline, "strays": strays}
    job = PostReview(**bot.github.of(state.repository).address, session=session.id, **fields)
    # Keyed by the request, not the call: one request, one review.
    if await _through_the_outbox(bot, f"{session.id}/review/{state.latest[e.UserMessage.type]}", job) is None:
        return QUEUED
    return "The review for this request is posted. End your turn."


TOOLS: dict[str, Callable[[Bot, Session, Call], Awaitable[str]]] = {
    OpenPullRequest.name: _open_pull_request,
    ReadThread.name: _read_thread,
    ReplyToNote.name: _reply_to_note,
    SubmitReview.name: _submit_review,
}


def tool_routes(bot: Bot) -> list[web.RouteDef]:
    async def run(bot: Bot, session: Session, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in TOOLS or (session.state.repository.id is None and name != OpenPullRequest.name):
            raise ToolError(f"There is no tool called {name}.")
        return web.json_response(await TOOLS[name](bot, session, Call.model_validate_json(await request.read())))

    return [guarded(bot, "POST", "/tools/{name}", run)]
