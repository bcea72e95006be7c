"""Keeps a sandbox's work in the database, in the background, while the model thinks."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update
from sqlalchemy.exc import SQLAlchemyError

from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.store.log import LeaseLost
from cowhand.store.schema import checkpoints
from cowhand.telemetry import SECONDS, record_error
from cowhand.tools import DEFAULT_HAND, Bash, Editor
from worker.sandbox.checkpoint import Checkpoint, CheckpointTooLarge, RestoreIncomplete, capture, restore
from worker.sandbox.provider import SandboxError, SandboxGone
from worker.session import LeasedSession
from worker.workspace.sandbox import Sandbox, directory_of

c = checkpoints.c
HISTORY_FACTOR = 2  # older checkpoints, which `cowhand fork` uses, may take this many times the size limit
# Steps that come faster than this share a checkpoint, and so do those of a repository that is slow to capture.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 30
PAUSE_FACTOR = 10  # times as long as the last capture took


def may_change_files(call: e.Event) -> bool:
    if not isinstance(call, e.ToolUse):
        return False
    return call.name == Bash.name or (call.name == Editor.name and call.input.get("command") != "view")


class Checkpoints:
    def __init__(self, session: LeasedSession, hand: str) -> None:
        self.session, self.hand = session, hand
        self.remarks: set[str] = set()
        self._failure: str | None = None
        self._unsaved: dict[str, str] = {}  # repository -> why its work is too large
        self._wanted = self._done = 0
        self._fingerprints: dict[str, str] = {}
        self._saving: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()
        self._not_before = 0.0
        self._limit = session.settings.checkpoint_mb * 2**20

    @property
    def problem(self) -> str | None:
        return next(iter(self._unsaved.values()), self._failure)

    @property
    def _repositories(self) -> list[Repository]:
        return [each for each in self.session.state.grant.repositories if each.writable]

    def _place(self, repository: Repository) -> str:
        return f"{self.hand} {repository.name}"

    def _at(self, repository: Repository) -> ColumnElement[bool]:
        return (c.session_id == self.session.id) & (c.place == self._place(repository))

    def save_soon(self, sandbox: Sandbox, position: int) -> None:
        self._wanted = max(self._wanted, position)
        self._done = min(self._done, position - 1)  # an attempt at this position may have failed
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save_until_current(sandbox))

    async def flush(self) -> None:
        if self._saving:
            self._hurry.set()
            try:
                await self._saving
            finally:
                self._hurry.clear()

    async def abandon(self) -> None:
        if self._saving:
            self._saving.cancel()
            await asyncio.gather(self._saving, return_exceptions=True)
        self._saving, self._fingerprints, self._wanted, self._done = None, {}, 0, 0

    def may_be_changed_by(self, call: e.Event) -> bool:
        is_here = isinstance(call, e.ToolUse) and (call.input.get("hand") or DEFAULT_HAND) == self.hand
        return is_here and may_change_files(call)

    async def unsaved_steps(self, before: int) -> list[e.Event]:
        if not self._repositories:
            return []
        query = select(c.covers).where(self._at(self._repositories[0])).order_by(c.position.desc()).limit(1)
        covers = await self.session.log.database.read(lambda connection: connection.scalar(query))
        return await self.steps_between(covers, before)

    async def steps_between(self, covers: int | None, before: int) -> list[e.Event]:
        calls = await self.session.log.get_events(self.session.id, (covers or 0) + 1, before, [e.ToolUse])
        return [call for call in calls if self.may_be_changed_by(call)]

    async def restore(self, sandbox: Sandbox) -> int | None:
        """Returns the position that the restored files cover, if any were restored."""
        covered = []
        for repository in self._repositories:
            query = select(c.covers, c.bundle).where(self._at(repository)).order_by(c.position.desc()).limit(1)

            def latest(connection: Connection, query: Any = query) -> Row[Any] | None:
                return connection.execute(query).first()

            if row := await self.session.log.database.read(latest):
                try:
                    await restore(sandbox.link, directory_of(repository), row.bundle)
                except RestoreIncomplete as error:
                    self.remarks.add(str(error))
                except SandboxGone:
                    raise
                except SandboxError as error:  # ending the turn instead would end every later one too
                    record_error("sandbox", error)
                    self.remarks.add(f"Your unpushed work in {repository.name} is missing, or partly so. {error}")
                    continue
                if branch := self.session.state.forked_from:
                    await sandbox.script("rebranch", repository, FORKED_FROM=branch)
                covered.append(row.covers)
        return min(covered, default=None)

    async def _save_until_current(self, sandbox: Sandbox) -> None:
        while self._done < self._wanted:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(SHORTEST_PAUSE, self._not_before - time.monotonic())):
                    await self._hurry.wait()
            position, began = self._wanted, time.monotonic()
            try:
                with SECONDS.labels("checkpoint").time():
                    for repository in self._repositories:
                        await self._save(sandbox, repository, position)
                self._failure = None
            except (SandboxGone, LeaseLost):  # the session's next step finds that out too
                return
            except SQLAlchemyError as error:
                record_error("queue", error)
                self._failure = "the database did not take it."
            except SandboxError as error:
                record_error("sandbox", error)
                self._failure = str(error)
            self._done, now = position, time.monotonic()
            self._not_before = now + min(LONGEST_PAUSE, PAUSE_FACTOR * (now - began))

    async def _save(self, sandbox: Sandbox, repository: Repository, position: int) -> None:
        unless, directory = self._fingerprints.get(repository.name), directory_of(repository)
        try:
            taken = await capture(sandbox.link, directory, repository.default_branch, unless=unless, limit=self._limit)
        except CheckpointTooLarge as error:
            self._fingerprints[repository.name] = error.fingerprint
            self._unsaved[repository.name] = str(error)
            return
        if taken is None and repository.name in self._unsaved:
            return
        await self.session.write(lambda connection: self._store(connection, repository, position, taken))
        self._unsaved.pop(repository.name, None)
        if taken:
            self._fingerprints[repository.name] = taken.fingerprint
            self.remarks |= {f"Checkpoints cannot hold {name}." for name in taken.left_out[:5]}

    def _store(self, connection: Connection, repository: Repository, position: int, new: Checkpoint | None) -> None:
        here = self._at(repository)
        if new is None:
            latest = select(c.position).where(here).order_by(c.position.desc()).limit(1).scalar_subquery()
            connection.execute(update(checkpoints).where(here, c.position == latest).values(covers=position))
            return
        room, oldest = HISTORY_FACTOR * self._limit - len(new.bundle), 0
        for row in connection.execute(select(c.position, c.size).where(here).order_by(c.position.desc())):
            if (room := room - row.size) < 0:
                oldest = max(oldest, row.position)
        connection.execute(delete(checkpoints).where(here, (c.position <= oldest) | (c.position >= position)))
        row_key = {"session_id": self.session.id, "place": self._place(repository), "position": position}
        connection.execute(
            insert(checkpoints), row_key | {"covers": position, "size": len(new.bundle), "bundle": new.bundle}
        )
