"""Whether what a session has read could reach somebody who may not read it. The forge is asked afresh each time."""

import asyncio

from bot.forge.errors import Refused
from bot.forge.protocol import Forge, Host
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.session.state import State


async def is_more_private(host: Host, sibling: Repository, own: Repository) -> bool:
    ours, theirs = await asyncio.gather(host.remote(own).describe(), host.remote(sibling).describe())
    return theirs.private and not ours.private


def _may_have_read(state: State) -> list[Repository]:
    """A session remembers what it has read, so narrowing its grant would not keep that from anyone."""
    return list(state.siblings.values()) if state.position_of(e.SandboxStarted, e.ChildStarted) else []


async def would_leak(host: Host, state: State) -> bool:
    """To the readers of the session's own repository."""

    async def is_hidden(sibling: Repository) -> bool:
        try:
            return await is_more_private(host, sibling, state.repository)
        except Refused:  # the App has lost it, so only a private thread is known to be safe
            return sibling.private and not (await host.remote(state.repository).describe()).private

    return any(await asyncio.gather(*map(is_hidden, _may_have_read(state))))


async def would_leak_to(forge: Forge, state: State, login: str) -> bool:
    async def is_hidden(sibling: Repository) -> bool:
        repo = forge.repo(sibling)
        try:
            return (await repo.describe()).private and await repo.permission(login) == "none"
        except Refused:  # the App has lost it, and `would_leak` answers for that
            return False

    return any(await asyncio.gather(*map(is_hidden, _may_have_read(state))))
