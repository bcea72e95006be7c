"""Reviews a pull request, or another session's work. The gateway, not this list of tools, keeps it from pushing."""

from cowhand import events as e
from cowhand.tools import (
    Bash,
    Editor,
    ReadChecks,
    ReadGuide,
    ReadLink,
    ReadThread,
    Recall,
    SearchThreads,
    SubmitReview,
    WebSearch,
)
from worker.hands import Hands
from worker.harness.default import DefaultHarness
from worker.session import LeasedSession

TOOLS = (Bash, Editor, ReadGuide, ReadThread, SearchThreads, ReadChecks, ReadLink, WebSearch, Recall, SubmitReview)


class _Reviewer(DefaultHarness):
    def offers(self, tool: str) -> bool:
        return any(each.name == tool for each in TOOLS)


class _SecondOpinion(_Reviewer):
    template = "second_opinion"


class ReviewHarness(_Reviewer):
    template = "review"

    async def write_prompt(self, session: LeasedSession, hands: Hands) -> e.AgentPrompt:
        if session.state.is_second_opinion:
            return await _SecondOpinion().write_prompt(session, hands)
        return await super().write_prompt(session, hands)
