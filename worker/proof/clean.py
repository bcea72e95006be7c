"""A sandbox that the agent never touched."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from worker.sandbox.provider import SandboxError
from worker.session import LeasedSession
from worker.workspace.boot import Booted, boot, get_ready
from worker.workspace.sandbox import Sandbox

PATHS = "/tmp/cowhand-paths"


@dataclass(frozen=True)
class Overlay:
    """Makes some files as they are in another commit."""

    source: str = ""
    copied: Collection[str] = ()
    deleted: Collection[str] = ()

    async def apply(self, sandbox: Sandbox) -> None:
        await _for_each(sandbox, self.deleted, "rm -f")
        await _for_each(sandbox, self.copied, f"git --literal-pathspecs checkout --quiet {self.source}")


async def _for_each(sandbox: Sandbox, paths: Collection[str], command: str) -> None:
    if not paths:
        return
    await sandbox.link.write_file(PATHS, "\0".join(paths).encode())
    result = await sandbox.run(f"xargs -0 {command} -- <{PATHS}")
    if result.exit_code:
        raise SandboxError(result.output[-300:])


@asynccontextmanager
async def clean_sandbox(
    session: LeasedSession, commit: str | None, overlay: Overlay | None = None
) -> AsyncIterator[Booted]:
    """At that commit, with its dependencies installed and the services up. The recipe is the default branch's."""
    fleet = session.runtime.fleet
    booted = await boot(session, fleet, commit)
    try:
        if overlay:
            await overlay.apply(booted.sandbox)
        await get_ready(booted)
        yield booted
    finally:
        await booted.sandbox.link.close()
        fleet.destroy_soon(booted.sandbox.handle)
