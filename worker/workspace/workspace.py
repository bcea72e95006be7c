"""A session's files on one hand, through however many sandboxes it takes."""

import asyncio
import time
from contextlib import suppress

from cowhand import events as e
from cowhand.errors import Failure, ToolError
from cowhand.telemetry import SECONDS, record_error
from cowhand.timeline import describe
from worker.prompts import prompt
from worker.sandbox.provider import SandboxError, SandboxGone
from worker.session import LeasedSession
from worker.workspace.boot import boot, start_services
from worker.workspace.checkpoints import Checkpoints, may_change_files
from worker.workspace.sandbox import Sandbox

DEFAULT_HAND = "sandbox"
HANDOVER_SECONDS = 0.7


class Workspace:
    def __init__(self, session: LeasedSession, name: str = DEFAULT_HAND) -> None:
        self.session, self.name, self.fleet = session, name, session.runtime.fleet
        self._sandbox: Sandbox | None = None
        self._checkpoints = Checkpoints(session, name)
        self._notes: list[str] = []
        self._told: set[str] = set()
        self._resynced: set[str] = set()

    async def open(self, call: e.ToolUse) -> Sandbox:
        """The first call that needs a sandbox starts it."""
        sandbox = await self.reconnect() or await self._boot(call)
        with suppress(SandboxGone):  # the call itself will find out
            await self._adopt_signed_commits(sandbox)
        return sandbox

    async def reconnect(self) -> Sandbox | None:
        started = self.session.state.sandboxes.get(self.name)
        sandbox = self._sandbox
        if started and sandbox and sandbox.handle == started.handle and not sandbox.link.closed:
            return sandbox
        await self._disconnect()
        if started:
            sandbox = Sandbox(self.session, self.fleet.provider, started.handle, started.env)
            try:
                await sandbox.connect()
                self._sandbox = sandbox
            except SandboxError:
                await self.lose()
        return self._sandbox

    async def lose(self) -> None:
        await self._disconnect()
        if started := self.session.state.sandboxes.get(self.name):
            # Logged first: a worker that has lost its lease must not destroy its successor's sandbox.
            await self.session.emit(e.SandboxLost(hand=self.name))
            await self.fleet.destroy(started.handle)

    def touched_by(self, call: e.ToolUse) -> None:
        if self._sandbox and may_change_files(call):
            self._checkpoints.save_soon(self._sandbox, call.position)

    def with_notes(self, text: str) -> str:
        """Adds what the model has not been told yet."""
        blocked = self.session.state.blocked_hosts
        standing = [f"{host} is blocked. A writer can comment `/cowhand allow {host}`." for host in blocked]
        standing += sorted(self._checkpoints.remarks)
        if problem := self._checkpoints.problem:
            standing.append(f"Your work could not be checkpointed, so push it soon: {problem}")
        notes, self._notes = self._notes + [note for note in standing if note not in self._told], []
        self._told.update(standing)
        return "\n".join([text.rstrip(), "", "<sandbox>", *notes, "</sandbox>"]).lstrip("\n") if notes else text

    async def interrupt(self) -> None:
        with suppress(SandboxError):
            if sandbox := await self.reconnect():
                await sandbox.link.interrupt()

    async def rest(self) -> None:
        """No turn ends before its checkpoint is stored, even if an earlier worker did the work."""
        session = self.session
        await self._checkpoints.flush()
        if self.name not in session.state.sandboxes:
            return
        unsaved = await self._checkpoints.unsaved_steps(session.position + 1)
        if not (sandbox := await self.reconnect() if unsaved else self._sandbox):
            return
        if unsaved:
            self._checkpoints.save_soon(sandbox, unsaved[-1].position)
            await self._checkpoints.flush()
        if problem := self._checkpoints.problem:
            await session.emit(e.WorkLeft(problem=problem))
            return
        with suppress(SandboxError):
            for repository in session.state.grant.repositories:
                if repository.writable and (await sandbox.script("unpushed", repository)).output.strip():
                    await session.emit(e.WorkLeft())
                    break

    async def close(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._checkpoints.flush(), HANDOVER_SECONDS)
        await self._disconnect()

    async def _disconnect(self) -> None:
        await self._checkpoints.abandon()
        if sandbox := self._sandbox:
            self._sandbox = None
            await sandbox.link.close()

    async def _boot(self, call: e.ToolUse) -> Sandbox:
        began, session = time.monotonic(), self.session
        had_one = e.SandboxStarted.type in session.state.latest
        booted = await boot(session, self.fleet)
        self._sandbox = sandbox = booted.sandbox
        try:
            restored = await self._checkpoints.restore(sandbox)
            await start_services(booted)
        except SandboxError as error:
            await self._disconnect()
            await self.fleet.destroy(sandbox.handle)
            if isinstance(error, SandboxGone):
                record_error("sandbox", error)
                raise ToolError("The sandbox died as it started, and this call did not run. Try again.") from error
            raise Failure("sandbox", f"The checkpoint could not be restored: {error}") from error
        missing = await self._checkpoints.unsaved_steps(call.position) if had_one else []
        SECONDS.labels(f"sandbox_from_{booted.source}").observe(seconds := time.monotonic() - began)
        await session.emit(
            e.SandboxStarted(
                hand=self.name,
                provider=self.fleet.provider.name,
                handle=sandbox.handle,
                source=booted.source,
                seconds=seconds,
                env=sandbox.env,
                setup_failed=booted.setup_failed,
                restored=restored,
            )
        )
        steps = list(map(describe, missing[-20:]))
        if note := prompt("booted", restored=restored, missing=steps, notes=booted.notes):
            self._notes.append(note)
        # Unless the model was told of the loss, it made this call believing that those steps had happened.
        if missing and session.state.latest.get(e.SandboxLost.type, 0) > call.position:
            self._checkpoints.save_soon(sandbox, call.position)
            raise ToolError(self.with_notes("The sandbox was lost, so this call did not run."))
        return sandbox

    async def _adopt_signed_commits(self, sandbox: Sandbox) -> None:
        state = self.session.state
        for push in state.pushes.values():
            repository = state.grant.find(push.repository)
            if repository and push.unsigned and push.commit not in self._resynced:
                result = await sandbox.script("resync", repository, UNSIGNED=push.unsigned, SIGNED=push.commit)
                if result.exit_code:
                    self._notes.append(f"GitHub signed your commits anew. Move onto them: {result.output}")
                self._resynced.add(push.commit)
