"""Shares one cap among runs that go on at once."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from cowhand.cli.evaluation.records import Run

LEAST_DOLLARS = 0.01


class Budget:
    """A run's cap is set aside before it starts, so that the runs together can never spend more than `total`."""

    def __init__(self, total: float, cap_on_a_run: float, runs: Sequence[Run]) -> None:
        self.cap_on_a_run = cap_on_a_run
        self.is_used_up = False
        self._total = total
        self._runs = runs
        self._caps: dict[int, float] = {}  # of the runs that are under way, by their identity
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def cap_for(self, run: Run) -> AsyncIterator[float | None]:
        """None if nothing is left. Only a run that is alone gets less than a whole cap."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._caps or self._room_for(run) >= self.cap_on_a_run)
            cap = min(self.cap_on_a_run, self._room_for(run))
            if cap < self.cap_on_a_run and cap < run.dollars + LEAST_DOLLARS:
                self.is_used_up = True
            self._caps[id(run)] = cap
        try:
            yield None if self.is_used_up else cap
        finally:
            async with self._changed:
                del self._caps[id(run)]
                self._changed.notify_all()

    def _room_for(self, run: Run) -> float:
        others = sum(self._caps.get(id(each), each.dollars) for each in self._runs if each is not run)
        return round(self._total - others, 6)
