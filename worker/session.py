"""A session as the worker that holds its lease sees it."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection

from cowhand import events as e
from cowhand.errors import Park
from cowhand.store import leases, money
from cowhand.store.leases import Lease
from cowhand.store.log import Session, append, read_events
from cowhand.telemetry import DOLLARS, TOKENS
from worker.runtime import Runtime

__all__ = ["LeasedSession", "Park"]

T = TypeVar("T")
FRESH_SECONDS = 0.01


class LeasedSession:
    def __init__(self, runtime: Runtime, lease: Lease, stored: Session) -> None:
        self.runtime, self.lease, self.stored = runtime, lease, stored
        self.settings, self.log = runtime.settings, runtime.log
        self.id, self.state = stored.id, stored.state
        self.position = stored.position  # `state` is up to date to here
        self.read = stored.position  # the harness has seen the log up to here
        self.draft = ""
        self.stop_requested = asyncio.Event()
        self._news: list[e.Event] = []
        self._may_spend_until = 0.0
        self._appending = asyncio.Lock()

    def news(self) -> list[e.Event]:
        """Whatever was logged since the last call, by anyone, in order."""
        news, self._news, self.read = self._news, [], self.position
        return news

    async def emit(self, *new: e.Event) -> None:
        dollars = sum(event.cost for event in new if isinstance(event, e.Charge))
        # The caps are checked in the same trip to the database, if a request is likely to follow at once.
        precedes_a_request = isinstance(new[-1], e.ToolResult | e.AgentPrompt)

        def write(connection: Connection) -> tuple[list[e.Event], bool]:
            append(connection, self.id, new, epoch=self.lease.epoch)
            if dollars:
                money.charge(connection, self.stored, dollars)
            start, stop = self.position + 1, new[0].position
            missed = read_events(connection, self.id, start, stop) if start < stop else []
            return missed, precedes_a_request and money.is_within_caps(connection, self.stored, self.settings)

        async with self._appending:
            missed, may_spend = await self.log.database.write(write)
            self._take([*missed, *new])
            self._may_spend_until = time.monotonic() + FRESH_SECONDS if may_spend and not missed else 0
        await self.log.announce(self.id, new)
        DOLLARS.inc(dollars)
        for event in new:
            if isinstance(event, e.Charge):
                for kind, count in event.usage.items():
                    TOKENS.labels(kind).inc(count)

    async def catch_up(self) -> None:
        async with self._appending:
            self._take(await self.log.get_events(self.id, self.position + 1))

    async def write(self, work: Callable[[Connection], T]) -> T:
        """A transaction that fails unless the lease is still ours."""

        def fenced(connection: Connection) -> T:
            leases.hold(connection, self.lease)
            return work(connection)

        return await self.log.database.write(fenced)

    async def check_budget(self) -> None:
        """Call before each model request."""
        was_just_checked, self._may_spend_until = time.monotonic() < self._may_spend_until, 0
        if was_just_checked:
            return
        try:
            await self.log.database.read(lambda c: money.check_caps(c, self.stored, self.settings))
        except money.Paused:
            raise Park(600, money.PAUSED_REASON) from None

    def _take(self, events: list[e.Event]) -> None:
        for event in events:
            self.position = event.position
            self._news.append(event)
            if not isinstance(event, e.Step):
                self.state.apply(event)
        if self.state.stopping:
            self.stop_requested.set()
