"""Tools that reach people. The gateway does the GitHub work, keyed by call id so that none is done twice."""

from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.tools import Ask, OpenPullRequest, ReadThread, ReplyToNote, SubmitReview
from worker.hands.base import RepeatableHand, current_call
from worker.hands.shell import ShellHand
from worker.session import LeasedSession


class GitHubHand(RepeatableHand):
    def __init__(self, session: LeasedSession, shell: ShellHand) -> None:
        super().__init__(session)
        self._shell = shell
        on_github = session.state.repository.id is not None
        self.tools = (OpenPullRequest, ReadThread, ReplyToNote, SubmitReview) if on_github else (OpenPullRequest,)

    async def execute(self, name: str, input: e.Json) -> str:
        session, remarks = self.session, ""
        if name == OpenPullRequest.name:
            remarks = await self._shell.push(OpenPullRequest.parse(input).repository)
        call = {"id": current_call.get().id, "input": input}
        answer = await session.runtime.gateway.ask(session.lease, f"/tools/{name}", call)
        return f"{answer}\n{remarks}".strip()


class AskHand(RepeatableHand):
    tools = (Ask,)

    async def execute(self, name: str, input: e.Json) -> str:
        question = Ask.parse(input).question
        if self.session.state.latest.get(e.UserMessage.type, 0) > current_call.get().position:
            raise ToolError("A new message has arrived. Read it first, and ask again if you still need to.")
        await self.session.emit(e.QuestionAsked(question=question))
        return "Asked. The answer follows."
