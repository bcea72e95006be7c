"""A sandbox that the agent never touched."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from worker.session import LeasedSession
from worker.workspace.boot import Booted, boot, get_ready


@asynccontextmanager
async def clean_sandbox(session: LeasedSession, commit: str | None) -> AsyncIterator[Booted]:
    """At that commit, with its dependencies installed and the services up. The recipe is the default branch's."""
    fleet = session.runtime.fleet
    booted = await boot(session, fleet, commit)
    try:
        await get_ready(booted)
        yield booted
    finally:
        await booted.sandbox.link.close()
        fleet.destroy_soon(booted.sandbox.handle)
