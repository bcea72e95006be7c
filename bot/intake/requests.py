"""Gathers what a request in a thread needs: the session's grant and configuration, and the text for the model."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from bot.access import grants
from bot.access.people import People
from bot.forge.errors import Refused
from bot.forge.model import Comment, PullRequest, RepositoryInfo, User
from bot.forge.protocol import Forge, Repo
from bot.intake.guards import Guards
from bot.intake.trigger import Trigger
from bot.prompts import prompt
from bot.reading.files import RepositoryFiles, read_repository_files
from bot.reading.images import fetch_images
from bot.reading.threads import Quoted, description_series, fetch_comments, read_thread
from bot.reconcile.decide import describe
from bot.text.aside import parsed
from bot.text.hidden import visible
from bot.text.invisible import without_invisible
from cowhand import events as e
from cowhand.config.settings import Settings
from cowhand.service import cancel
from cowhand.session.state import State
from cowhand.store.log import Session
from cowhand.store.submitting import Opening

REVIEW_HARNESS = "review"


class ForkMoved(Exception):
    """It was pushed to after the request, so nobody knows which commit the writer saw."""


@dataclass(frozen=True)
class Fetched:
    files: RepositoryFiles
    comments: list[Comment]
    pull: PullRequest | None  # the one that was called on, unless it is the session's own
    author: e.Author
    co_author: e.Author | None
    may_read: list[str]


@dataclass(frozen=True)
class Prepared:
    opening: Opening
    message: e.UserMessage
    pull: e.Pull | None


async def co_author_for(repo: Repo, sender: User | None) -> e.Author | None:
    with suppress(Refused):  # the account has gone
        return await repo.author(sender.login) if sender else None
    return None


def kept_budget(state: State | None) -> float | None:
    """A session that was started on no thread was given its own budget."""
    return state.config.budget if state and not state.origin.thread else None


class ThreadRequest:
    def __init__(
        self,
        settings: Settings,
        forge: Forge,
        people: People,
        guards: Guards,
        trigger: Trigger,
        session: Session | None,
        reviewing: bool,
    ) -> None:
        self._settings = settings
        self._forge = forge
        self._people = people
        self._guards = guards
        self.trigger = trigger
        self.session = session
        self.reviewing = reviewing
        self._state = session.state if session else None
        self._fetching: asyncio.Task[Fetched] | None = None
        self.repo = forge.repo(trigger.where)
        # A call on a session's pull request in a further repository does not move the session there.
        self.home = forge.repo(session.state.repository) if session else self.repo
        self.is_in_other_repository = self.home.id != self.repo.id

    async def describe_home(self) -> RepositoryInfo:
        return await self.home.describe() if self.is_in_other_repository else self.trigger.repository

    def start_fetching(self) -> asyncio.Task[Fetched]:
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def stop_fetching(self) -> None:
        await cancel(filter(None, [self._fetching]))

    async def prepare(self, words: str | None, effects: e.Json) -> Prepared:
        """`words` stand in for the caller's own. `effects` are further fields of the message."""
        fetched, thread = await self.start_fetching(), self.trigger.thread
        fork = fetched.pull.fork if fetched.pull else None
        if fork and not self.trigger.commit and (fork.pushed_at or 0) > self.trigger.moment.at:
            raise ForkMoved
        configured = await self._configure(fetched)
        created = e.SessionCreated(
            title=without_invisible(thread.title),
            author=fetched.author,
            harness=REVIEW_HARNESS if self.reviewing else fetched.files.config.harness,
            thread=thread.number,
            is_pull_request=thread.is_pull_request,
        )
        theirs = fetched.pull if not configured.grant.own_branch else None
        return Prepared(
            opening=Opening(created, configured),
            message=await self._message(fetched, configured, words, effects),
            pull=describe(configured.grant.repositories[0].name, theirs, own=False) if theirs else None,
        )

    async def _fetch(self) -> Fetched:
        sender = self.trigger.sender if self.trigger.sender.is_person else None
        return Fetched(
            *await asyncio.gather(
                read_repository_files(self.home, self._settings, login=sender.login if sender else None),
                fetch_comments(self.repo, self.trigger.thread),
                self._pull(),
                self.repo.author(),
                co_author_for(self.repo, sender),
                self._guards.readable_note_sources(self.home, sender),
            )
        )

    async def _pull(self) -> PullRequest | None:
        thread, state = self.trigger.thread, self._state
        is_its_origin = state is None or state.origin.thread == thread.number
        if thread.is_pull_request and is_its_origin and not self.is_in_other_repository:
            return await self.repo.pull(thread.number)
        return None

    async def _configure(self, fetched: Fetched) -> e.SessionConfigured:
        trigger, state, files = self.trigger, self._state, fetched.files
        found = await self.describe_home()
        own = found.granted(self._forge.url, self.home.id.installation, writable=not self.reviewing)
        commit = (trigger.commit or fetched.pull.head) if fetched.pull else None
        if state:
            grant = state.grant
            own = own.model_copy(update={"name": state.repository.name})  # its sandbox knows this name
            commit = (commit or grant.commit) if grant.commit else None
        else:
            prefix = files.config.branch_prefix
            grant = await grants.first_grant(self.home, own, trigger.thread, prefix, fetched.pull, commit)
            commit = grant.commit
        requester = trigger.sender.login
        others = await grants.siblings(self.home, own, files.config, files.gitmodules, requester, self._settings)
        if not state and grant.own_branch:
            remotes = [self._forge.repo(each) for each in others if each.writable]
            grant = grant.model_copy(update={"branch": await grants.free_name(grant.branch, remotes)})
        grant = grant.model_copy(update={"repositories": [own, *others], "commit": commit})
        return files.configure(grant, kept_budget(state), fetched.may_read)

    async def _message(
        self, fetched: Fetched, configured: e.SessionConfigured, words: str | None, effects: e.Json
    ) -> e.UserMessage:
        trigger, state, thread = self.trigger, self._state, self.trigger.thread
        notes = [await Quoted.of(each) for each in trigger.notes]
        typed = (await parsed(visible, trigger.text)).strip() if trigger.source else ""
        own_words = [(each.comment, each.text) for each in notes] + (
            [(trigger.source, typed)] if trigger.source else []
        )
        others = self._other_authors(fetched.pull)
        reading, writers = await asyncio.gather(
            read_thread(
                self.repo,
                self._people,
                thread,
                fetched.comments,
                us=await self._forge.login(),
                at=trigger.moment.at,
                trusted_bots=configured.config.trusted_bots,
                shown=self._shown(),
                request=[comment for comment, _ in own_words],
            ),
            self._people.writers_among(self.repo, others),
        )
        images, unread = await fetch_images(self.repo, [*reading.sources, *own_words])
        asked = words or typed or prompt("standing", kind=trigger.kind, is_pull_request=thread.is_pull_request)
        text = prompt(
            "request",
            thread=reading.text,
            unread_images=unread[:20],
            commit=configured.grant.commit if fetched.pull else None,
            reviewing=self.reviewing,
            reviewed=state and state.reviewed,
            merged=state and state.just_merged,
            is_new=state is None,
            author=trigger.sender.login,
            number=thread.number,
            text=asked,
            written_by=trigger.author.login if trigger.author and trigger.is_by_another and asked == typed else None,
            notes=notes,
            plan_only=effects.get("plan_only"),
        )
        return e.UserMessage(
            author=trigger.sender.login,
            co_author=fetched.co_author,
            has_account=trigger.sender.is_person,
            moment=trigger.moment,
            thread=state.origin.thread if state and self.is_in_other_repository else thread.number,
            text=text,
            summary=(typed or asked)[:500],
            images=images,
            unread_image_urls=[url[:300] for url in unread[:20]],
            shown=reading.shown,
            quotes_outsider=reading.quotes_outsider or any(each.login not in writers for each in others),
            **effects,
        )

    def _other_authors(self, pull: PullRequest | None) -> list[User]:
        """Of text or code that the request brings along."""
        trigger = self.trigger
        others = [trigger.author] if trigger.author and trigger.is_by_another else []
        return [*others, pull.fork.owner] if pull and pull.fork else others

    def _shown(self) -> dict[str, int]:
        """A label or a mention in the description refers to the description as it is now."""
        shown = dict(self._state.shown) if self._state else {}
        if not self.trigger.source:
            shown.pop(description_series(self.trigger.thread.number), None)
        return shown
