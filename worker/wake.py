"""Takes sessions that are due, keeps their leases, and hands them over on the way out."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError
from structlog.contextvars import bind_contextvars

from cowhand import events as e
from cowhand import leases
from cowhand.log import SHARED_POOL, LeaseLost, append, read_session
from cowhand.service import cancel, every, running
from cowhand.telemetry import QUEUED, RUNNING, logger, record_error
from worker.runtime import Runtime
from worker.session import LeasedSession
from worker.turn import run_turn


class Worker:
    def __init__(self, runtime: Runtime, pool: str = SHARED_POOL) -> None:
        self.runtime, self.pool = runtime, pool
        self.settings, self.log, self.database = runtime.settings, runtime.log, runtime.log.database
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._held: dict[LeasedSession, asyncio.Task[None]] = {}
        self._claiming = 0
        self._room_made = asyncio.Event()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        try:
            async with running(
                self.log.doorbell.listen(self.wake, self.has_room),
                every(1, self._sweep, "queue", sooner=self._room_made),
                every(min(1, self.settings.lease_seconds / 4), self._renew, "queue"),
            ):
                yield
        finally:
            await cancel(self._held.values())

    def has_room(self) -> bool:
        return len(self._held) + self._claiming < self.settings.worker_sessions

    async def wake(self, session_id: str) -> None:
        """Safe at any time, any number of times."""
        try:
            for session in [each for each in self._held if each.id == session_id]:
                await session.catch_up()
            if self.has_room():
                await self._start(session_id)
        except SQLAlchemyError as error:
            record_error("queue", error, session=session_id)

    async def _start(self, session_id: str) -> None:
        def claim(connection: Connection) -> LeasedSession | None:
            seconds, most = self.settings.lease_seconds, self.settings.repository_sessions
            if not (lease := leases.claim(connection, session_id, self.pool, seconds, most)):
                return None
            append(connection, session_id, [e.StatusRunning(worker=self.name)])
            return LeasedSession(self.runtime, lease, read_session(connection, session_id))

        self._claiming += 1
        try:
            if session := await self.database.write(claim):
                self._held[session] = asyncio.create_task(self._run(session))
        finally:
            self._claiming -= 1

    async def _run(self, session: LeasedSession) -> None:
        bind_contextvars(session=session.id)
        logger.info("woke", epoch=session.lease.epoch)
        try:
            with RUNNING.track_inprogress():
                await run_turn(session)
        except (LeaseLost, SQLAlchemyError) as error:
            record_error("queue", error)
            await self._hand_over(session)
        except asyncio.CancelledError:
            await self._hand_over(session)
            raise
        finally:
            del self._held[session]
            self._room_made.set()

    async def _hand_over(self, session: LeasedSession) -> None:
        with suppress(SQLAlchemyError):  # then the lease lapses by itself
            await self.database.write(lambda c: leases.release(c, session.lease, wake_at=time.time()))
            await self.log.wake(session.id)

    async def _sweep(self) -> None:
        due = await self.database.read(lambda c: leases.due(c, self.pool, self.settings.repository_sessions))
        QUEUED.set(len(due))
        room = self.settings.worker_sessions - len(self._held) - self._claiming
        await asyncio.gather(*(self.wake(session_id) for session_id in due[: max(room, 0)]))

    async def _renew(self) -> None:
        if not (held := dict(self._held)):
            return

        def renew(connection: Connection) -> dict[leases.Lease, int]:
            last_inputs = leases.renew(connection, [each.lease for each in held], self.settings.lease_seconds)
            for session in held:
                if session.draft:
                    leases.show_draft(connection, session.lease, session.draft)
            return last_inputs

        last_inputs = await self.database.write(renew)
        for session, task in held.items():
            if session.lease not in last_inputs:
                if not task.cancelling():
                    task.cancel()
            elif last_inputs[session.lease] > session.position:
                await session.catch_up()
