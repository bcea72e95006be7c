"""The agent's tools for the forge. Each write is keyed by its call, so asking again does no harm."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress

from aiohttp import web
from pydantic import BaseModel

from bot.access.people import People
from bot.forge.cache import GitCache
from bot.forge.errors import Refused
from bot.forge.git import PLAIN_DIFF
from bot.forge.model import Comment, RepoId
from bot.forge.protocol import Forge
from bot.gateway.door import guarded
from bot.outbox import reviews
from bot.outbox.jobs import Job, Jobs
from bot.reading.threads import as_it_stood, fetch_comments, read_thread
from bot.text.aside import parsed
from bot.text.outgoing import defuse
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.errors import ToolError
from cowhand.session.state import State
from cowhand.store.database import Database
from cowhand.store.log import Log, Session, has_key, position_of_key, thread_alias
from cowhand.tools import OpenPullRequest, ReadThread, ReplyToNote, SubmitReview

WAIT_SECONDS = 45
MOST_REPLIES = 60
LARGEST_DIFF = 32 * 2**20
QUEUED = "GitHub is slow or limiting us just now. This is queued and will go through by itself, so go on."


class ToolCall(BaseModel):
    id: str
    input: e.Json


Tools = Mapping[str, Callable[[Session, ToolCall], Awaitable[str]]]


def tool_route(database: Database, tools: Tools) -> web.RouteDef:
    async def run(session: Session, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in tools:
            raise ToolError(f"There is no tool called {name}.")
        return web.json_response(await tools[name](session, ToolCall.model_validate_json(await request.read())))

    return guarded(database, "POST", "/tools/{name}", run)


def _target(state: State, wanted: OpenPullRequest) -> Repository:
    repository = state.grant.find(wanted.repository)
    if repository is None or state.why_no_push(repository):
        raise ToolError("This session may not open that pull request.")
    return repository


async def _leave_the_branch(session: Session, call: ToolCall) -> str:
    _target(session.state, OpenPullRequest.parse(call.input))
    return f"{session.state.grant.branch} is pushed. This remote has no pull requests, so the branch is the result."


PLAIN_TOOLS: Tools = {OpenPullRequest.name: _leave_the_branch}


class ForgeTools:
    def __init__(self, forge: Forge, log: Log, jobs: Jobs, cache: GitCache, people: People) -> None:
        self._forge = forge
        self._log = log
        self._jobs = jobs
        self._cache = cache
        self._people = people

    def by_name(self) -> Tools:
        return {
            OpenPullRequest.name: self._open_pull_request,
            ReadThread.name: self._read_thread,
            ReplyToNote.name: self._reply_to_note,
            SubmitReview.name: self._submit_review,
        }

    async def _through_the_outbox(self, key: str, job: Job) -> bool:
        """Returns whether it is done."""
        await self._jobs.add(key, job)
        result = await self._jobs.wait_for(key, WAIT_SECONDS)
        if result and "error" in result:
            raise ToolError(result["error"])
        return result is not None

    async def _open_pull_request(self, session: Session, call: ToolCall) -> str:
        """It logs what is wanted, and the reconciler sees to that."""
        asked, key = OpenPullRequest.parse(call.input), f"pull:{call.id}"
        name = _target(session.state, asked).name
        wanted = e.PullWanted(repository=name, title=asked.title, body=asked.body, base=asked.base)
        await self._log.emit_event(session.id, wanted, epoch=session.epoch, key=key)
        position = await self._log.database.read(lambda c: position_of_key(c, session.id, key))
        if not (written := await self._pull_written(session.id, name, position or session.position)):
            return QUEUED
        if written.refusal:
            raise ToolError(written.refusal)
        pull = (await self._log.get_session(session.id)).state.pulls[name]
        if not pull.own:
            return f"Pushed to #{pull.number}. Its title and description are its author's, and are unchanged."
        return f"Pull request #{pull.number}: {pull.url}"

    async def _pull_written(self, session_id: str, name: str, wanted: int) -> e.PullWritten | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS), aclosing(self._log.follow(session_id, wanted)) as events:
                async for event in events:
                    if isinstance(event, e.PullWritten) and event.repository == name and event.wanted >= wanted:
                        return event
        return None

    async def _read_thread(self, session: Session, call: ToolCall) -> str:
        number, state = ReadThread.parse(call.input).number, session.state
        repo, us = self._forge.repo(state.repository), await self._forge.login()
        if not (found := await repo.thread(number)):
            raise ToolError(f"{state.repository.name} has no #{number}.")
        thread = await as_it_stood(repo, self._people, found, state.requested_at)
        comments = await fetch_comments(repo, thread)
        reading = await read_thread(
            repo,
            self._people,
            thread,
            comments,
            us=us,
            at=state.requested_at,
            trusted_bots=state.config.trusted_bots,
            shown={},
        )
        # What another session wrote may repeat what an outsider told it.
        author = await self._log.find_session(thread_alias(state.repository.key, number))
        repeats_outsider = thread.author.login == us and (not author or author.state.read_outsider)
        if (reading.quotes_outsider or repeats_outsider) and not state.read_outsider:
            await self._log.emit_event(session.id, e.OutsiderRead(source=f"#{number}"), epoch=session.epoch)
        return reading.text

    async def _reply_to_note(self, session: Session, call: ToolCall) -> str:
        reply, state, key = ReplyToNote.parse(call.input), session.state, f"{session.id}/reply/{call.id}"
        if state.is_review or state.origin.ancestors:
            raise ToolError("This session does not reply to notes. Put it in your review or your last message.")
        repository, number, note = await self._find_note(state, reply.note)
        first = note.in_reply_to or note.id
        if not await self._log.database.read(lambda c: has_key(c, session.id, key)):
            await self._check_quota(session, first)
        resolve = reply.resolve and not state.held and _came_after(state.pushes.get(repository.name), note)
        job = reviews.ReplyToNote(
            **dict(RepoId.of(repository)),
            session=session.id,
            asked_at=session.position,
            number=number,
            note=first,
            body=await parsed(defuse, reply.body, [state.requester]),
            resolve=resolve,
        )
        if not await self._through_the_outbox(key, job):
            return QUEUED
        if reply.resolve and not resolve:
            return "Replied, but left open: nothing has been pushed since the note."
        return "Replied and resolved." if resolve else "Replied."

    async def _find_note(self, state: State, note_id: int) -> tuple[Repository, int, Comment]:
        pulls = [(found, pull.number) for name, pull in state.pulls.items() if (found := state.grant.find(name))]
        if state.origin.is_pull_request and state.origin.thread:
            pulls.append((state.repository, state.origin.thread))
        for repository, number in pulls:
            note = await self._forge.repo(repository).note(note_id)
            if note and note.thread == number:
                return repository, number, note
        raise ToolError(f"This session's pull request has no note {note_id}.")

    async def _check_quota(self, session: Session, first_note: int) -> None:
        if session.state.replies >= MOST_REPLIES:
            raise ToolError(f"That is {MOST_REPLIES} replies for one request. Put the rest in your last message.")
        answers = await self._log.get_events(
            session.id, session.state.position_of(e.UserMessage), types=[e.NoteAnswered]
        )
        if any(isinstance(each, e.NoteAnswered) and each.note == first_note for each in answers):
            raise ToolError("You have already answered in that thread. Put anything more in your last message.")

    async def _submit_review(self, session: Session, call: ToolCall) -> str:
        review, state = SubmitReview.parse(call.input), session.state
        commit, number = state.grant.commit, state.origin.thread
        if not state.is_review or not commit or not number:
            raise ToolError("Only a reviewing session submits reviews.")
        git = await self._cache.refresh(state.repository, commit)
        span = f"refs/heads/{state.grant.base}...{commit}"
        diff = await git.text("diff", *PLAIN_DIFF, "-M", "-U3", span, limit=LARGEST_DIFF)
        changed = None
        if state.reviewed and state.reviewed != commit:
            with suppress(Refused):  # the forge no longer has that commit
                await self._cache.refresh(state.repository, state.reviewed)
                changed = await git.changed_paths(state.reviewed, commit)
        inline, strays = reviews.sort_notes(review.notes, diff, state.review_notes, changed)
        job = reviews.PostReview(
            **dict(RepoId.of(state.repository)),
            session=session.id,
            asked_at=session.position,
            number=number,
            commit=commit,
            body=review.body,
            inline=inline,
            strays=strays,
        )
        # Keyed by the request, not the call: one request, one review.
        if not await self._through_the_outbox(f"{session.id}/review/{state.position_of(e.UserMessage)}", job):
            return QUEUED
        return "The review for this request is posted. End your turn."


def _came_after(push: e.Push | None, note: Comment) -> bool:
    return push is not None and push.commit != note.commit and push.came_after(note.written)
