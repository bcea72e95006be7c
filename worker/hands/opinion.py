"""The verdict of a second opinion. It is posted nowhere: the session that asked reads it from this one's log."""

from cowhand import events as e
from cowhand.tools import SubmitOpinion
from worker.hands.base import RepeatableHand


class OpinionHand(RepeatableHand):
    tools = (SubmitOpinion,)

    async def execute(self, name: str, input: e.Json) -> str:
        SubmitOpinion.parse(input)
        return "The verdict is recorded. End your turn."
