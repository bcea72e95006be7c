"""Starts a sandbox, which sets the repository up and tries its tests. This harness asks no model."""

from cowhand import events as e
from cowhand.tools import Bash
from worker.hands import Hands
from worker.session import LeasedSession


class CheckHarness:
    async def run(self, session: LeasedSession, hands: Hands) -> None:
        session.news()
        call = e.ToolUse(id=f"check{session.position}", name=Bash.name, input={"command": "git log --oneline -1"})
        await session.emit(call)
        await hands.answer(call)
