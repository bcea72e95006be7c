"""Turns a writer's call into a message in the thread's session, which it creates if there is none."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from bot import granting
from bot.access import writers_among
from bot.github.app import Repo
from bot.github.payloads import Repository, User, timestamp
from bot.images import fetch_images
from bot.prompts import prompt
from bot.pulls import describe_pull, track
from bot.repository_files import EmptyRepository, RepositoryFiles, read_repository_files
from bot.runtime import Bot
from bot.steering import renewed_config
from bot.text.aside import parsed
from bot.text.hidden import visible
from bot.text.invisible import without_invisible
from bot.threads import Thread
from bot.triggers.call import Call
from cowhand import events as e
from cowhand.config.grant import Grant
from cowhand.config.repository import ConfigError
from cowhand.store.log import Session, add_alias, append, create_session, new_session_id

REVIEW_HARNESS = "review"


class Request:
    def __init__(self, bot: Bot, repo: Repo, call: Call, sessions: list[Session], command: str | None) -> None:
        self.bot, self.repo, self.call, self.command = bot, repo, call, command
        self.is_for_the_agent = command not in ("stop", "status", "help")
        follows_the_latest = command in ("retry", "budget", "allow", "status") and bool(sessions)
        self.reviewing = _reviews(sessions[0]) if follows_the_latest else command == "review"
        self.session = next((each for each in sessions if _reviews(each) == self.reviewing), None)
        # A call on a session's pull request in a further repository does not move the session there.
        self.home = bot.github.of(self.session.state.repository) if self.session else repo
        self.is_abroad = self.home.id != repo.id
        self.fetches: list[asyncio.Task[Any]] = []

    def prefetch(self) -> None:
        repo, issue = self.repo, self.call.issue
        if not self.fetches:
            work = [read_repository_files(self.home), Thread.fetch(repo, issue), self._pull(), repo.app.author(repo)]
            self.fetches = list(map(asyncio.create_task, work))

    async def _pull(self) -> e.Json | None:
        """The pull request that was called on, unless it is this session's own."""
        issue, session = self.call.issue, self.session
        if issue.pull_request and not self.is_abroad and (not session or session.state.origin.thread == issue.number):
            return dict(await self.repo.get(f"pulls/{issue.number}"))
        return None

    async def decline(self, kind: str, **values: object) -> None:
        """Says why nothing was started. A `retry` would not know that only a plan or a review was wanted."""
        await self.call.reply(self.bot, kind, may_retry=self.command not in ("plan", "review"), **values)

    async def send(self, words: str | None = None, **effects: Any) -> None:
        """`words` stand in for the caller's own."""
        bot, call = self.bot, self.call
        self.prefetch()
        try:
            files, thread, pull, author = await asyncio.gather(*self.fetches)
        except ConfigError as error:
            return await self.decline("bad_config", problem=str(error))
        except EmptyRepository:
            return await self.decline("empty")
        if pull and self._fork_has_moved(pull):
            return await self.decline("moved")
        if self.session and await granting.knows_too_much(bot.github, self.session.state, call.sender.login):
            return await self.decline("knows_too_much")
        configured = await self._configure(files, pull)
        message = await self._message(thread, configured, pull, words, effects)
        created = e.SessionCreated(
            title=without_invisible(call.issue.title),
            author=author,
            harness=REVIEW_HARNESS if self.reviewing else files.config.harness,
            thread=call.issue.number,
            is_pull_request=call.issue.pull_request,
        )
        before = self.session and await bot.log.get_latest(self.session.id, self.session.state, e.SessionConfigured)
        changed = [configured] if before and before.model_dump() != configured.model_dump() else []

        def write(connection: Connection) -> str:
            proposed = new_session_id()
            session_id = add_alias(connection, call.place.alias(self.reviewing), proposed)
            if session_id == proposed:
                create_session(connection, session_id, created, configured)
                if pull and not configured.grant.own_branch:
                    own = configured.grant.repositories[0]
                    track(connection, session_id, own, describe_pull(own.name, pull, own=False))
            append(connection, session_id, [*changed, message], key=call.key)
            return session_id

        await bot.log.announce(await bot.database.write(write), [message])

    def _fork_has_moved(self, pull: e.Json) -> bool:
        pushed_at = (pull["head"]["repo"] or {}).get("pushed_at")
        if self.call.commit or not pushed_at or not granting.is_from_a_fork(pull):
            return False
        return timestamp(pushed_at) > self.call.at

    async def _configure(self, files: RepositoryFiles, pull: e.Json | None) -> e.SessionConfigured:
        repo, call = self.home, self.call
        found = Repository(**await repo.get()) if self.is_abroad else call.repository
        own = granting.describe(repo, found, writable=not self.reviewing)
        commit = (call.commit or pull["head"]["sha"]) if pull else None
        if self.session:
            grant: Grant = self.session.state.grant
            own = own.model_copy(update={"name": grant.repositories[0].name})  # its sandbox knows this name
            commit = (commit or grant.commit) if grant.commit else None
        else:
            grant = await granting.first_grant(repo, own, call.issue, files.config.branch_prefix, pull, commit)
            commit = grant.commit
        others = await granting.siblings(repo, own, files, call.sender.login)
        return e.SessionConfigured(
            grant=grant.model_copy(update={"repositories": [own, *others], "commit": commit}),
            config=renewed_config(self.session.state, files.config) if self.session else files.config,
            instructions=files.instructions,
            pull_request_template=files.pull_request_template,
        )

    async def _message(
        self, thread: Thread, configured: e.SessionConfigured, pull: e.Json | None, words: str | None, effects: e.Json
    ) -> e.UserMessage:
        repo, call, state = self.repo, self.call, self.session and self.session.state
        notes = [(each, await each.text()) for each in call.notes]
        typed = (await parsed(visible, call.text)).strip() if call.source else ""
        own_words = {each.path: text for each, text in notes} | ({call.source: typed} if call.source else {})
        others = [call.author] if call.author and call.author != call.sender else []
        written_by = others[0].login if others and typed and not words else None
        if pull and granting.is_from_a_fork(pull):
            others.append(User(**(pull["head"]["user"] or {"login": "ghost"})))
        reading, writers = await asyncio.gather(
            thread.read(
                repo,
                at=call.at,
                trusted_bots=configured.config.trusted_bots,
                shown=_shown(state.shown if state else {}, call),
                request=own_words,
            ),
            writers_among(repo, others),
        )
        images, unread = await fetch_images(repo, reading.sources | own_words)
        standing = words or typed or prompt("standing", kind=call.kind, is_pull_request=call.issue.pull_request)
        text = prompt(
            "request",
            thread=reading.text,
            unread_images=unread[:20],
            commit=configured.grant.commit if pull else None,
            reviewing=self.reviewing,
            reviewed=state and state.reviewed,
            is_new=state is None,
            author=call.sender.login,
            number=call.issue.number,
            text=standing,
            written_by=written_by,
            notes=notes,
            plan_only=effects.get("plan_only"),
        )
        return e.UserMessage(
            author=call.sender.login,
            text=text,
            summary=(typed or standing)[:500],
            images=images,
            unread_image_urls=[url[:300] for url in unread[:20]],
            thread=state.origin.thread if state and self.is_abroad else call.issue.number,
            shown=reading.shown,
            sent_at=call.at,
            quotes_outsider=reading.quotes_outsider or any(each.login not in writers for each in others),
            **effects,
        )


def _reviews(session: Session) -> bool:
    return not session.state.repository.writable


def _shown(shown: dict[str, int], call: Call) -> dict[str, int]:
    """A label or a mention in the description refers to the description as it is now."""
    return (
        shown if call.source else {name: last for name, last in shown.items() if name != f"issues/{call.issue.number}"}
    )
