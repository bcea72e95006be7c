"""A worker's sandboxes as a whole: snapshots, waiting copies, and reaping what nobody needs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from sqlalchemy import Connection, delete, select, update
from sqlalchemy.exc import SQLAlchemyError

from cowhand.config.settings import Settings
from cowhand.service import cancel
from cowhand.session.state import State
from cowhand.store.database import Database, upsert
from cowhand.store.leases import Lease
from cowhand.store.schema import sandboxes, sessions
from cowhand.telemetry import record_error
from worker.sandbox.link import Link
from worker.sandbox.provider import WORKSPACE, Provider, Resources, SandboxError

Source = Literal["image", "snapshot", "waiting"]
UNRECORDED_SECONDS = 30  # at least, between starting a sandbox and writing it down
SNAPSHOT_SECONDS = 7 * 86400


def limits(settings: Settings) -> Resources:
    return Resources(
        image="",
        memory_mb=settings.sandbox_memory_mb,
        cpus=settings.sandbox_cpus,
        processes=settings.sandbox_processes,
        disk_mb=settings.sandbox_disk_mb,
    )


async def prune_snapshots(provider: Provider, settings: Settings) -> None:
    newest_first = sorted((await provider.snapshots()).items(), key=lambda pair: -pair[1])
    for rank, (key, made) in enumerate(newest_first):
        if rank >= settings.snapshots or time.time() - made > SNAPSHOT_SECONDS:
            with suppress(SandboxError):  # still in use
                await provider.drop_snapshot(key)


class Fleet:
    def __init__(self, provider: Provider, database: Database, settings: Settings) -> None:
        self.provider, self.database, self.settings = provider, database, settings
        self._building: dict[str, asyncio.Event] = {}
        self._waiting: dict[str, str] = {}  # snapshot -> a started copy of it, the oldest first
        self._warming: set[str] = set()
        self._chores: set[asyncio.Task[None]] = set()

    @property
    def has_images(self) -> bool:
        return self.provider.name != "bubblewrap"

    @asynccontextmanager
    async def obtain(self, lease: Lease, key: str, image: str) -> AsyncIterator[tuple[str, Source, Callable[[], None]]]:
        """Yields a handle, where it came from, and what to call once setup is over.

        Sessions that want the same snapshot wait for the one that builds it.
        """
        if building := self._building.get(key):
            await building.wait()
        built = self._building[key] = asyncio.Event()

        def set_up() -> None:
            built.set()
            if self._building.get(key) is built:
                del self._building[key]

        handle = None
        try:
            source: Source = "waiting"
            resources = replace(limits(self.settings), image=image, snapshot=key)
            if handle := await self._claim_waiting(key, lease):
                set_up()
            elif key in await self.provider.snapshots():
                set_up()
                try:
                    source, handle = "snapshot", await self._provision(resources, lease)
                except SandboxError as error:  # another worker may have dropped or replaced it meanwhile
                    record_error("sandbox", error)
            if not handle:
                source, handle = "image", await self._provision(replace(resources, snapshot=None), lease)
            yield handle, source, set_up
            if source != "image" and self.settings.waiting_sandboxes:
                self._in_background(self._keep_one_waiting(key, resources))
        except BaseException:
            if handle:
                self.destroy_soon(handle)
            raise
        finally:
            set_up()

    async def destroy(self, handle: str) -> None:
        try:
            await self.database.write(lambda c: c.execute(delete(sandboxes).where(sandboxes.c.handle == handle)))
            await self.provider.destroy(handle)
        except (SandboxError, SQLAlchemyError) as error:
            record_error("sandbox", error)

    def destroy_soon(self, handle: str) -> None:
        self._in_background(self.destroy(handle))

    async def reap(self) -> None:
        existing, now = await self.provider.sandboxes(), time.time()
        wanted = await self.database.read(self._wanted)
        may_be_starting = max(UNRECORDED_SECONDS, self.settings.sandbox_idle_seconds)
        for handle, made in existing.items():
            if not wanted.get(handle, now - made < may_be_starting):
                await self.destroy(handle)
        if stale := [handle for handle, is_wanted in wanted.items() if not is_wanted]:
            await self.database.write(lambda c: c.execute(delete(sandboxes).where(sandboxes.c.handle.in_(stale))))
        await prune_snapshots(self.provider, self.settings)

    async def clear(self) -> None:
        """For a deployment that is about to be thrown away."""
        await self.close()
        for handle in await self.provider.sandboxes():
            await self.provider.destroy(handle)
        for key in await self.provider.snapshots():
            await self.provider.drop_snapshot(key)

    async def close(self) -> None:
        for handle in self._waiting.values():
            self.destroy_soon(handle)
        if self._chores:
            await asyncio.wait(self._chores, timeout=1)
        await cancel(self._chores)

    def _wanted(self, connection: Connection) -> dict[str, bool]:
        s, now, wanted = sessions.c, self.database.clock(), {}
        query = select(sandboxes, s.epoch.label("current"), s.state, s.lease_until, s.updated_at)
        for row in connection.execute(query.outerjoin(sessions, s.id == sandboxes.c.session_id)):
            if row.state is None:
                is_fresh = now - row.created_at < 2 * self.settings.sandbox_idle_seconds
                wanted[row.handle] = row.session_id is None and is_fresh
                continue
            in_use = any(each.handle == row.handle for each in State.model_validate_json(row.state).sandboxes.values())
            is_idle = now - max(row.updated_at, row.lease_until) > self.settings.sandbox_idle_seconds
            wanted[row.handle] = (in_use or row.epoch == row.current) and not is_idle
        return wanted

    async def _provision(self, resources: Resources, lease: Lease | None) -> str:
        handle = await self.provider.provision(resources)
        owner = {"session_id": lease.session_id, "epoch": lease.epoch} if lease else {"epoch": 0}
        row = {"handle": handle, "created_at": self.database.clock(), **owner}
        await self.database.write(lambda c: c.execute(upsert(c, sandboxes), row))
        return handle

    async def _claim_waiting(self, key: str, lease: Lease) -> str | None:
        if not (handle := self._waiting.pop(key, None)):
            return None
        claim = update(sandboxes).where(sandboxes.c.handle == handle, sandboxes.c.session_id.is_(None))
        claim = claim.values(session_id=lease.session_id, epoch=lease.epoch)
        return handle if await self.database.write(lambda c: c.execute(claim).rowcount) else None

    async def _keep_one_waiting(self, key: str, resources: Resources) -> None:
        if key in self._waiting or key in self._warming:
            return
        self._warming.add(key)
        try:
            handle = await self._provision(resources, None)
            link = await Link.open(await self.provider.connect(handle), 0, {})
            try:
                # A copy's files are all new to git, which has to read each of them once.
                await link.run(f'for each in {WORKSPACE}/*/; do git -C "$each" status --porcelain; done')
            finally:
                await link.close()
            self._waiting[key] = handle
            while len(self._waiting) > self.settings.waiting_sandboxes:
                await self.destroy(self._waiting.pop(next(iter(self._waiting))))
        except (SandboxError, SQLAlchemyError) as error:
            record_error("sandbox", error)
        finally:
            self._warming.discard(key)

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
