"""The door for `cowhand run`: a session on any git remote, with no forge."""

from bot.forge.plain import AUTHOR, PlainHost
from bot.reading.files import read_repository_files
from bot.text.links import urls_in
from cowhand import events as e
from cowhand.config.grant import Grant, Repository, branch_name
from cowhand.config.repository import Config
from cowhand.config.settings import Settings
from cowhand.errors import Misconfigured
from cowhand.prompts import prompt
from cowhand.session.intents import Access, Ask, Stop
from cowhand.store.log import Log
from cowhand.store.money import spent_by
from cowhand.store.submitting import Opening, submit


class Terminal:
    def __init__(self, settings: Settings, log: Log, host: PlainHost) -> None:
        self._settings = settings
        self._log = log
        self._host = host

    async def start(
        self, session_id: str, repository: Repository, title: str, config: Config | None = None, is_sealed: bool = False
    ) -> None:
        """The session is in a pool of its own: only the process that has its remote's credentials can run it."""
        files = await read_repository_files(self._host.remote(repository), self._settings, config)
        branch = branch_name(files.config.branch_prefix, session_id[:6], title)
        grant = Grant(repositories=[repository], branch=branch, base=repository.default_branch, is_sealed=is_sealed)
        configured = files.configure(grant)
        created = e.SessionCreated(title=title, author=AUTHOR, harness=files.config.harness)
        await submit(self._log, opening=Opening(created, configured, id=session_id, pool=session_id))

    async def configure(self, grant: Grant) -> e.SessionConfigured:
        repository = grant.repositories[0]
        if not await self._host.cache.git(repository).heads(grant.base):
            raise Misconfigured(f"{repository.url} no longer has {grant.base}, which this session started from.")
        return (await read_repository_files(self._host.remote(repository), self._settings)).configure(grant)

    async def ask(
        self, session_id: str, author: str, words: str, budget: float | None, configured: e.SessionConfigured | None
    ) -> None:
        text = prompt("task", author=author, text=words)
        message = e.UserMessage(
            author=author,
            door="terminal",
            moment=self._now(),
            text=text,
            summary=words,
            links=urls_in(words),
            budget=budget,
        )
        spent = await self._log.database.read(lambda c: spent_by(c, session_id))
        most = self._settings.max_budget
        access = Access(may_instruct=True, is_served=True, would_leak=False, max_budget=most, spent=spent)
        outcome = await submit(
            self._log, Ask(message=message, access=access, configured=configured), session_id=session_id
        )
        if outcome.refusal:
            raise Misconfigured(f"--budget has to be above the ${spent:.2f} that is spent, and at most ${most:g}.")

    async def stop(self, session_id: str) -> None:
        await submit(self._log, Stop(reason="interrupted in the terminal", moment=self._now()), session_id=session_id)

    def _now(self) -> e.Moment:
        now = self._log.clock()
        return e.Moment(at=int(now), heard=now, is_direct=True)
