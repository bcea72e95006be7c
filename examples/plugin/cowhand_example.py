from datetime import UTC, datetime

from cowhand import events as e
from cowhand.tools import Tool
from worker.hands import Hands
from worker.hands.base import RepeatableHand
from worker.harness.default import DefaultHarness
from worker.session import LeasedSession


class Now(Tool):
    """The date and time in UTC."""

    name = "now"


class ClockHand(RepeatableHand):
    tools = (Now,)

    async def execute(self, name: str, input: e.Json) -> str:
        return datetime.now(UTC).isoformat(timespec="seconds")


class CarefulHarness(DefaultHarness):
    """Has the model look its work over, once for each request."""

    async def run(self, session: LeasedSession, hands: Hands) -> None:
        await super().run(session, hands)
        since = session.state.latest[e.UserMessage.type]
        has_looked = await session.log.get_events(session.id, since, types=(e.HarnessRecord,))
        if not has_looked and not session.state.question:
            await session.emit(e.HarnessRecord(data={}), e.Notice(text="Check your work, then give your answer."))
            await super().run(session, hands)
