"""`git fetch origin pull/2/head`. A fork's commits are an outsider's text, so a session gets only those it names."""

import re

from bot.forge.cache import GitCache
from bot.forge.git import Git, GitError
from bot.forge.protocol import Host, Remote
from bot.gateway.outsiders import note_outsider
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.store.log import Log, Session

ASKED_FOR = re.compile(rb"ref-prefix (refs/pull/(\d{1,9})/(?:head|merge))\n")
MOST_AT_ONCE = 20


async def is_from_outsider(remote: Remote, number: int) -> bool:
    owner = await remote.fork_owner(number)
    return owner is not None and await remote.permission(owner.login) != "write"


async def is_on_a_branch(git: Git, commit: str) -> bool:
    """Or on a tag: either way, a writer has put it there."""
    try:
        return not await git.text("rev-list", "-1", commit, "--not", "--branches", "--tags")
    except GitError:  # the cache lacks it
        return False


class PullRefs:
    def __init__(self, log: Log, host: Host, cache: GitCache) -> None:
        self._log = log
        self._host = host
        self._cache = cache

    async def open(self, session: Session, repository: Repository, request: bytes) -> list[str]:
        """Fetches those that a request to list refs names, and lets the session have them. Returns the refs."""
        opened = []
        for name, number in list(dict.fromkeys(ASKED_FOR.findall(request)))[:MOST_AT_ONCE]:
            ref = name.decode()
            if commit := await self._cache.fetch_ref(repository, ref):
                await self._grant(session, repository, int(number), commit)
                opened.append(ref)
        return opened

    async def _grant(self, session: Session, repository: Repository, number: int, commit: str) -> None:
        is_merged = await is_on_a_branch(self._cache.git(repository), commit)
        if not is_merged and await is_from_outsider(self._host.remote(repository), number):
            await note_outsider(self._log, session, f"the commits of #{number}")
        if commit not in session.state.fetched.get(repository.name, []):
            fetched = e.PullFetched(repository=repository.name, commit=commit)
            await self._log.emit_event(session.id, fetched, epoch=session.epoch)
