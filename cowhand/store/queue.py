"""The doorbell. A ring only saves time: the sweep finds whatever a lost ring stood for."""

import asyncio
from collections.abc import Awaitable, Callable

Answer = Callable[[str], Awaitable[None]]


class Doorbell:
    """Rings inside this process."""

    def __init__(self) -> None:
        self._rings: asyncio.Queue[str] | None = None

    async def ring(self, session_id: str) -> None:
        if self._rings is not None:
            self._rings.put_nowait(session_id)

    async def listen(self, answer: Answer, has_room: Callable[[], bool]) -> None:
        self._rings = asyncio.Queue()
        try:
            while True:
                await answer(await self._rings.get())
        finally:
            self._rings = None
